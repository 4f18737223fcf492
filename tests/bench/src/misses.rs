//! Work in which loads run and entries are evicted, without Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use crate::harness::{compare, on_worker, zipf};
use crate::{CAPACITY, moka, ours};

const ROUNDS: usize = 15;
const CALLS: usize = 50_000;

#[derive(Clone)]
enum AnyCache {
    Ours(cache_core::Cache),
    Moka(moka::future::Cache<u64, u64>),
}

/// One side's cache, and its way through a list of keys.
#[derive(Clone)]
struct Side {
    cache: AnyCache,
    keys: Arc<[u64]>,
    done: usize,
    loads: &'static AtomicU64,
    origin_waits: bool,
}

impl Side {
    /// Ours and moka, with their caches full.
    fn both(keys: Vec<u64>, origin_waits: bool) -> [Self; 2] {
        let keys = Arc::<[u64]>::from(keys);
        let caches = [AnyCache::Ours(ours::alone(CAPACITY)), AnyCache::Moka(moka(CAPACITY))];
        caches.map(|cache| {
            let mut side = Self { cache, keys: keys.clone(), done: 0, loads: Box::leak(Box::default()), origin_waits };
            while side.done < side.keys.len() - ROUNDS * CALLS {
                side.round();
            }
            side.loads.store(0, Relaxed);
            side
        })
    }

    fn round(&mut self) -> f64 {
        let Self { cache, keys, done, loads, origin_waits } = self.clone();
        self.done += CALLS;
        on_worker(async move {
            let began = Instant::now();
            for &id in &keys[done..done + CALLS] {
                let origin = async move {
                    loads.fetch_add(1, Relaxed);
                    if origin_waits {
                        tokio::task::yield_now().await;
                    }
                    id
                };
                let answer = match &cache {
                    AnyCache::Ours(cache) => ours::through(cache, id, origin).await,
                    AnyCache::Moka(moka) => moka.get_with(id, origin).await,
                };
                assert_eq!(answer, id);
            }
            began.elapsed().as_secs_f64() * 1e9 / CALLS as f64
        })
    }

    fn hit_percentage(&self) -> f64 {
        100.0 - 100.0 * self.loads.load(Relaxed) as f64 / (ROUNDS * CALLS) as f64
    }
}

pub fn run() {
    let [mut ours, mut moka] = Side::both(zipf(10 * CAPACITY, (ROUNDS + 30) * CALLS), false);
    compare(
        "Zipf over ten times the capacity, ns",
        ROUNDS,
        &mut || ours.round(),
        &mut [("moka `get_with`", &mut || moka.round())],
    );

    for (work, origin_waits) in
        [("every call a miss, ns", false), ("the same, with an origin that yields once, ns", true)]
    {
        let [mut ours, mut moka] = Side::both((0..((ROUNDS + 4) * CALLS) as u64).collect(), origin_waits);
        compare(work, ROUNDS, &mut || ours.round(), &mut [("moka `get_with`", &mut || moka.round())]);
        assert_eq!([ours, moka].map(|side| side.hit_percentage()), [0.0; 2]);
    }
}
