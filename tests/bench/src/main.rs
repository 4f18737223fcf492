//! Times a hot hit through the attribute beside moka, in interleaved rounds.

use std::hint::black_box;
use std::sync::Barrier;
use std::time::{Duration, Instant};

use cache_core::{Cache, cached};

const ROUNDS: usize = 15;
const CALLS: u32 = 1_000_000;

#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"))]
async fn price(id: u64) -> u64 {
    id
}

/// Nanoseconds per call on the slowest thread, while all call at once.
fn time(threads: usize, hit: &(impl AsyncFn() -> u64 + Sync)) -> f64 {
    let start = Barrier::new(threads);
    let calls = async || {
        hit().await;
        start.wait();
        let began = Instant::now();
        for _ in 0..CALLS {
            assert_eq!(black_box(hit().await), 42);
        }
        began.elapsed()
    };
    let run = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(calls());
    let slowest = std::thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        running.into_iter().map(|thread| thread.join().unwrap()).max().unwrap()
    });
    slowest.as_secs_f64() * 1e9 / f64::from(CALLS)
}

/// The median, and its text with the range.
fn summary(mut rounds: Vec<f64>) -> (f64, String) {
    rounds.sort_by(f64::total_cmp);
    let median = rounds[ROUNDS / 2];
    (median, format!("{median:.0} ({:.0} to {:.0})", rounds[0], rounds[ROUNDS - 1]))
}

fn main() {
    let moka = moka::future::Cache::builder().max_capacity(100_000).time_to_live(Duration::from_secs(3600)).build();
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(moka.insert(42_u64, 42_u64));
    println!("| Threads | `#[cached]`, ns | `moka::future::Cache::get`, ns | Times as fast |\n|---|---|---|---|");
    for threads in [1, 2] {
        let round = |_| {
            (
                time(threads, &async || price(black_box(42)).await),
                time(threads, &async || moka.get(&black_box(42)).await.unwrap()),
            )
        };
        let (ours, theirs) = (0..ROUNDS).map(round).unzip();
        let ((ours, our_text), (theirs, their_text)) = (summary(ours), summary(theirs));
        println!("| {threads} | {our_text} | {their_text} | {:.1} |", theirs / ours);
    }
    assert_eq!(Cache::global().stats().total().loads_started, 1, "every timed call was a hit");
}
