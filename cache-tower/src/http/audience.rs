use std::fmt;
use std::sync::Arc;

use cache_core::CacheKey;
use http::request::Parts;

use super::request::has_credentials;

/// Whose answers a layer shares: [`Public`] or [`Keyed`].
pub trait Audience: sealed::Audience {}

impl<A: sealed::Audience> Audience for A {}

pub(super) mod sealed {
    use super::{CacheKey, Parts};

    pub trait Audience: Clone {
        type Key: CacheKey;

        /// `None` passes the request through.
        fn key(&self, request: &Parts) -> Option<Self::Key>;
    }
}

/// Everyone who sends no credentials, from [`CacheLayer::public`](super::CacheLayer::public).
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Public;

impl sealed::Audience for Public {
    type Key = ();

    fn key(&self, request: &Parts) -> Option<()> {
        (!has_credentials(&request.headers)).then_some(())
    }
}

/// Everyone with the same key, from [`CacheLayer::keyed`](super::CacheLayer::keyed).
pub struct Keyed<F>(pub(super) Arc<F>);

impl<K: CacheKey, F: Fn(&Parts) -> Option<K>> sealed::Audience for Keyed<F> {
    /// With the type's name, so that two layers' keys differ even where they encode alike.
    type Key = (&'static str, K);

    fn key(&self, request: &Parts) -> Option<Self::Key> {
        Some((std::any::type_name::<K>(), self.0(request)?))
    }
}

impl<F> Clone for Keyed<F> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<F> fmt::Debug for Keyed<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Keyed").finish_non_exhaustive()
    }
}
