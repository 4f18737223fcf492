//! Hits, with Redis attached to our side.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cached::macros::concurrent_cached;
use test_servers::Redis;

use crate::harness::{RUNTIME, compare, per_call, zipf};
use crate::{CAPACITY, TTL, foyer, moka, ours, tiny_ufo};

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
    spread(&pod);
    assert_eq!(ours::misses(&pod), CAPACITY + 1, "every timed call was a hit");
}

fn hot_id() {
    let (moka, papaya, quick) = (moka(2 * CAPACITY), papaya::HashMap::new(), quick_cache::sync::Cache::new(200_000));
    RUNTIME.block_on(async { tokio::join!(by_id(42), moka.insert(42, 42)) });
    papaya.pin().insert(42_u64, 42_u64);
    quick.insert(42_u64, 42_u64);
    let (ufo, foyer) = (tiny_ufo(2 * CAPACITY), foyer(2 * CAPACITY));
    ufo.put(42, 42, 1);
    foyer.insert(42, 42);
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
                ("TinyUFO", &mut || per_call(threads, CALLS, || async |_| ufo.get(&id()).unwrap())),
                ("foyer", &mut || per_call(threads, CALLS, || async |_| *foyer.get(&id()).unwrap().value())),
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

fn spread(pod: &cache_core::Cache) {
    let (moka, keys) = (moka(2 * CAPACITY), zipf(CAPACITY, 2 * DRAWS));
    let (quick, ufo, foyer) = (quick_cache::sync::Cache::new(200_000), tiny_ufo(2 * CAPACITY), foyer(2 * CAPACITY));
    RUNTIME.block_on(async {
        for id in 0..CAPACITY {
            by_id(id).await;
        }
        for id in 0..CAPACITY {
            moka.insert(id, id).await;
        }
    });
    (0..CAPACITY).for_each(|id| quick.insert(id, id));
    (0..CAPACITY).for_each(|id| _ = ufo.put(id, id, 1));
    (0..CAPACITY).for_each(|id| _ = foyer.insert(id, id));
    let ours = |threads| per_call(threads, DRAWS, || async |call| by_id(keys[call]).await);
    let in_moka = |threads| per_call(threads, DRAWS, || async |call| moka.get(&keys[call]).await.unwrap());
    for threads in [1, 2] {
        compare(
            &format!("Zipf over 100,000 keys that fit, {threads} thread(s), ns"),
            9,
            &mut || ours(threads),
            &mut [
                ("moka `get`", &mut || in_moka(threads)),
                ("quick_cache", &mut || per_call(threads, DRAWS, || async |call| quick.get(&keys[call]).unwrap())),
                ("TinyUFO", &mut || per_call(threads, DRAWS, || async |call| ufo.get(&keys[call]).unwrap())),
                ("foyer", &mut || per_call(threads, DRAWS, || async |call| *foyer.get(&keys[call]).unwrap().value())),
            ],
        );
    }
    while_invalidating(pod, || {
        compare(
            "the same at 1 thread, while 10,000 other tags a second are invalidated, ns",
            9,
            &mut || ours(1),
            &mut [("moka `get`", &mut || in_moka(1))],
        );
        compare(
            "a hot hit meanwhile, ns",
            ROUNDS,
            &mut || per_call(1, CALLS, || async |_| by_id(black_box(42)).await),
            &mut [("moka `get`", &mut || per_call(1, CALLS, || async |_| moka.get(&black_box(42)).await.unwrap()))],
        );
    });
}

fn while_invalidating(pod: &cache_core::Cache, run: impl FnOnce()) {
    const TAGS_AT_ONCE: u32 = 10;
    let (is_done, began) = (AtomicBool::new(false), Instant::now());
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut late_by = Duration::ZERO;
            for step in (0..).take_while(|_| !is_done.load(Relaxed)) {
                let due = Duration::from_millis(step);
                late_by = began.elapsed().saturating_sub(due);
                std::thread::sleep(due.saturating_sub(began.elapsed()));
                let tags = (0..TAGS_AT_ONCE).map(|tag| format!("unrelated:{step}:{tag}"));
                RUNTIME.block_on(pod.invalidate_tags(tags)).unwrap();
            }
            assert!(late_by < began.elapsed() / 10, "the invalidations kept their rate");
        });
        run();
        is_done.store(true, Relaxed);
    });
}
