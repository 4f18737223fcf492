//! Entries that are dead, or that nobody reads, give way to those that are wanted now.

use std::ops::Range;

use cache_core::{CacheBuilder, Named};

use super::ways::caches;
use super::*;

const OLD_KEYS: Range<u64> = 0..1_000;
const NEW_KEYS: Range<u64> = 5_000..5_800;
const TTL: Duration = Duration::from_secs(10);

/// `local`, so that a key which is not in memory costs a load whatever the store.
#[derive(Clone)]
struct Shelf {
    cache: Cache,
    named: Named<u64, Option<u64>>,
    in_batches: bool,
}

impl Shelf {
    fn new(cache: Cache, in_batches: bool) -> Self {
        let tag = |key: &u64| [if OLD_KEYS.contains(key) { "old" } else { "new" }];
        let named = cache.named("item", sync_for(TTL).local()).tags(tag);
        Self { cache, named, in_batches }
    }

    /// A cache of 1,000 that is full of keys which have all been read several times.
    async fn full(cache: Cache, in_batches: bool) -> Self {
        let shelf = Self::new(cache, in_batches);
        for _ in 0..3 {
            shelf.loads_in_a_pass(OLD_KEYS).await;
        }
        assert!(shelf.cache.stats().entries() > 900);
        shelf
    }

    async fn loads_in_a_pass(&self, keys: Range<u64>) -> u64 {
        let loads = || self.cache.stats().of("item").loads_started;
        let before = loads();
        if self.in_batches {
            let load = async |keys: Vec<u64>| io::Result::Ok(keys.into_iter().map(|key| (key, key)));
            self.named.get_many(keys, load).await.unwrap();
        } else {
            for key in keys {
                self.named.get_or_load(&key, async move || io::Result::Ok(Some(key))).await.unwrap();
            }
        }
        loads() - before
    }
}

fn for_a_thousand(builder: CacheBuilder) -> CacheBuilder {
    builder.max_entries(1_000)
}

/// `kill` gets another pod's view of the name, which with no store is the same pod's.
async fn assert_gives_way_at_once(kill: impl AsyncFn(&Shelf)) {
    for fleet in [Fleet::alone(), Fleet::memory()] {
        for in_batches in [false, true] {
            let [cache, other] = caches(&fleet, for_a_thousand).await;
            let shelf = Shelf::full(cache, in_batches).await;
            kill(&Shelf::new(other, in_batches)).await;
            settle().await;
            let first = shelf.loads_in_a_pass(NEW_KEYS).await;
            let second = shelf.loads_in_a_pass(NEW_KEYS).await;
            assert_eq!([first, second], [800, 0]);
        }
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_whose_tag_was_invalidated_give_way_at_once() {
    assert_gives_way_at_once(async |shelf| shelf.cache.invalidate_tag("old").await.unwrap()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_whose_name_was_invalidated_give_way_at_once() {
    assert_gives_way_at_once(async |shelf| shelf.named.invalidate_all().await.unwrap()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_whose_namespace_was_invalidated_give_way_at_once() {
    assert_gives_way_at_once(async |shelf| shelf.cache.invalidate_all().await.unwrap()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_whose_keys_were_invalidated_give_way_at_once() {
    assert_gives_way_at_once(async |shelf| {
        let outcomes = join_all(OLD_KEYS.map(async |key| shelf.named.invalidate(&key).await)).await;
        assert!(outcomes.iter().all(Result::is_ok));
    })
    .await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_that_were_marked_stale_and_have_no_stale_window_give_way_at_once() {
    assert_gives_way_at_once(async |shelf| shelf.cache.mark_tag_stale("old").await.unwrap()).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_that_expired_give_way_at_once() {
    assert_gives_way_at_once(async |_| sleep(TTL).await).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn dead_entries_give_way_at_once_when_the_bound_is_in_bytes() {
    let cache = Cache::builder().max_bytes(10 << 20).build().unwrap();
    let named = cache.named::<u64, String>("item", sync_for(HOUR));
    let loads_in_a_pass = async |keys: Range<u64>| {
        let before = cache.stats().total().loads_started;
        for key in keys {
            named.get_or_load(&key, async || io::Result::Ok("x".repeat(10_000))).await.unwrap();
        }
        cache.stats().total().loads_started - before
    };
    loads_in_a_pass(OLD_KEYS).await;
    loads_in_a_pass(OLD_KEYS).await;
    named.invalidate_all().await.unwrap();
    assert_eq!(loads_in_a_pass(NEW_KEYS).await, 800);
    assert_eq!(loads_in_a_pass(NEW_KEYS).await, 0);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn live_entries_that_nobody_reads_any_more_give_way_within_a_few_passes() {
    for in_batches in [false, true] {
        let shelf = Shelf::full(for_a_thousand(Cache::builder()).build().unwrap(), in_batches).await;
        let mut loads = Vec::new();
        for _ in 0..6 {
            loads.push(shelf.loads_in_a_pass(NEW_KEYS).await);
        }
        assert_eq!(loads[5], 0, "{loads:?}");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn entries_that_are_still_read_outlast_a_scan_of_keys_that_are_read_once() {
    let shelf = Shelf::new(for_a_thousand(Cache::builder()).build().unwrap(), false);
    let mut loads = Vec::new();
    for round in 1..=6 {
        loads.push(shelf.loads_in_a_pass(0..300).await);
        shelf.loads_in_a_pass(0..300).await;
        shelf.loads_in_a_pass(round * 10_000..round * 10_000 + 1_500).await;
    }
    assert!(loads[5] <= 30, "{loads:?}");
}

#[tokio::test]
async fn a_loop_over_more_keys_than_fit_keeps_most_of_the_cache_useful() {
    for keys in [600, 1_500] {
        let origin = Origin::default();
        let pod = Items::new(Cache::builder().max_entries(500).build().unwrap(), sync_for(HOUR), &origin);
        for key in (0..keys).cycle().take(5 * keys as usize) {
            pod.get(key).await;
        }
        assert!(pod.counts().hits > 4 * 400, "{keys} keys: {} hits", pod.counts().hits);
    }
}
