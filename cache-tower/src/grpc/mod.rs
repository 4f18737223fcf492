//! The gRPC layer.
//!
//! The [`service`] reads a listed method's request whole, since its message is in the key. Its
//! [`load`] stores one message with status 0, and nothing else.

mod layer;
mod load;
mod service;
mod wire;

pub use self::layer::GrpcCacheLayer;
pub use self::service::GrpcCacheService;
