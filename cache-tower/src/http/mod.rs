//! The HTTP layer.
//!
//! [`request`] and [`response`] decide what may be shared, and say no when in doubt. A response
//! that may not be shared is stored as `None`: a short-lived marker, which sends its waiters and
//! later callers straight to the inner service.

mod audience;
mod body;
mod future;
mod layer;
mod request;
mod response;
mod service;
mod stored;

pub use self::audience::{Audience, Keyed, Public};
pub use self::body::ResponseBody;
pub use self::future::ResponseFuture;
pub use self::layer::CacheLayer;
pub use self::service::CacheService;
