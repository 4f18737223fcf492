//! Resident memory per entry, each figure from a process of its own.

use std::process::Command;

use cache_core::Cache;

use crate::harness::{compare, on_worker};
use crate::{moka, through};

pub fn run() {
    for (work, entries, calls) in [
        ("memory per entry, at 100,000, bytes", 100_000, 100_000),
        ("at 1,000,000", 1_000_000, 1_000_000),
        ("at 100,000, after 1,000,000 have passed through", 100_000, 1_000_000),
    ] {
        let weigh = |side: &str| {
            let mut child = Command::new(std::env::current_exe().unwrap());
            let output = child.args(["--weigh", side, &entries.to_string(), &calls.to_string()]).output().unwrap();
            String::from_utf8(output.stdout).unwrap().parse().unwrap()
        };
        compare(work, 1, &mut || weigh("ours"), &mut [("moka", &mut || weigh("moka"))]);
    }
}

/// In the child: the side, its capacity and the number of keys to ask for.
pub fn weigh(arguments: &[String]) {
    let (is_ours, entries, calls) =
        (arguments[0] == "ours", arguments[1].parse().unwrap(), arguments[2].parse().unwrap());
    let resident = || memory_stats::memory_stats().unwrap().physical_mem;
    let per_entry = on_worker(async move {
        let before = resident();
        let (ours, moka) = (Cache::builder().max_entries(entries).max_bytes(1 << 40).build().unwrap(), moka(entries));
        for id in 0..calls {
            if is_ours {
                through(&ours, id, async move { id }).await
            } else {
                moka.get_with(id, async { id }).await
            };
        }
        moka.run_pending_tasks().await;
        let held = ours.stats().entries() as u64 + moka.entry_count();
        assert!(held > entries * 99 / 100, "the cache is full");
        (resident() - before) as f64 / held as f64
    });
    print!("{per_entry}");
}
