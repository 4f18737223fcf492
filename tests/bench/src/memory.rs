//! Resident memory per entry, each figure from a process of its own.

use std::process::Command;

use cache_core::Cache;

use crate::harness::{compare, on_worker};
use crate::{moka, ours};

pub fn run() {
    for (work, entries, calls, earlier_calls, rounds) in [
        ("memory per entry, at 100,000, bytes", 100_000, 100_000, 0, 7),
        ("the same without the program's code", 100_000, 100_000, 100, 7),
        ("at 100,000, after 1,000,000 have passed through", 100_000, 1_000_000, 0, 3),
        ("the same without the program's code", 100_000, 1_000_000, 100, 3),
        ("at 1,000,000", 1_000_000, 1_000_000, 0, 3),
    ] {
        let weigh = |side: &str| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output = child
                .args(["--weigh", side])
                .args([entries, calls, earlier_calls].map(|it: u64| it.to_string()))
                .output()
                .unwrap();
            String::from_utf8(output.stdout).unwrap().parse().unwrap()
        };
        compare(work, rounds, &mut || weigh("ours"), &mut [("moka", &mut || weigh("moka"))]);
    }
}

/// In the child: the side, its capacity, the number of keys to ask for, and the same for an earlier, tiny cache. That one
/// brings the program's code into memory, which takes megabytes however many entries there are.
pub fn weigh(arguments: &[String]) {
    let is_ours = arguments[0] == "ours";
    let [entries, calls, earlier_calls] = [1, 2, 3].map(|index| arguments[index].parse().unwrap());
    let fill = move |entries, calls| async move {
        if is_ours { fill_ours(entries, calls).await } else { fill_moka(entries, calls).await }
    };
    let per_entry = on_worker(async move {
        if earlier_calls > 0 {
            fill(10, earlier_calls).await;
        }
        let before = resident();
        let (held, after) = fill(entries, calls).await;
        assert!(held > entries * 99 / 100, "the cache is full");
        (after - before) as f64 / held as f64
    });
    print!("{per_entry}");
}

fn resident() -> usize {
    memory_stats::memory_stats().unwrap().physical_mem
}

/// The entries that it then holds, and the resident memory with them.
async fn fill_ours(entries: u64, calls: u64) -> (u64, usize) {
    let cache = Cache::builder().max_entries(entries).max_bytes(1 << 40).build().unwrap();
    for id in 0..calls {
        ours::through(&cache, id, async move { id }).await;
    }
    (cache.stats().entries() as u64, resident())
}

async fn fill_moka(entries: u64, calls: u64) -> (u64, usize) {
    let cache = moka(entries);
    for id in 0..calls {
        cache.get_with(id, async { id }).await;
    }
    cache.run_pending_tasks().await;
    (cache.entry_count(), resident())
}
