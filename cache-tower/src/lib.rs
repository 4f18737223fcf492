//! Tower layers that cache through `cache-core`'s engine, and send one request per fleet to the
//! service behind them.
//!
//! | Layer | For |
//! |---|---|
//! | [`CacheLayer`] | HTTP servers and clients, as a shared cache by RFC 9111 |
//! | `GrpcCacheLayer`, behind the `tonic` feature | unary gRPC methods, on a server or a channel |
//! | [`GenericCacheLayer`] | any other service with a `Clone` response |
#![warn(missing_docs)]

mod future;
mod generic;
#[cfg(feature = "tonic")]
mod grpc;
mod http;
mod scope;
mod shared;

pub use crate::future::ResponseFuture;
pub use crate::generic::{GenericCacheLayer, GenericCacheService};
#[cfg(feature = "tonic")]
pub use crate::grpc::{GrpcCacheLayer, GrpcCacheService};
pub use crate::http::{CacheLayer, CacheService};
pub use crate::scope::{ScopeLayer, ScopeService};
pub use crate::shared::audience::{Keyed, Public};
pub use crate::shared::body::ResponseBody;
