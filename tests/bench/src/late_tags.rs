//! Entries whose tags come from their load. No peer has them, so each row compares the cache with itself.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Instant;

use cache_core::{Cache, cached, depends_on};
use test_servers::Redis;

use crate::harness::{RUNTIME, compare, on_worker, per_call};
use crate::ours;

const CALLS: usize = 100_000;
const KEYS: u64 = 200;

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("list:{id}"), cache = cache, skip(cache))]
async fn list(cache: &Cache, id: u64, late_tags: u64) -> u64 {
    for row in 0..late_tags {
        depends_on(format!("row:{row}"));
    }
    id
}

pub fn run(redis: &Redis) {
    memory_hits(redis);
    for late_tags in [0, 1, 1_000] {
        read_all(ours::pod(redis), late_tags);
    }
    compare(
        "Redis hit with no late tag, µs",
        9,
        &mut || read_all(ours::pod(redis), 0),
        &mut [
            ("with 1", &mut || read_all(ours::pod(redis), 1)),
            ("with 1,000", &mut || read_all(ours::pod(redis), 1_000)),
        ],
    );
    compare(
        "its round trips",
        1,
        &mut || round_trips(redis, 0),
        &mut [("with 1", &mut || round_trips(redis, 1)), ("with 1,000", &mut || round_trips(redis, 1_000))],
    );
}

fn memory_hits(redis: &Redis) {
    let cache = ours::pod(redis);
    let time = |late_tags| per_call(1, CALLS, || async |_| list(&cache, black_box(KEYS), late_tags).await);
    let print_row = |work| compare(work, 41, &mut || time(999), &mut [("ours, with 1 tag", &mut || time(0))]);
    print_row("hot hit with 1,000 tags, ns");

    let is_done = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            for number in (0_u64..).take_while(|_| !is_done.load(Relaxed)) {
                RUNTIME.block_on(cache.invalidate_tag(format!("unrelated:{number}"))).unwrap();
            }
        });
        print_row("the same, while other tags are being invalidated, ns");
        is_done.store(true, Relaxed);
    });
    assert_eq!(ours::misses(&cache), 2, "every timed call was a hit");
}

/// Microseconds for each key.
fn read_all(cache: Cache, late_tags: u64) -> f64 {
    on_worker(async move {
        let began = Instant::now();
        for id in 0..KEYS {
            assert_eq!(list(&cache, id, late_tags).await, id);
        }
        began.elapsed().as_secs_f64() * 1e6 / KEYS as f64
    })
}

/// A round trip may carry several scripts, so they are counted as the time that a slow link adds.
fn round_trips(redis: &Redis, late_tags: u64) -> f64 {
    const DELAY: std::time::Duration = std::time::Duration::from_millis(100);
    let proxy = RUNTIME.block_on(test_servers::Proxy::to(redis.port));
    let cache = Cache::builder().redis(proxy.url()).store_timeout(10 * DELAY).build().unwrap();
    RUNTIME.block_on(list(&cache, 0, late_tags));
    proxy.set_delay(DELAY);
    let began = Instant::now();
    RUNTIME.block_on(list(&cache, 1, late_tags));
    assert_eq!(cache.stats().total().redis_hits, 2);
    began.elapsed().div_duration_f64(DELAY).floor()
}
