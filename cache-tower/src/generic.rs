//! The layer for services that are not HTTP.

use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::{CacheKey, Named, Value};
use futures_util::TryFutureExt;
use tower::{BoxError, Layer, Service, ServiceExt};

use crate::ResponseFuture;

/// Caches the responses of any service in a [`Named`], with all of its options. It is always `sync`.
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
    named: Arc<Named<K, V>>,
    key: KeyOf<Request, K>,
}

type KeyOf<Request, K> = Arc<dyn Fn(&Request) -> Option<K> + Send + Sync>;

impl<Request, K: CacheKey, V: Value> GenericCacheLayer<Request, K, V> {
    /// Requests with the same key share a response. `None` passes the request through.
    pub fn new(named: Named<K, V>, key: impl Fn(&Request) -> Option<K> + Send + Sync + 'static) -> Self {
        Self { named: Arc::new(named.sync()), key: Arc::new(key) }
    }
}

impl<Request, K, V> Clone for GenericCacheLayer<Request, K, V> {
    fn clone(&self) -> Self {
        Self { named: Arc::clone(&self.named), key: Arc::clone(&self.key) }
    }
}

impl<Request, K, V> fmt::Debug for GenericCacheLayer<Request, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("GenericCacheLayer").field(&self.named).finish()
    }
}

impl<S, Request, K, V> Layer<S> for GenericCacheLayer<Request, K, V> {
    type Service = GenericCacheService<S, Request, K, V>;

    fn layer(&self, inner: S) -> Self::Service {
        GenericCacheService { inner, layer: self.clone() }
    }
}

/// The service of a [`GenericCacheLayer`]. It is always ready, and readies a clone of the inner
/// service on a miss.
pub struct GenericCacheService<S, Request, K, V> {
    inner: S,
    layer: GenericCacheLayer<Request, K, V>,
}

impl<S: Clone, Request, K, V> Clone for GenericCacheService<S, Request, K, V> {
    fn clone(&self) -> Self {
        self.layer.layer(self.inner.clone())
    }
}

impl<S: fmt::Debug, Request, K, V> fmt::Debug for GenericCacheService<S, Request, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GenericCacheService").field("inner", &self.inner).field("layer", &self.layer).finish()
    }
}

impl<S, Request, K, V> Service<Request> for GenericCacheService<S, Request, K, V>
where
    S: Service<Request, Response = V, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    Request: Send + 'static,
    K: CacheKey + Clone + Send + Sync + 'static,
    V: Value,
{
    type Response = V;
    type Error = BoxError;
    type Future = ResponseFuture<Result<V, BoxError>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request) -> Self::Future {
        let (key, named) = ((self.layer.key)(&request), Arc::clone(&self.layer.named));
        let load = ResponseFuture::boxed(self.inner.clone().oneshot(request).map_err(Into::into));
        match key {
            Some(key) => ResponseFuture::boxed(async move { named.get_or_load(&key, || load).await }),
            None => load,
        }
    }
}
