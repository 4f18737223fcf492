use std::fmt;
use std::sync::Arc;

use cache_core::{CacheKey, Explanation, Named, Value};
use tower::Layer;

use super::service::GenericCacheService;
use super::settings::Settings;
use crate::explain::NotCached;
use crate::rules::detail::Detail;

/// Caches the responses of any service in a [`Named`], with all of its options. It is always `sync`.
///
/// A response [inherits](cache_core::Policy::inherit) from the cached calls that the service makes, unless the
/// `Named`'s policy has `no_inherit`.
///
/// Errors are boxed, as in tower's own layers. The caller whose request failed can downcast to the
/// inner service's error, and those who waited for it get a [`cache_core::Error`].
///
/// ```
/// use std::time::Duration;
/// use cache_core::{Cache, Policy};
/// use cache_tower::GenericCacheLayer;
/// use tower::{BoxError, ServiceBuilder, ServiceExt};
///
/// # #[tokio::main] async fn main() -> Result<(), BoxError> {
/// let lengths = Cache::default().named::<String, usize>("length", Policy::new(Duration::from_secs(45)));
/// let service = ServiceBuilder::new()
///     .layer(GenericCacheLayer::new(lengths, |word: &String| Some(word.clone())))
///     .service_fn(|word: String| async move { Ok::<_, BoxError>(word.len()) });
/// assert_eq!(service.oneshot("pen".to_owned()).await?, 3);
/// # Ok(()) }
/// ```
#[must_use]
pub struct GenericCacheLayer<Request, K, V> {
    settings: Settings<Request, K, V>,
}

impl<Request, K: CacheKey, V: Value> GenericCacheLayer<Request, K, V> {
    /// Requests with the same key share a response. `None` passes the request through.
    pub fn new(named: Named<K, V>, key: impl Fn(&Request) -> Option<K> + Send + Sync + 'static) -> Self {
        let settings = Settings { named: Arc::new(named.sync()), key_of: Arc::new(key) };
        Self { settings }
    }

    /// Says where the response to this request is and what last happened to it. It sends nothing.
    ///
    /// # Errors
    ///
    /// If the request has no key.
    pub async fn explain(&self, request: &Request) -> Result<Explanation, NotCached>
    where
        K: Clone,
    {
        let key = (self.settings.key_of)(request).ok_or(NotCached { reason: Detail::NoKey.as_str() })?;
        Ok(self.settings.named.explain(&key).await)
    }
}

impl<Request, K, V> Clone for GenericCacheLayer<Request, K, V> {
    fn clone(&self) -> Self {
        Self { settings: self.settings.clone() }
    }
}

impl<Request, K, V> fmt::Debug for GenericCacheLayer<Request, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.settings, f)
    }
}

impl<S, Request, K, V> Layer<S> for GenericCacheLayer<Request, K, V> {
    type Service = GenericCacheService<S, Request, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        GenericCacheService::new(inner, self.settings.clone())
    }
}
