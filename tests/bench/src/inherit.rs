//! A page that is built from 20 cached calls, and inherits their keys and tags. No store is attached.

use std::cell::Cell;
use std::hint::black_box;

use cache_core::{Cache, cached};

use crate::harness::{compare, per_call};
use crate::{CAPACITY, moka, ours};

const ROUNDS: usize = 15;
const PARTS: u64 = 20;
const LOADS: usize = 5_000;

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("page:{id}"), cache = cache, skip(cache))]
async fn page(cache: &Cache, id: u64) -> u64 {
    let mut sum = id;
    for part in 0..PARTS {
        sum += ours::through(cache, part, async move { part }).await;
    }
    sum
}

/// The same page, which no invalidation of a part would reach.
async fn page_in_moka(cache: &moka::future::Cache<u64, u64>, id: u64) -> u64 {
    let load = async {
        let mut sum = id;
        for part in 0..PARTS {
            sum += cache.get_with(part, async { part }).await;
        }
        sum
    };
    cache.get_with(PARTS + id, load).await
}

pub fn run() {
    let (cache, moka) = (ours::alone(CAPACITY), moka(CAPACITY));
    let first_id = Cell::new(0);
    let new_ids = || first_id.replace(first_id.get() + LOADS as u64);
    compare(
        "a miss of a page whose 20 cached calls are hits, ns",
        ROUNDS,
        &mut || {
            let (cache, first) = (&cache, new_ids());
            per_call(1, LOADS, || async move |call| page(cache, first + call as u64).await)
        },
        &mut [("moka `get_with`, which inherits nothing", &mut || {
            let (moka, first) = (&moka, new_ids());
            per_call(1, LOADS, || async move |call| page_in_moka(moka, first + call as u64).await)
        })],
    );
    compare(
        "a hit of that page, ns",
        ROUNDS,
        &mut || per_call(1, 100_000, || async |_| page(&cache, black_box(0)).await),
        &mut [("moka `get_with`", &mut || per_call(1, 100_000, || async |_| page_in_moka(&moka, black_box(0)).await))],
    );
}
