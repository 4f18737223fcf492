//! A lock by name: across pods with Redis, and within the pod without.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedMutexGuard};
use tokio::time::{Instant, timeout, timeout_at};

use crate::Error;
use crate::clock::{Millis, duration, millis};
use crate::digest::Digest;
use crate::engine::{Engine, POLL_INTERVAL};
use crate::l2::Place;
use crate::lease::Lease;
use crate::policy::SHORTEST_LEASE;

/// The locks that someone in this pod holds or waits for.
#[derive(Default)]
pub(crate) struct Locks(Mutex<HashMap<Digest, Weak<Queue>>>);

impl Locks {
    pub fn wake(&self, key: &Digest) {
        let queue = self.0.lock().get(key).and_then(Weak::upgrade);
        queue.iter().for_each(|queue| queue.released.notify_one());
    }
}

/// Lets one caller per pod contend in Redis.
struct Queue {
    engine: Arc<Engine>,
    place: Place,
    front: Arc<tokio::sync::Mutex<()>>,
    released: Notify,
}

impl Drop for Queue {
    fn drop(&mut self) {
        let mut locks = self.engine.locks.0.lock();
        if locks.get(&self.place.digest).is_some_and(|queue| queue.strong_count() == 0) {
            locks.remove(&self.place.digest);
        }
    }
}

/// A named lock, from [`Cache::lock`](crate::Cache::lock).
///
/// With Redis it is a lease: renewed while it is held, and free again within its length if the
/// holder dies. A holder that stalls for longer, or a failover, can leave two holders, so it saves
/// duplicate work and is no mutex for money. If Redis is down it fails with
/// [`Error::Unavailable`].
///
/// ```
/// use std::time::Duration;
/// use cache_core::Cache;
///
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// let cache = Cache::builder().build()?;
/// let lock = cache.lock("nightly-report", Duration::from_secs(10));
/// let report = lock.block(Duration::from_secs(5), || async { "the report" }).await?;
///
/// let guard = lock.try_acquire().await?.expect("nobody holds it");
/// assert!(lock.try_acquire().await?.is_none());
/// guard.release().await?;
/// # Ok(()) }
/// ```
#[derive(Clone)]
#[must_use = "a lock is not held until it is acquired"]
pub struct Lock {
    queue: Arc<Queue>,
    lease: Millis,
}

impl Lock {
    pub(crate) fn new(engine: &Arc<Engine>, name: &str, lease: Duration) -> Self {
        let place = Place { name: "lock".into(), digest: Digest::of(&[b"lock", name.as_bytes()]) };
        let mut locks = engine.locks.0.lock();
        let slot = locks.entry(place.digest).or_default();
        let queue = slot.upgrade().unwrap_or_else(|| {
            let queue =
                Arc::new(Queue { engine: Arc::clone(engine), place, front: Arc::default(), released: Notify::new() });
            *slot = Arc::downgrade(&queue);
            queue
        });
        Self { queue, lease: millis(lease).max(SHORTEST_LEASE) }
    }

    /// Takes the lock, or returns `None` if someone holds it.
    ///
    /// # Errors
    ///
    /// [`Error::Unavailable`] if Redis does not answer.
    pub async fn try_acquire(&self) -> Result<Option<LockGuard>, Error> {
        match self.acquire(Duration::ZERO).await {
            Err(Error::LockTimeout) => Ok(None),
            result => result.map(Some),
        }
    }

    /// Takes the lock, waiting up to `wait` for it.
    ///
    /// # Errors
    ///
    /// [`Error::LockTimeout`] after the wait, and [`Error::Unavailable`] if Redis does not answer.
    pub async fn acquire(&self, wait: Duration) -> Result<LockGuard, Error> {
        let (queue, give_up_at) = (&self.queue, Instant::now() + duration(millis(wait)));
        let front =
            timeout_at(give_up_at, Arc::clone(&queue.front).lock_owned()).await.map_err(|_| Error::LockTimeout)?;
        let guard = |lease, front| LockGuard { lease, _front: front, _queue: Arc::clone(queue) };
        let Some(l2) = &queue.engine.l2 else { return Ok(guard(None, front)) };
        l2.ready().await;
        loop {
            let lease = Lease::new(l2, &queue.engine.tasks, &queue.place, self.lease);
            let remaining = match l2.lock(&queue.place, lease.token(), self.lease).await {
                Ok(Ok(())) => {
                    lease.keep(Millis::MAX);
                    return Ok(guard(Some(lease), front));
                }
                Ok(Err(remaining)) => remaining,
                Err(outage) => {
                    lease.abandon(&outage);
                    return Err(outage.into());
                }
            };
            lease.disown();
            let left = give_up_at.saturating_duration_since(Instant::now());
            if left.is_zero() {
                return Err(Error::LockTimeout);
            }
            _ = timeout(left.min(duration(remaining.min(POLL_INTERVAL) + 1)), queue.released.notified()).await;
        }
    }

    /// Runs `work` under the lock, waiting up to `wait` for it. The lock is released when the work
    /// ends, panics or is dropped.
    ///
    /// # Errors
    ///
    /// Those of [`acquire`](Self::acquire), and [`Error::LockLost`] if the lease is lost while the
    /// work runs. The work is then dropped at its next await.
    pub async fn block<T, F: Future<Output = T>>(&self, wait: Duration, work: impl FnOnce() -> F) -> Result<T, Error> {
        let guard = self.acquire(wait).await?;
        let output = tokio::select! {
            biased;
            () = guard.lost() => return Err(Error::LockLost),
            output = work() => output,
        };
        let was_held = guard.is_held();
        // Work that ended within its lease stands, even if Redis does not confirm the release.
        if guard.release().await == Err(Error::LockLost) || !was_held { Err(Error::LockLost) } else { Ok(output) }
    }
}

impl fmt::Debug for Lock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Lock").field("digest", &self.queue.place.digest).finish_non_exhaustive()
    }
}

/// A held [`Lock`]. Dropping it releases the lock, in Redis a moment later.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    lease: Option<Lease>,
    _front: OwnedMutexGuard<()>,
    _queue: Arc<Queue>,
}

impl LockGuard {
    /// False once the lease may have run out or been taken over. It never turns true again.
    pub fn is_held(&self) -> bool {
        self.lease.as_ref().is_none_or(Lease::is_held)
    }

    /// Completes when [`is_held`](Self::is_held) turns false.
    pub async fn lost(&self) {
        match &self.lease {
            Some(lease) => lease.lost().await,
            None => std::future::pending().await,
        }
    }

    /// Releases the lock, and waits for Redis to confirm.
    ///
    /// # Errors
    ///
    /// [`Error::LockLost`] if it was no longer held, and [`Error::Unavailable`] if Redis does not
    /// answer, in which case the lease runs out by itself.
    pub async fn release(self) -> Result<(), Error> {
        let Some(lease) = self.lease else { return Ok(()) };
        if lease.release().await? { Ok(()) } else { Err(Error::LockLost) }
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("is_held", &self.is_held()).finish_non_exhaustive()
    }
}
