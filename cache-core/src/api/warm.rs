//! Filling the cache ahead of traffic.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt, stream};
use tokio::sync::Semaphore;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::engine::{Warming, carry_cache_scope, run_warming, scoped_cache};
use crate::observe::Throttle;
use crate::time::{Millis, Tick, backoff, duration};

/// How soon a kept key's invalidation or eviction is noticed.
const CHECK_INTERVAL: Millis = 250;

/// What [`warm`] did.
#[derive(Debug)]
#[must_use = "it lists the keys that are not in the cache"]
#[non_exhaustive]
pub struct WarmReport<K, E> {
    /// How many keys have a fresh value in this pod's memory.
    pub warmed: usize,
    /// The other keys, in the order given.
    pub failed: Vec<(K, WarmError<E>)>,
}

/// Why a key is not warm.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WarmError<E> {
    /// The call returned this error.
    #[error("{0}")]
    Call(E),
    /// The call took longer than twice its `load_limit`, plus its `lease`.
    #[error("the load did not end in time")]
    TimedOut,
    /// The call succeeded and left no fresh value: it was not cached, its value may not be stored,
    /// or an old value or a fallback hid a failure.
    #[error("the call left no fresh value in the cache")]
    NotStored,
}

/// Makes a cached call for each key, at most `concurrency` at a time (at least one), and reports
/// the keys that are not in the cache afterwards.
///
/// `call` may use annotated functions or [`Named`](crate::Named). Its cached calls act as if they
/// had `sync` and no timeouts, so pods that start together load each key once. They load if the
/// stored value has less than a fifth of its lifetime left.
///
/// ```
/// use cache_core::cached;
///
/// #[cached(ttl = "5m")]
/// async fn title(id: u64) -> anyhow::Result<String> {
///     anyhow::ensure!(id != 13, "no such product");
///     Ok(format!("product {id}"))
/// }
///
/// # #[tokio::main] async fn main() {
/// let report = cache_core::warm(1..=20, 4, title).await;
/// assert_eq!((report.warmed, report.failed[0].0), (19, 13));
/// # }
/// ```
pub async fn warm<K: Clone, T, E, F: Future<Output = Result<T, E>>>(
    keys: impl IntoIterator<Item = K>,
    concurrency: usize,
    call: impl Fn(K) -> F,
) -> WarmReport<K, E> {
    let mut keys = keys.into_iter().enumerate();
    let mut running = FuturesUnordered::new();
    let mut warmed = 0;
    let mut failed = Vec::new();
    let call = &call;
    loop {
        for (place, key) in keys.by_ref().take(concurrency.max(1) - running.len()) {
            running.push(async move { (place, key.clone(), attempt(|| call(key)).await) });
        }
        match running.next().await {
            Some((_, _, Ok(_))) => warmed += 1,
            Some((place, key, Err(error))) => failed.push((place, key, error)),
            None => break,
        }
    }
    failed.sort_by_key(|(place, ..)| *place);
    WarmReport { warmed, failed: failed.into_iter().map(|(_, key, error)| (key, error)).collect() }
}

async fn attempt<T, E, F: Future<Output = Result<T, E>>>(
    call: impl FnOnce() -> F,
) -> Result<Arc<Warming>, WarmError<E>> {
    let warming = Arc::<Warming>::default();
    run_warming(&warming, call).await.ok_or(WarmError::TimedOut)?.map_err(WarmError::Call)?;
    if warming.has_filled() { Ok(warming) } else { Err(WarmError::NotStored) }
}

/// Keeps keys warm until it is dropped, from [`keep_warm`].
#[must_use = "dropping it stops the refreshes"]
pub struct KeepWarm {
    _task: AbortOnDropHandle<()>,
}

impl fmt::Debug for KeepWarm {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeepWarm").finish_non_exhaustive()
    }
}

/// Like [`warm`], in the background, and again for each key whenever its value is invalidated or
/// has a fifth of its lifetime left. Pods that keep the same key warm load it once between them.
///
/// A key that fails is logged, and tried again after 250 ms, doubling to 16 s.
///
/// ```
/// # #[cache_core::cached(ttl = "5m")]
/// # async fn title(id: u64) -> anyhow::Result<String> { Ok(format!("product {id}")) }
/// # #[tokio::main] async fn main() {
/// let bestsellers = cache_core::keep_warm([7, 42], 4, title);
/// // … serve …
/// drop(bestsellers);
/// # }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
pub fn keep_warm<K, T, E, F>(
    keys: impl IntoIterator<Item = K>,
    concurrency: usize,
    call: impl Fn(K) -> F + Send + Sync + 'static,
) -> KeepWarm
where
    K: Clone + Send + Sync + 'static,
    F: Future<Output = Result<T, E>> + Send,
{
    let keys = Vec::from_iter(keys);
    let warmer = Warmer { turns: Semaphore::new(concurrency.min(keys.len()).max(1)), warnings: Throttle::default() };
    let task = async move {
        let call = |key| call(key).map(|result| result.map(drop).map_err(drop));
        stream::iter(0..keys.len()).for_each_concurrent(None, |place| warmer.keep(place, &keys[place], &call)).await;
    };
    let task = tokio::spawn(carry_cache_scope(scoped_cache(), Box::pin(task)));
    KeepWarm { _task: AbortOnDropHandle::new(task) }
}

struct Warmer {
    turns: Semaphore,
    warnings: Throttle,
}

impl Warmer {
    async fn keep<K: Clone, F: Future<Output = Result<(), ()>>>(&self, place: usize, key: &K, call: impl Fn(K) -> F) {
        let mut failures = 0;
        loop {
            let turn = self.turns.acquire().await;
            let attempted = AssertUnwindSafe(attempt(|| call(key.clone()))).catch_unwind().await;
            drop(turn);
            let Some(warming) = attempted.ok().and_then(Result::ok).filter(|warming| warming.due_at().is_some()) else {
                failures += u32::from(failures < u32::MAX);
                // Once can be a race with an invalidation. The error is left out: it may hold a key.
                if failures > 1 && self.warnings.is_due() {
                    tracing::warn!(place, failures, "the key at this place in a `keep_warm` list does not get warm");
                }
                sleep(duration(backoff(failures))).await;
                continue;
            };
            failures = 0;
            while let Some(due_at) = warming.due_at() {
                sleep(duration(CHECK_INTERVAL.min(due_at - Tick::now()).max(1))).await;
            }
        }
    }
}
