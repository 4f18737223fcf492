use std::fmt;
use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::{CacheKey, Value};
use futures_util::TryFutureExt;
use tower::{BoxError, Service, ServiceExt};

use super::settings::Settings;
use crate::future::ResponseFuture;
use crate::rules::detail::Detail;

/// The service of a [`GenericCacheLayer`](super::GenericCacheLayer). It is always ready, and
/// readies a clone of the inner service on a miss.
pub struct GenericCacheService<S, Request, K, V> {
    inner: S,
    settings: Settings<Request, K, V>,
}

impl<S, Request, K, V> GenericCacheService<S, Request, K, V> {
    pub(super) fn new(inner: S, settings: Settings<Request, K, V>) -> Self {
        Self { inner, settings }
    }
}

impl<S: Clone, Request, K, V> Clone for GenericCacheService<S, Request, K, V> {
    fn clone(&self) -> Self {
        Self::new(self.inner.clone(), self.settings.clone())
    }
}

impl<S: fmt::Debug, Request, K, V> fmt::Debug for GenericCacheService<S, Request, K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("GenericCacheService").field("inner", &self.inner).field("layer", &self.settings).finish()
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
        let key = (self.settings.key_of)(&request);
        let named = Arc::clone(&self.settings.named);
        let load = ResponseFuture::boxed(self.inner.clone().oneshot(request).map_err(Into::into));
        match key {
            Some(key) => ResponseFuture::boxed(async move { named.get_or_load(&key, || load).await }),
            None => {
                named.count_bypass(Detail::NoKey.as_str());
                load
            }
        }
    }
}
