//! A tower layer that caches HTTP responses through `cache-core`'s engine. See [`CacheLayer`].
#![warn(missing_docs)]

mod http;

pub use crate::http::{Audience, CacheLayer, CacheService, Keyed, Public, ResponseBody, ResponseFuture};
