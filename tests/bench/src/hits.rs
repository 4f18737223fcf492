//! Hits, with Redis attached to our side.

use std::hint::black_box;

use cached::macros::concurrent_cached;
use test_servers::Redis;

use crate::harness::{RUNTIME, compare, per_call, zipf};
use crate::{CAPACITY, TTL, moka, ours};

const ROUNDS: usize = 41;
const DRAWS: usize = 500_000;
const CALLS: usize = 100_000;

#[cache_core::cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"))]
async fn by_id(id: u64) -> u64 {
    id
}

#[cache_core::cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{tenant}:{id}"))]
async fn by_tenant(tenant: &str, id: u64) -> u64 {
    id
}

#[concurrent_cached(max_size = 200_000, ttl_secs = 3600)]
async fn peer_by_id(id: u64) -> u64 {
    id
}

#[concurrent_cached(max_size = 200_000, ttl_secs = 3600, key = "(String, u64)", convert = { (tenant.to_owned(), id) })]
async fn peer_by_tenant(tenant: &str, id: u64) -> u64 {
    _ = tenant;
    id
}

/// Looks up a `(String, u64)` without making one, in the peers that allow it.
#[derive(Hash)]
struct Borrowed<'a>(&'a str, u64);

impl papaya::Equivalent<(String, u64)> for Borrowed<'_> {
    fn equivalent(&self, (tenant, id): &(String, u64)) -> bool {
        self.0 == tenant && self.1 == *id
    }
}

pub fn run(redis: &Redis) {
    let pod = ours::pod(redis);
    pod.install().unwrap();
    hot_id();
    hot_tenant();
    spread();
    assert_eq!(ours::misses(&pod), CAPACITY + 1, "every timed call was a hit");
}

fn hot_id() {
    let (moka, papaya, quick) = (moka(2 * CAPACITY), papaya::HashMap::new(), quick_cache::sync::Cache::new(200_000));
    RUNTIME.block_on(async { tokio::join!(by_id(42), moka.insert(42, 42)) });
    papaya.pin().insert(42_u64, 42_u64);
    quick.insert(42_u64, 42_u64);
    let id = || black_box(42);
    for threads in [1, 2] {
        compare(
            &format!("hot hit, `u64`, {threads} thread(s), ns"),
            ROUNDS,
            &mut || per_call(threads, CALLS, || async |_| by_id(id()).await),
            &mut [
                ("moka `get`", &mut || per_call(threads, CALLS, || async |_| moka.get(&id()).await.unwrap())),
                ("`#[concurrent_cached]`", &mut || per_call(threads, CALLS, || async |_| peer_by_id(id()).await)),
                ("quick_cache", &mut || per_call(threads, CALLS, || async |_| quick.get(&id()).unwrap())),
                ("papaya", &mut || per_call(threads, CALLS, || async |_| *papaya.pin().get(&id()).unwrap())),
            ],
        );
    }
}

fn hot_tenant() {
    let moka = moka::future::Cache::builder().max_capacity(2 * CAPACITY).time_to_live(TTL).build();
    let (papaya, quick, owned) =
        (papaya::HashMap::new(), quick_cache::sync::Cache::new(200_000), ("acme".to_owned(), 42));
    RUNTIME.block_on(async { tokio::join!(by_tenant("acme", 42), moka.insert(owned.clone(), 42_u64)) });
    papaya.pin().insert(owned.clone(), 42_u64);
    quick.insert(owned, 42_u64);
    let key = || black_box(Borrowed("acme", 42));
    for threads in [1, 2] {
        compare(
            &format!("hot hit, `(&str, u64)`, {threads} thread(s), ns"),
            ROUNDS,
            &mut || per_call(threads, CALLS, || async |_| by_tenant(black_box("acme"), black_box(42)).await),
            &mut [
                ("moka `get`", &mut || per_call(threads, CALLS, || async |_| moka.get(&key()).await.unwrap())),
                ("`#[concurrent_cached]`", &mut || {
                    per_call(threads, CALLS, || async |_| peer_by_tenant(black_box("acme"), black_box(42)).await)
                }),
                ("quick_cache", &mut || per_call(threads, CALLS, || async |_| quick.get(&key()).unwrap())),
                ("papaya", &mut || per_call(threads, CALLS, || async |_| *papaya.pin().get(&key()).unwrap())),
            ],
        );
    }
}

fn spread() {
    let (moka, keys) = (moka(2 * CAPACITY), zipf(CAPACITY, 2 * DRAWS));
    RUNTIME.block_on(async {
        for id in 0..CAPACITY {
            by_id(id).await;
        }
        for id in 0..CAPACITY {
            moka.insert(id, id).await;
        }
    });
    for threads in [1, 2] {
        compare(
            &format!("Zipf over 100,000 keys that fit, {threads} thread(s), ns"),
            9,
            &mut || per_call(threads, DRAWS, || async |call| by_id(keys[call]).await),
            &mut [("moka `get`", &mut || {
                per_call(threads, DRAWS, || async |call| moka.get(&keys[call]).await.unwrap())
            })],
        );
    }
}
