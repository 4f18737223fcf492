//! A lock by name: across pods with Redis, and within the pod without.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use crate::engine::Engine;
use crate::error::Error;
use crate::locks::{HeldLock, LockLine};
use crate::remote::LeaseHandle;
use crate::time::{Millis, SHORTEST_LEASE, duration, millis};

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
    line: Arc<LockLine>,
    lease: Millis,
    /// A cache stops renewing leases when its last reference goes.
    engine: Arc<Engine>,
}

impl Lock {
    pub(crate) fn new(engine: &Arc<Engine>, name: &str, lease: Duration) -> Self {
        let lease = millis(lease).max(SHORTEST_LEASE);
        Self { line: LockLine::of(&engine.locks, name), lease, engine: Arc::clone(engine) }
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
        let give_up_at = Instant::now() + duration(millis(wait));
        self.line
            .acquire(self.lease, give_up_at)
            .await
            .map(|held| LockGuard { held, _engine: Arc::clone(&self.engine) })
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
        f.debug_struct("Lock").field("digest", &self.line.digest()).finish_non_exhaustive()
    }
}

/// A held [`Lock`]. Dropping it releases the lock, in Redis a moment later.
#[must_use = "dropping the guard releases the lock"]
pub struct LockGuard {
    held: HeldLock,
    _engine: Arc<Engine>,
}

impl LockGuard {
    /// False once the lease may have run out or been taken over. It never turns true again.
    pub fn is_held(&self) -> bool {
        self.held.lease().is_none_or(LeaseHandle::is_held)
    }

    /// Completes when [`is_held`](Self::is_held) turns false.
    pub async fn lost(&self) {
        match self.held.lease() {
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
        self.held.release().await
    }
}

impl fmt::Debug for LockGuard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LockGuard").field("is_held", &self.is_held()).finish_non_exhaustive()
    }
}
