//! The parent module says which release `toolkit` and `layers` are.

use std::convert::Infallible;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{Request, Response};
use futures_util::FutureExt;
use test_servers::Redis;
use tower::{Layer, Service, service_fn};

use super::layers::CacheLayer;
use super::toolkit::{self, Cache, Policy, cached};
use crate::harness::RUNTIME;
use crate::ours::{Ours, Value};
use crate::{CAPACITY, TTL};

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"), crate = toolkit)]
async fn by_id(id: u64) -> u64 {
    id
}

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{tenant}:{id}"), crate = toolkit)]
async fn by_tenant(tenant: &str, id: u64) -> u64 {
    id
}

#[cached(
    sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"),
    cache = cache, skip(cache, origin), crate = toolkit,
)]
async fn through<V: Value>(cache: &Cache, id: u64, origin: impl Future<Output = V> + Send + 'static) -> V {
    origin.await
}

impl Ours for Cache {
    const NAME: &str = super::NAME;

    fn alone(max_entries: u64) -> Self {
        Self::builder().max_entries(max_entries).build().unwrap()
    }

    fn alone_with_any_size(max_entries: u64) -> Self {
        Self::builder().max_entries(max_entries).max_bytes(1 << 40).build().unwrap()
    }

    fn pod(redis: &Redis) -> Self {
        let _inside = RUNTIME.enter();
        let cache = Self::builder().redis(redis.url()).namespace(Self::NAME).max_entries(2 * CAPACITY).build().unwrap();
        test_servers::wait_for("a pod to connect", || cache.health().is_ready());
        cache
    }

    fn make_global(&self) {
        self.install().unwrap();
    }

    #[inline]
    fn by_id(id: u64) -> impl Future<Output = u64> {
        by_id(id)
    }

    #[inline]
    fn by_tenant(tenant: &str, id: u64) -> impl Future<Output = u64> {
        by_tenant(tenant, id)
    }

    #[inline]
    fn through<V: Value>(
        &self,
        id: u64,
        origin: impl Future<Output = V> + Send + 'static,
    ) -> impl Future<Output = V> + Send {
        through(self, id, origin)
    }

    fn one_key(&self, name: &str, ttl: Duration, stale: Duration, load: Duration) -> impl AsyncFn() {
        let named = self.named::<u64, ()>(name, Policy::new(ttl).sync().stale(stale));
        let load = move || tokio::time::sleep(load).map(Ok::<_, toolkit::Error>);
        async move || named.get_or_load(&42, load).await.unwrap()
    }

    fn behind_layer<F>(
        &self,
        name: &str,
        handler: fn(Request<Body>) -> F,
    ) -> impl Service<
        Request<Body>,
        Response = Response<impl HttpBody<Error: std::fmt::Debug> + Unpin>,
        Error = Infallible,
    > + Clone
    + Sync
    where
        F: Future<Output = Result<Response<Body>, Infallible>> + Send + 'static,
    {
        let layer = CacheLayer::public(self.clone()).name(name).tags(|_| ["products"]);
        layer.ttl(TTL).jitter(Duration::from_secs(15)).stale(Duration::from_secs(900)).layer(service_fn(handler))
    }

    async fn invalidate(&self, tag: String) {
        self.invalidate_tag(tag).await.unwrap();
    }

    async fn stop(&self) {
        self.shutdown().await;
    }

    fn misses(&self) -> u64 {
        self.stats().total().misses
    }

    fn loads(&self, name: &str) -> u64 {
        self.stats().of(name).loads_started
    }

    fn entries(&self) -> u64 {
        self.stats().entries() as u64
    }
}
