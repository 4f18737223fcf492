//! The HTTP layer: a shared cache by RFC 9111 and RFC 5861.
//!
//! The [`layer`] is the builder of the [`settings`]. A request then takes these steps:
//!
//! 1. The [`service`] asks [`request`] what the cache may do with it. A request that cannot use the
//!    cache passes through, and a [`write`](mod@write) that succeeds purges its URI.
//! 2. [`lookup`] searches this pod's memory for the request's variant. A hit is answered at once.
//! 3. Anything else gets a [`future`] that goes through the engine. The engine finds the response in
//!    Redis, waits for another caller's load, or runs this request's own.
//! 4. The [`load`] sends the request, and asks [`storable`] whether and for how long the response
//!    may be shared. If an old response is stored, the request tries to [`revalidate`] it.
//! 5. [`respond`] builds what the caller gets, with its `Age` and its [`cache_status`], or a [`partial`] response.
//!
//! For `verify` and shadow mode, a [`check`] takes the place of the load. A request with `Authorization` and a client's
//! reload each run an [`unshared`] load.

mod cache_status;
mod check;
mod explain;
mod framing;
mod future;
mod layer;
mod load;
mod lookup;
mod partial;
mod query;
mod reloads;
mod request;
mod respond;
mod revalidate;
mod service;
mod settings;
mod storable;
mod tags;
mod unshared;
mod write;

pub use self::explain::Explain;
pub use self::layer::CacheLayer;
pub use self::service::CacheService;
#[cfg(feature = "reqwest")]
pub(crate) use self::storable::OwnTimeout;
