//! What the limit on loads adds to a miss, on an origin that is not overloaded.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use cache_core::Cache;

use crate::harness::{compare, per_call};
use crate::{CAPACITY, ours};

pub fn run() {
    let [limited, unlimited] =
        [true, false].map(|is_on| Cache::builder().max_entries(CAPACITY).adaptive_limit(is_on).build().unwrap());
    let keys = AtomicU64::new(0);
    // The loads of the first pass by their gate, since they are so quick.
    for (work, micros, calls) in
        [("a miss, ns", 0, 50_000), ("a miss whose origin computes for 110 µs, ns", 110, 2_000)]
    {
        let origin = |key| async move {
            let began = Instant::now();
            while began.elapsed() < Duration::from_micros(micros) {}
            key
        };
        let miss = |cache: &Cache| {
            per_call(1, calls, || {
                async |_| {
                    let key = keys.fetch_add(1, Relaxed);
                    ours::through(cache, key, origin(key)).await
                }
            })
        };
        compare(work, 15, &mut || miss(&limited), &mut [("`adaptive_limit(false)`", &mut || miss(&unlimited))]);
    }
}
