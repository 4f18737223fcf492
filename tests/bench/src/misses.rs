//! Work in which loads run and entries are evicted, without Redis.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use cache_core::Cache;

use crate::harness::{compare, on_worker, zipf};
use crate::{CAPACITY, moka, through};

const ROUNDS: usize = 15;
const CALLS: usize = 50_000;

/// One side's cache, and its way through a list of keys.
#[derive(Clone)]
struct Side {
    cache: Result<Cache, moka::future::Cache<u64, u64>>,
    keys: Arc<[u64]>,
    done: usize,
    loads: &'static AtomicU64,
    origin_waits: bool,
}

impl Side {
    /// Both, with their caches full.
    fn pair(keys: Vec<u64>, origin_waits: bool) -> [Self; 2] {
        let keys = Arc::<[u64]>::from(keys);
        [Ok(Cache::builder().max_entries(CAPACITY).build().unwrap()), Err(moka(CAPACITY))].map(|cache| {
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
                    Ok(ours) => through(ours, id, origin).await,
                    Err(moka) => moka.get_with(id, origin).await,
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
    let [mut ours, mut moka] = Side::pair(zipf(10 * CAPACITY, (ROUNDS + 30) * CALLS), false);
    compare(
        "Zipf over ten times the capacity, ns",
        ROUNDS,
        &mut || ours.round(),
        &mut [("moka `get_with`", &mut || moka.round())],
    );
    compare("its hit ratio, %", 1, &mut || ours.hit_percentage(), &mut [("moka", &mut || moka.hit_percentage())]);

    for (work, origin_waits) in
        [("every call a miss, ns", false), ("the same, with an origin that yields once, ns", true)]
    {
        let [mut ours, mut moka] = Side::pair((0..((ROUNDS + 4) * CALLS) as u64).collect(), origin_waits);
        compare(work, ROUNDS, &mut || ours.round(), &mut [("moka `get_with`", &mut || moka.round())]);
        assert_eq!([ours.hit_percentage(), moka.hit_percentage()], [0.0; 2]);
    }
}
