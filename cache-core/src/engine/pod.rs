//! The state of one pod, and how invalidations reach it.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::{Semaphore, broadcast};
use tokio_util::task::TaskTracker;

use super::agent::{Agent, Introduction};
use super::catalogs::Catalogs;
use super::flight::Flight;
use super::flights::Flights;
use super::locks::Locks;
use super::permits::Permits;
use super::shared_sets::SetChecks;
use super::watchdog::Watchdog;
use crate::error::Error;
use crate::invalidation::{Announced, Outbox, Trust, Unanswered};
use crate::key::{Digest, Token};
use crate::local::{DeclaredCode, Fences, KnownCode, Limits, Memory, Names, RemovalListener};
use crate::observe::{self, CacheSource, INVALIDATIONS};
use crate::remote::{Dependency, Effect, Listener, Notice, Outage, Remote};
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::{Tick, duration};

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

/// A watcher that is further behind than this misses invalidations, and is told so.
const MAX_UNWATCHED: usize = 16_384;

/// How long `shutdown` waits for each of its steps.
const SHUTDOWN_STEP: Duration = Duration::from_secs(5);

/// How long `shutdown` waits for the writes that are to invalidate.
const SHUTDOWN_WRITES: Duration = Duration::from_secs(60);

/// What a miss does while Redis cannot be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOutage {
    /// It loads without Redis: once per pod in place of once per fleet.
    #[default]
    Bypass,
    /// It fails with [`Error::Unavailable`], so the origin gets no extra load.
    Reject,
}

pub(crate) struct Settings {
    pub driver: Driver,
    pub limits: Limits,
    pub on_removal: Option<RemovalListener>,
    pub trust: Trust,
    pub permits: Permits,
    pub max_background_loads: usize,
    pub on_outage: OnOutage,
    pub inherits: Option<bool>,
    pub release: Option<String>,
    pub declared_code: DeclaredCode,
    pub introduction: Introduction,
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
    pub(super) set_checks: SetChecks,
}

pub(crate) struct Engine {
    pub id: Token,
    pub memory: Memory,
    pub names: Names,
    pub shared: Option<Shared>,
    pub on_outage: OnOutage,
    pub tasks: Tasks,
    /// What the builder was told, for the entries whose policy does not say.
    pub(super) inherits: Option<bool>,
    pub(super) release: Option<String>,
    pub(super) writes: TaskTracker,
    pub(super) announced: Announced,
    pub trust: Trust,
    pub catalogs: Catalogs,
    pub(super) fences: Fences,
    pub(super) flights: Flights,
    pub(super) locks: Locks,
    pub(super) permits: Permits,
    pub(super) background_slots: Arc<Semaphore>,
    pub(super) watchdog: Watchdog,
    pub agent: Arc<Agent>,
    watchers: OnceLock<broadcast::Sender<Seen>>,
    sweeper: Singleton,
}

impl Engine {
    pub fn new(settings: Settings, connect: impl FnOnce(Weak<dyn Listener>) -> Option<Arc<dyn Remote>>) -> Arc<Self> {
        let tasks = Tasks::new(settings.driver.clone());
        let share = |remote: Arc<dyn Remote>| {
            let outbox = Arc::new(Outbox::new(Arc::clone(&remote), tasks.clone()));
            Shared { remote, outbox, set_checks: SetChecks::default() }
        };
        let fences = Fences::with_reserve(settings.limits.bytes / 4);
        let engine = Arc::new_cyclic(|engine: &Weak<Self>| Self {
            id: Token::new(),
            memory: Memory::new(settings.limits, settings.on_removal),
            names: Names::new(&fences, KnownCode::new(settings.declared_code)),
            shared: connect(engine.clone()).map(share),
            on_outage: settings.on_outage,
            tasks: tasks.clone(),
            inherits: settings.inherits,
            release: settings.release,
            writes: TaskTracker::new(),
            announced: Announced::default(),
            trust: settings.trust,
            catalogs: Catalogs::default(),
            fences,
            flights: Flights::default(),
            locks: Locks::default(),
            permits: settings.permits,
            background_slots: Arc::new(Semaphore::new(settings.max_background_loads.min(Semaphore::MAX_PERMITS))),
            watchdog: Watchdog::new(settings.driver),
            agent: Agent::new(settings.introduction),
            watchers: OnceLock::new(),
            sweeper: Singleton::default(),
        });
        if let Some(remote) = engine.remote() {
            remote.start();
        }
        engine.agent.start(&engine);
        observe::watch_cache(Arc::<Self>::downgrade(&engine));
        engine
    }

    pub fn remote(&self) -> Option<&Arc<dyn Remote>> {
        self.shared.as_ref().map(|shared| &shared.remote)
    }

    /// Whether no part of the store can be reached.
    pub(super) fn is_cut_off(&self) -> bool {
        self.remote().is_some_and(|remote| remote.outage().is_some())
    }

    /// Call it from a caller's task, before that caller may add an entry.
    pub(super) fn prepare_to_store(self: &Arc<Self>) {
        self.tasks.driver.note_callers_runtime();
        self.agent.start(self);
        self.sweeper.ensure(&self.tasks, || {
            let engine = Arc::downgrade(self);
            async move {
                loop {
                    tokio::time::sleep(SWEEP_INTERVAL).await;
                    let Some(engine) = engine.upgrade() else { return };
                    engine.memory.sweep().await;
                }
            }
        });
    }

    /// Invalidates in this pod at once, and then in the store, even if the caller leaves.
    pub async fn invalidate(self: &Arc<Self>, notice: Notice) -> Result<(), Error> {
        self.note_own(&notice);
        if self.shared.is_none() {
            self.apply(&notice, None);
            return Ok(());
        }
        let sent = self.tasks.run(Invalidation::begin(self, notice, None).send());
        Ok(sent.await.unwrap_or_else(|| Err(Outage::runtime_ended()))?)
    }

    /// The same for many, which travel together. The error is that of the first that is not confirmed.
    pub async fn invalidate_all(self: &Arc<Self>, notices: Vec<Notice>) -> Result<(), Error> {
        notices.iter().for_each(|notice| self.note_own(notice));
        let Some(remote) = self.remote().cloned() else {
            for notice in &notices {
                self.apply(notice, None);
            }
            return Ok(());
        };
        let begin = |notice: &Notice| Invalidation::begin(self, notice.clone(), None);
        let invalidations = Vec::from_iter(notices.iter().map(begin));
        let sent = self.tasks.run(async move {
            remote.ready().await;
            let results = remote.invalidate_all(&notices).await;
            for (invalidation, result) in invalidations.into_iter().zip(&results) {
                if result.is_ok() {
                    invalidation.confirm();
                }
                tokio::task::consume_budget().await;
            }
            results.into_iter().collect()
        });
        Ok(sent.await.unwrap_or_else(|| Err(Outage::runtime_ended()))?)
    }

    /// As [`invalidate`](Self::invalidate), for one who cannot wait.
    pub(super) fn invalidate_soon(&self, notice: &Notice) {
        self.note_own(notice);
        self.owe(notice);
        self.apply(notice, None);
    }

    /// Counts an invalidation that this pod makes, and shows it to those who watch.
    pub(super) fn note_own(&self, notice: &Notice) {
        let counter = match notice {
            Notice::Key(..) => &INVALIDATIONS.key,
            Notice::Tag(..) => &INVALIDATIONS.tag,
            Notice::Name(..) => &INVALIDATIONS.name,
            Notice::Namespace(_) => &INVALIDATIONS.namespace,
        };
        counter.increment();
        self.show(|| Seen::Notice(notice.clone()));
    }

    /// Gives the invalidations that this pod makes or hears from now on.
    pub fn watch(&self) -> broadcast::Receiver<Seen> {
        self.watchers.get_or_init(|| broadcast::Sender::new(MAX_UNWATCHED)).subscribe()
    }

    fn show(&self, seen: impl FnOnce() -> Seen) {
        if let Some(watchers) = self.watchers.get().filter(|watchers| watchers.receiver_count() > 0) {
            _ = watchers.send(seen());
        }
    }

    /// For what is wrong only in this pod's memory.
    pub fn invalidate_here(&self, notice: &Notice) {
        self.apply(notice, None);
    }

    /// Applies an invalidation to this pod's entries and flights.
    pub(super) fn apply(&self, notice: &Notice, spared: Option<&Flight>) {
        match notice {
            Notice::Key(key, effect) => self.flights.invalidate_key(self, &key.digest, *effect, spared),
            Notice::Tag(tag, effect) => _ = self.fences.raise(tag.fingerprint(), *effect),
            Notice::Name(name, effect) => self.invalidate_name(name, *effect),
            Notice::Namespace(effect) => {
                for name in self.names.all() {
                    self.invalidate_name(&name.text, *effect);
                }
            }
        }
    }

    fn invalidate_name(&self, name: &Arc<str>, effect: Effect) {
        let _in_order = self.names.lock_fences();
        // Entries from the store may have inherited a name that this pod has never used.
        let number = self.fences.raise(Dependency::Name(Arc::clone(name)).digest().fingerprint(), effect);
        if let Some(name) = self.names.get(name) {
            name.fence.raise(number, effect, Tick::now());
        }
    }

    fn owe(&self, notice: &Notice) {
        if let Some(shared) = &self.shared {
            shared.outbox.add(notice.clone());
        }
    }

    pub async fn shutdown(self: &Arc<Self>) {
        // First, since their invalidations need the connections.
        self.writes.close();
        if !self.writes.is_empty() && tokio::time::timeout(SHUTDOWN_WRITES, self.writes.wait()).await.is_err() {
            let writes = self.writes.len();
            tracing::warn!(
                writes,
                "shutting down before some writes have ended; other pods will miss their invalidations"
            );
        }
        self.tasks.stop.cancel();
        let engine = Arc::clone(self);
        let steps = self.tasks.driver.spawn(async move {
            _ = tokio::time::timeout(SHUTDOWN_STEP, engine.tasks.shutdown()).await;
            if let Some(shared) = &engine.shared {
                let farewell = async { tokio::join!(shared.outbox.send_all(), engine.agent.leave(&*shared.remote)) };
                _ = tokio::time::timeout(SHUTDOWN_STEP, farewell).await;
                _ = tokio::time::timeout(SHUTDOWN_STEP, shared.remote.shutdown()).await;
            }
        });
        if let Some(steps) = steps {
            _ = steps.await;
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

impl Listener for Engine {
    fn notice(&self, notice: &Notice) {
        self.apply(notice, None);
        self.show(|| Seen::Notice(notice.clone()));
    }

    fn announced(&self, id: Token, notices: &[Notice]) {
        if let Some(shared) = &self.shared {
            self.announced.add(id, notices.iter().map(|notice| shared.outbox.note_sending(notice)).collect());
        }
    }

    fn ended(&self, id: Token) -> bool {
        self.announced.end(id, |invalidation| self.apply(invalidation.notice(), None))
    }

    fn clock_went_back(&self) {
        self.invalidate_soon(&Notice::Namespace(Effect::Remove));
    }

    fn lost(&self, notices: &[Notice]) {
        if let Some(shared) = &self.shared {
            shared.outbox.add_lost(notices);
        }
        // The pod may have read the old values back before their loss was noticed.
        for notice in notices {
            self.apply(notice, None);
        }
    }

    fn wake(&self, key: &Digest) {
        self.flights.wake(key);
        self.locks.wake(key);
    }

    fn gap(&self) {
        self.trust.note_gap();
        self.show(|| Seen::Gap);
    }

    fn heard(&self, until: Tick) {
        self.trust.note_heard(until);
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
}

/// An invalidation on its way to the store.
///
/// It is applied in the pod when it begins. However it ends, it is applied again, because a read
/// may have fetched the old value in between. Unless the store has confirmed it, it is then owed.
pub(super) struct Invalidation {
    engine: Arc<Engine>,
    notice: Notice,
    /// The flight that is to store the key's next value.
    spared: Option<Arc<Flight>>,
    is_confirmed: bool,
    /// As a field it is dropped last, after the invalidation has been applied again.
    _unanswered: Option<Unanswered>,
}

impl Invalidation {
    pub fn begin(engine: &Arc<Engine>, notice: Notice, spared: Option<&Arc<Flight>>) -> Self {
        let _unanswered = engine.shared.as_ref().map(|shared| shared.outbox.note_sending(&notice));
        engine.apply(&notice, spared.map(Arc::as_ref));
        Self { engine: Arc::clone(engine), notice, spared: spared.cloned(), is_confirmed: false, _unanswered }
    }

    pub async fn send(self) -> Result<(), Outage> {
        if let Some(remote) = self.engine.remote() {
            remote.ready().await;
            remote.invalidate(&self.notice).await?;
        }
        self.confirm();
        Ok(())
    }

    pub fn confirm(mut self) {
        self.is_confirmed = true;
    }
}

impl Drop for Invalidation {
    fn drop(&mut self) {
        if !self.is_confirmed {
            self.engine.owe(&self.notice);
        }
        self.engine.apply(&self.notice, self.spared.as_deref());
    }
}
