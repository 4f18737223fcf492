//! The share of calls that a full cache answers, under several patterns of keys.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::harness::{compare, on_worker, zipf};
use crate::ours;

const CAPACITY: u64 = 10_000;
const CALLS: u64 = 60 * CAPACITY;

/// No other pattern uses keys from here on.
const UNIQUE: u64 = 1 << 40;

pub fn run() {
    let popular = zipf(10 * CAPACITY, CALLS as usize);
    let with =
        |key_of: &dyn Fn(u64, u64) -> u64| Arc::from_iter((0..).zip(&popular).map(|(call, key)| key_of(call, *key)));
    let patterns: [(&str, Arc<[u64]>); 6] = [
        ("Zipf over ten times the capacity", with(&|_, key| key)),
        ("a loop over 1.2 times the capacity", with(&|call, _| call % (CAPACITY * 12 / 10))),
        ("a loop over 3 times the capacity", with(&|call, _| call % (3 * CAPACITY))),
        (
            "Zipf, with scans of twice the capacity",
            with(&|call, key| if call / CAPACITY % 5 < 3 { key } else { UNIQUE + call }),
        ),
        ("Zipf, whose popular keys change 5 times", with(&|call, key| key + call / (10 * CAPACITY) * UNIQUE)),
        ("Zipf, whose popular keys drift", with(&|call, key| UNIQUE + call / 10 - key)),
    ];
    for (pattern, keys) in patterns {
        compare(
            &format!("hit ratio, %: {pattern}"),
            1,
            &mut || percentage(ours(Arc::clone(&keys))),
            &mut [("moka", &mut || percentage(moka(Arc::clone(&keys)))), ("LRU", &mut || percentage(lru(&keys)))],
        );
    }
}

fn percentage(misses: u64) -> f64 {
    100.0 - 100.0 * misses as f64 / CALLS as f64
}

fn ours(keys: Arc<[u64]>) -> u64 {
    on_worker(async move {
        let cache = ours::alone(CAPACITY);
        for &key in &*keys {
            ours::through(&cache, key, async move { key }).await;
        }
        ours::misses(&cache)
    })
}

fn moka(keys: Arc<[u64]>) -> u64 {
    on_worker(async move {
        let (cache, misses) = (crate::moka(CAPACITY), AtomicU64::new(0));
        for &key in &*keys {
            cache.get_with(key, async { misses.fetch_add(1, Relaxed) }).await;
        }
        misses.into_inner()
    })
}

fn lru(keys: &[u64]) -> u64 {
    let mut cache = lru::LruCache::new(NonZeroUsize::new(CAPACITY as usize).unwrap());
    keys.iter().filter(|key| cache.put(**key, ()).is_none()).count() as u64
}
