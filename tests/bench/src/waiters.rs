//! Many callers on one load.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::SetOnce;

use crate::harness::{RUNTIME, compare};
use crate::{CAPACITY, moka, ours};

const WAITERS: usize = 10_000;

/// Milliseconds from the end of the load to the last answer.
fn last_answer<F: Future<Output = u64> + Send + 'static>(call: impl Fn(BoxFuture<'static, u64>) -> F) -> f64 {
    let (gate, arrived, ended) = (Arc::new(SetOnce::new()), Arc::new(AtomicUsize::new(0)), Arc::new(SetOnce::new()));
    let callers = Vec::from_iter((0..WAITERS).map(|_| {
        let (gate, arrived, ended) = (gate.clone(), arrived.clone(), ended.clone());
        let answer = call(Box::pin(async move {
            gate.wait().await;
            ended.set(Instant::now()).expect("one load");
            1
        }));
        RUNTIME.spawn(async move {
            arrived.fetch_add(1, SeqCst);
            answer.map(|_| Instant::now()).await
        })
    }));
    test_servers::wait_for("the callers", || arrived.load(SeqCst) == WAITERS);
    gate.set(()).unwrap();
    // Joining them meanwhile would take a core.
    std::thread::sleep(Duration::from_millis(50));
    let last = callers.into_iter().map(|caller| RUNTIME.block_on(caller).unwrap()).max().unwrap();
    (last - *ended.get().unwrap()).as_secs_f64() * 1e3
}

fn in_ours() -> f64 {
    let cache = &*Box::leak(Box::new(ours::alone(CAPACITY)));
    last_answer(|origin| ours::through(cache, 42, origin))
}

pub fn run() {
    let mut theirs = || {
        let cache = &*Box::leak(Box::new(moka(CAPACITY)));
        last_answer(|origin| cache.get_with(42, origin))
    };
    compare("the last of 10,000 waiters, ms", 25, &mut in_ours, &mut [("moka `get_with`", &mut theirs)]);
}
