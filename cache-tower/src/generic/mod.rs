//! The layer for services that are not HTTP.
//!
//! The [`layer`] takes a `Named` cache and a function that gives a request's key. The [`service`]
//! then calls `Named::get_or_load` for each request, with the inner service as the origin. A request
//! with no key goes straight to the inner service.

mod layer;
mod service;
mod settings;

pub use self::layer::GenericCacheLayer;
pub use self::service::GenericCacheService;
