//! The HTTP layer: a shared cache by RFC 9111 and RFC 5861.
//!
//! The [`service`] sorts a [`request`] and answers a hit at once. Otherwise [`miss`] goes through
//! the engine, whose [`load`] asks [`freshness`] whether and for how long the response may be shared.

mod date;
mod freshness;
mod layer;
mod load;
mod miss;
mod reply;
mod request;
mod service;
mod validation;
mod vary;

pub use self::layer::CacheLayer;
pub use self::service::CacheService;
