//! All that one pod has.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use foldhash::HashMap;
use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, broadcast};
use tokio_util::task::TaskTracker;

use super::watchdog::Watchdog;
use crate::control::agent::Agent;
use crate::engine::flight::machine::When;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::shared::Flight;
use crate::engine::flight::table::{self, Flights};
use crate::engine::limits::permits::Permits;
use crate::engine::serve::verdict::Judge;
use crate::invalidation::{Announced, Catalogs, Confirm, Outbox, Presence, RollCalls, SetChecks, Trust, Trusting};
use crate::key::{Digest, Token};
use crate::local::{Entry, Log, Memory, Names};
use crate::locks::Locks;
use crate::observe::{CacheSource, Totals};
use crate::remote::{Notice, Remote};
use crate::runtime::{Singleton, Tasks, Worker};
use crate::time::duration;

/// A watcher that is further behind than this misses invalidations, and is told so.
const MAX_UNWATCHED: usize = 16_384;

/// What a miss does while Redis cannot be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOutage {
    /// It loads without Redis: once per pod in place of once per fleet.
    #[default]
    Bypass,
    /// It fails with [`Error::Unavailable`](crate::Error::Unavailable), so the origin gets no extra load.
    Reject,
}

/// What [`Engine::watch`] passes on.
#[derive(Clone)]
pub(crate) enum Seen {
    Notice(Notice),
    Gap,
}

/// The store that the pod shares with others.
pub(crate) struct Shared {
    pub remote: Arc<dyn Remote>,
    pub outbox: Arc<Outbox>,
    pub presence: Arc<Presence>,
    pub roll_calls: Arc<RollCalls>,
    pub set_checks: SetChecks,
    /// The flights that are to be woken when another pod's lease on their key ends.
    pub waiting: Mutex<HashMap<Digest, Vec<Arc<Flight>>>>,
}

impl Shared {
    /// Whether [`ready`](Self::ready) has nothing to wait for.
    pub fn is_ready(&self, trust: &Trust) -> bool {
        self.presence.start();
        self.remote.is_ready() && !self.presence.is_enlisting(trust)
    }

    /// Waits, within the store's deadline, until the pod can trust what it gets from now on.
    pub async fn ready(&self, trust: &Trust) {
        self.presence.start();
        self.remote.ready().await;
        if self.presence.is_enlisting(trust) {
            Box::pin(self.presence.renew()).await;
        }
    }
}

// Each miss changes the engine's reference count, which must not share a cache line with what each hit reads.
#[repr(align(128))]
pub(crate) struct Engine {
    pub id: Token,
    pub memory: Memory<Flights>,
    pub log: Arc<Log>,
    pub names: Arc<Names>,
    pub trust: Trust,
    pub catalogs: Arc<Catalogs>,
    pub shared: Option<Shared>,
    pub on_outage: OnOutage,
    pub confirm: Confirm,
    /// What the builder was told, for the entries whose policy does not say.
    pub inherits: Option<bool>,
    pub release: Option<String>,
    pub tasks: Tasks,
    /// The writes that are to invalidate when they end.
    pub writes: TaskTracker,
    pub announced: Announced,
    pub locks: Arc<Locks>,
    pub permits: Permits,
    pub background_slots: Arc<Semaphore>,
    pub watchdog: Arc<Watchdog>,
    pub upkeep: Singleton,
    /// Its own group, since flights still run after the cache's `shutdown`.
    pub upkeep_tasks: Tasks,
    pub agent: Arc<Agent>,
    pub totals: Arc<Totals>,
    pub watchers: OnceLock<broadcast::Sender<Seen>>,
}

impl Engine {
    pub fn remote(&self) -> Option<&Arc<dyn Remote>> {
        self.shared.as_ref().map(|shared| &shared.remote)
    }

    pub fn judge(&self) -> Judge<'_> {
        Judge { trust: &self.trust, names: &self.names, remote: self.remote().map(Arc::as_ref) }
    }

    /// Ends a flight with nothing for memory. Only the first outcome counts.
    pub fn end(&self, flight: &Flight, outcome: Outcome) {
        self.end_if(flight, When::Always, outcome);
    }

    pub fn end_if(&self, flight: &Flight, when: When, outcome: Outcome) -> bool {
        table::end(&self.memory, flight, when, outcome, None)
    }

    /// Ends a flight, and admits `entry` to memory unless an invalidation came first.
    pub fn end_with(&self, flight: &Flight, outcome: Outcome, entry: Option<Arc<Entry>>) {
        table::end(&self.memory, flight, When::Always, outcome, entry);
    }

    /// Runs a step of a flight on the driver. If the step is dropped half-way, the flight is abandoned.
    pub fn spawn_step(self: &Arc<Self>, flight: &Arc<Flight>, step: BoxFuture<'static, ()>) {
        let owner = (Arc::clone(self), Arc::clone(flight));
        let unfinished = scopeguard::guard(owner, |(engine, flight)| engine.end(&flight, Outcome::Abandoned));
        let worker = Worker::new(Box::pin(async move {
            step.await;
            scopeguard::ScopeGuard::into_inner(unfinished);
        }));
        let start = worker.starter();
        if flight.set_worker(worker) {
            start(&self.tasks.driver);
        }
    }

    /// Gives the invalidations that this pod makes or hears from now on.
    pub fn watch(&self) -> broadcast::Receiver<Seen> {
        self.watchers.get_or_init(|| broadcast::Sender::new(MAX_UNWATCHED)).subscribe()
    }

    pub fn show(&self, seen: impl FnOnce() -> Seen) {
        if let Some(watchers) = self.watchers.get().filter(|watchers| watchers.receiver_count() > 0) {
            _ = watchers.send(seen());
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
        self.upkeep_tasks.stop.cancel();
        if let Some(presence) = self.shared.as_ref().map(|shared| Arc::clone(&shared.presence)) {
            self.tasks.spawn(async move { presence.leave().await });
        }
    }
}

impl Trusting for Engine {
    fn trust(&self) -> &Trust {
        &self.trust
    }
}

impl CacheSource for Engine {
    fn entries(&self) -> usize {
        self.memory.len()
    }

    fn open_breakers(&self) -> usize {
        self.remote().map_or(0, |remote| remote.open_breakers())
    }

    fn lag(&self) -> Option<Duration> {
        self.trust.lag().current().filter(|_| !self.tasks.stop.is_cancelled()).map(duration)
    }

    fn feed_problem(&self) -> Option<Arc<str>> {
        self.trust.lag().problem()
    }

    fn totals(&self) -> &Totals {
        &self.totals
    }
}
