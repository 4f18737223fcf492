//! Our side of the rows that several parts share.

use cache_core::{Cache, cached};
use serde::Serialize;
use serde::de::DeserializeOwned;
use test_servers::Redis;

use crate::CAPACITY;
use crate::harness::RUNTIME;

/// A cache with no store.
pub fn alone(max_entries: u64) -> Cache {
    Cache::builder().max_entries(max_entries).build().unwrap()
}

/// A pod that has connected.
pub fn pod(redis: &Redis) -> Cache {
    let _inside = RUNTIME.enter();
    let cache = Cache::builder().redis(redis.url()).max_entries(2 * CAPACITY).build().unwrap();
    test_servers::wait_for("a pod to connect", || cache.health().is_ready());
    cache
}

/// An annotated function, for the rows that need a cache of their own.
#[cached(
    sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"),
    cache = cache, skip(cache, origin),
)]
pub async fn through<V>(cache: &Cache, id: u64, origin: impl Future<Output = V> + Send + 'static) -> V
where
    V: Clone + Send + Sync + Serialize + DeserializeOwned + 'static,
{
    origin.await
}

pub fn misses(cache: &Cache) -> u64 {
    cache.stats().total().misses
}
