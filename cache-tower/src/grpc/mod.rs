//! The gRPC layer.
//!
//! The [`layer`] is the builder of the [`settings`], which list the methods to cache. A call then
//! takes these steps:
//!
//! 1. The [`service`] passes it through, unless its method is listed and its caller may share.
//! 2. The [`future`] reads the whole request, since the message is part of the key. It answers from
//!    memory if it can, and otherwise goes through the engine.
//! 3. If the engine needs a [`load`], that sends the request. It stores a response that is one
//!    message with status 0, and nothing else.
//!
//! [`wire`] reads gRPC's framing, status and deadline, and [`protobuf`] a message's fields. [`schema`] puts a request's
//! maps in order for its key. [`check`] compares two answers.

mod check;
mod future;
mod layer;
mod load;
mod protobuf;
mod schema;
mod service;
mod settings;
mod wire;

pub use self::layer::GrpcCacheLayer;
pub use self::schema::InvalidDescriptors;
pub use self::service::GrpcCacheService;
