//! The public handles to the store in memory.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::client::Client;
use super::faults::FaultSwitches;
use super::server::Server;
use crate::remote::Listener;
use crate::remote::store::{Snapshot, Store, StoreError, Swap};

/// A stand-in for Redis that several caches in one process can share.
///
/// It keeps time by tokio's clock, so it works with `tokio::time::pause`. Through a [`link`](Self::link)
/// it frees nothing until it is dropped. It is also the simplest [`Store`].
///
/// ```
/// use std::time::Duration;
/// use cache_core::testing::MemoryStore;
/// use cache_core::{Cache, Policy};
///
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// let store = MemoryStore::new();
/// let (link_a, link_b) = (store.link(), store.link());
/// let policy = Policy::new(Duration::from_secs(60));
/// let on_a = Cache::builder().memory(&link_a).build()?.named::<u64, u32>("price", policy.clone());
/// let on_b = Cache::builder().memory(&link_b).build()?.named::<u64, u32>("price", policy);
///
/// on_a.set(&42, 1999).await?;
/// assert_eq!(on_b.peek(&42).await?, Some(1999));
///
/// link_b.set_down(true);
/// assert!(on_b.invalidate(&42).await.is_err());
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct MemoryStore(Arc<Server>);

impl MemoryStore {
    /// An empty store.
    pub fn new() -> Self {
        Self::default()
    }

    /// A network path to the store, for [`CacheBuilder::memory`](crate::CacheBuilder::memory).
    /// Its faults hit every cache that is built on it.
    pub fn link(&self) -> MemoryLink {
        MemoryLink { store: self.clone(), faults: Arc::default() }
    }

    /// Forgets all values and leases, like `FLUSHALL`. Pods find out within a second, and drop their memory.
    pub fn flush(&self) {
        self.0.flush();
    }
}

impl Store for MemoryStore {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        Ok(self.0.table.read_now(keys))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        Ok(self.0.table.swap_now(swaps))
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        self.0.table.sweep();
        Ok(())
    }
}

/// A path to a [`MemoryStore`] that can be made to fail.
#[derive(Clone)]
pub struct MemoryLink {
    store: MemoryStore,
    faults: Arc<FaultSwitches>,
}

impl MemoryLink {
    pub(crate) fn open(self, namespace: String, heartbeat: Duration, listener: Weak<dyn Listener>) -> Client {
        Client::new(self.store.0, self.faults, namespace, heartbeat, listener)
    }

    /// While down, calls fail at once and notices are lost.
    pub fn set_down(&self, is_down: bool) {
        self.faults.change(|faults| faults.is_down = is_down);
    }

    /// While set, calls take effect and then fail as if their replies were lost.
    pub fn lose_replies(&self, loses: bool) {
        self.faults.change(|faults| faults.loses_replies = loses);
    }

    /// While set, calls take effect and their replies wait.
    pub fn hold_replies(&self, holds: bool) {
        self.faults.change(|faults| faults.holds_replies = holds);
    }

    /// While set, calls work and notices are lost.
    pub fn cut_subscription(&self, is_cut: bool) {
        self.faults.change(|faults| faults.is_unsubscribed = is_cut);
    }

    /// While set, notices and heartbeats wait, in order.
    pub fn hold_notices(&self, holds: bool) {
        self.faults.change(|faults| faults.holds_notices = holds);
    }

    /// Delays each request, and each reply, by this much.
    pub fn set_latency(&self, latency: Duration) {
        self.faults.change(|faults| faults.latency = latency);
    }
}

impl fmt::Debug for MemoryStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryStore").finish_non_exhaustive()
    }
}

impl fmt::Debug for MemoryLink {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("MemoryLink").field("faults", &self.faults.get()).finish_non_exhaustive()
    }
}
