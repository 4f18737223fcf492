//! A private cache for every request of a test server.

use std::task::{Context, Poll};

use cache_core::Cache;
use futures_util::FutureExt;
use tower::{Layer, Service};

use crate::future::ResponseFuture;

/// Runs each request in [`Cache::scope`], so that a test server's annotated functions use this
/// cache and share nothing with other tests. A `CacheLayer` keeps the cache that it was built with,
/// so give it the same one.
///
/// ```
/// use axum::{Router, routing::get};
/// use cache_core::Cache;
/// use cache_tower::ScopeLayer;
///
/// let app: Router = Router::new().route("/", get(|| async { "hello" })).layer(ScopeLayer::new(Cache::default()));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ScopeLayer {
    cache: Cache,
}

impl ScopeLayer {
    /// Put it outermost, so that it covers the other layers too.
    pub fn new(cache: Cache) -> Self {
        Self { cache }
    }
}

impl<S> Layer<S> for ScopeLayer {
    type Service = ScopeService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ScopeService { inner, cache: self.cache.clone() }
    }
}

/// The service of a [`ScopeLayer`].
#[derive(Clone, Debug)]
pub struct ScopeService<S> {
    inner: S,
    cache: Cache,
}

impl<S: Service<Request, Future: Send + 'static>, Request> Service<Request> for ScopeService<S> {
    type Response = S::Response;
    type Error = S::Error;
    type Future = ResponseFuture<Result<S::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // The inner service may use the cache in `call` itself, before it returns a future, so `call`
        // runs in the scope too. The array tells Clippy that the future is returned unawaited on purpose.
        let called = self.cache.scope(async { [self.inner.call(request)] }).now_or_never();
        let [response] = called.expect("a future with no await is ready at once");
        ResponseFuture::boxed(self.cache.scope(response))
    }
}
