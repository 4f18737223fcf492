//! Tower layers that cache through `cache-core`'s engine, and send one request per fleet to the
//! service behind them.
//!
//! | Layer | For |
//! |---|---|
//! | [`CacheLayer`] | HTTP servers and clients, as a shared cache by RFC 9111 |
//! | `GrpcCacheLayer`, behind the `tonic` feature | unary gRPC methods, on a server or a channel |
//! | `CachedClient`, behind the `reqwest` feature | the HTTP layer in front of outgoing calls |
//! | [`GenericCacheLayer`] | any other service with a `Clone` response |
//! | [`ReadYourWritesLayer`] | servers that write to a followed database, so that the next read sees the write |
#![warn(missing_docs)]

// Each module uses only those below it in this list.
//
//   client                       the HTTP layer around reqwest
//   http, grpc, generic, scope   the layers
//   writes                       the wait for a write to reach every pod, and the layer that only does that
//   explain                      what the layers say about one entry
//   settings                     the options of both the HTTP and the gRPC layer, and their calls to the engine
//   handoff                      lends a request to a load, and gets it back
//   target                       a request's host and URI, as part of a key and as tags
//   router                       what an axum router knows of a request
//   response                     response bodies: how they are recorded, stored and replayed
//   rules                        HTTP's caching rules, which know nothing of tower
//   future                       the future that every service returns

#[cfg(feature = "reqwest")]
mod client;
mod explain;
mod future;
mod generic;
#[cfg(feature = "tonic")]
mod grpc;
mod handoff;
mod http;
mod response;
mod router;
mod rules;
mod scope;
mod settings;
mod target;
#[cfg(test)]
mod test_support;
mod writes;

#[cfg(feature = "reqwest")]
pub use crate::client::CachedClient;
pub use crate::explain::NotCached;
pub use crate::future::ResponseFuture;
pub use crate::generic::{GenericCacheLayer, GenericCacheService};
#[cfg(feature = "tonic")]
pub use crate::grpc::{GrpcCacheLayer, GrpcCacheService, InvalidDescriptors};
pub use crate::http::{CacheLayer, CacheService, Explain};
pub use crate::response::body::ResponseBody;
pub use crate::rules::sharing::{Keyed, Public};
pub use crate::scope::{ScopeLayer, ScopeService};
pub use crate::target::url_tag;
pub use crate::writes::{ReadYourWritesBody, ReadYourWritesLayer, ReadYourWritesService};
