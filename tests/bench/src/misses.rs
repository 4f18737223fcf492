//! Work in which loads run and entries are evicted, without Redis.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tokio::task::JoinSet;

use crate::harness::{RUNTIME, compare, zipf};
use crate::{CAPACITY, foyer, moka, ours, tiny_ufo};

const ROUNDS: usize = 15;
const CALLS: usize = 50_000;

#[derive(Clone)]
enum AnyCache {
    Ours(cache_core::Cache),
    Moka(moka::future::Cache<u64, u64>),
    Quick(Arc<quick_cache::sync::Cache<u64, u64>>),
    TinyUfo(Arc<tinyufo::TinyUfo<u64, u64>>),
    Foyer(foyer_memory::Cache<u64, u64>),
}

impl AnyCache {
    async fn get(&self, id: u64, origin: impl Future<Output = u64> + Send + 'static) -> u64 {
        match self {
            Self::Ours(cache) => ours::through(cache, id, origin).await,
            Self::Moka(cache) => cache.get_with(id, origin).await,
            Self::Quick(cache) => {
                cache.get_or_insert_async(&id, async { Ok::<_, Infallible>(origin.await) }).await.unwrap()
            }
            Self::Foyer(cache) => {
                *cache.get_or_fetch(&id, || async { Ok::<_, Infallible>(origin.await) }).await.unwrap().value()
            }
            Self::TinyUfo(cache) => match cache.get(&id) {
                Some(value) => value,
                None => {
                    let value = origin.await;
                    cache.put(id, value, 1);
                    value
                }
            },
        }
    }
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
    /// Ours and the peers, with their caches full.
    fn all(keys: Vec<u64>, origin_waits: bool) -> [Self; 5] {
        let keys = Arc::<[u64]>::from(keys);
        let caches = [
            AnyCache::Ours(ours::alone(CAPACITY)),
            AnyCache::Moka(moka(CAPACITY)),
            AnyCache::Quick(quick_cache::sync::Cache::new(CAPACITY as usize).into()),
            AnyCache::TinyUfo(tiny_ufo(CAPACITY).into()),
            AnyCache::Foyer(foyer(CAPACITY)),
        ];
        caches.map(|cache| {
            let mut side = Self { cache, keys: keys.clone(), done: 0, loads: Box::leak(Box::default()), origin_waits };
            while side.done < side.keys.len() - ROUNDS * CALLS {
                side.round(1);
            }
            side.loads.store(0, Relaxed);
            side
        })
    }

    /// Nanoseconds for each call, when this many tasks share the round's keys among them.
    fn round(&mut self, tasks: usize) -> f64 {
        let (side, share) = (self.clone(), CALLS / tasks);
        self.done += CALLS;
        let (began, mut running) = (Instant::now(), JoinSet::new());
        for task in 0..tasks {
            running.spawn_on(side.clone().call_each(task * share, share), RUNTIME.handle());
        }
        RUNTIME.block_on(running.join_all());
        began.elapsed().as_secs_f64() * 1e9 / share as f64
    }

    async fn call_each(self, first: usize, calls: usize) {
        let Self { cache, keys, done, loads, origin_waits } = self;
        for &id in &keys[done + first..][..calls] {
            let origin = async move {
                loads.fetch_add(1, Relaxed);
                if origin_waits {
                    tokio::task::yield_now().await;
                }
                id
            };
            assert_eq!(cache.get(id, origin).await, id);
        }
    }

    fn hit_percentage(&self) -> f64 {
        100.0 - 100.0 * self.loads.load(Relaxed) as f64 / (ROUNDS * CALLS) as f64
    }
}

pub fn run() {
    let popular = zipf(10 * CAPACITY, (ROUNDS + 30) * CALLS);
    compare_sides("Zipf over ten times the capacity, ns", 1, Side::all(popular, false));

    for (work, tasks, origin_waits) in [
        ("every call a miss, ns", 1, false),
        ("the same at 2 threads, ns", 2, false),
        ("the same at 1 thread, with an origin that yields once, ns", 1, true),
    ] {
        let sides = Side::all((0..((ROUNDS + 4) * CALLS) as u64).collect(), origin_waits);
        assert_eq!(compare_sides(work, tasks, sides), [0.0; 5]);
    }
}

/// Returns each side's hit ratio.
fn compare_sides(work: &str, tasks: usize, mut sides: [Side; 5]) -> [f64; 5] {
    let [ours, moka, quick, ufo, foyer] = &mut sides;
    compare(
        work,
        ROUNDS,
        &mut || ours.round(tasks),
        &mut [
            ("moka `get_with`", &mut || moka.round(tasks)),
            ("quick_cache `get_or_insert_async`", &mut || quick.round(tasks)),
            ("TinyUFO `get` and `put`", &mut || ufo.round(tasks)),
            ("foyer `get_or_fetch`", &mut || foyer.round(tasks)),
        ],
    );
    sides.map(|side| side.hit_percentage())
}
