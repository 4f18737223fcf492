//! Puts a pod together, and shuts it down.

use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;
use tokio_util::task::TaskTracker;

use crate::control::agent::{Agent, Introduction};
use crate::engine::limits::permits::Permits;
use crate::engine::pod::state::{Engine, OnOutage, Shared};
use crate::engine::pod::watchdog::Watchdog;
use crate::invalidation::{Announced, Catalogs, Confirm, Outbox, Presence, RollCalls, Trust};
use crate::key::Token;
use crate::local::{DeclaredCode, KnownCode, Log, Memory, Names, RemovalListener, Size};
use crate::locks::Locks;
use crate::observe::{self, Totals};
use crate::remote::{Host, Remote};
use crate::runtime::{Driver, Singleton, Tasks};

/// How long `shutdown` waits for each of its steps.
const SHUTDOWN_STEP: Duration = Duration::from_secs(5);

/// How long `shutdown` waits for the writes that are to invalidate.
const SHUTDOWN_WRITES: Duration = Duration::from_secs(60);

/// The log is outside `max_bytes`, so it must not grow with a limit that is set very high.
const LONGEST_REACH: u64 = 131_072;

pub(crate) struct Settings {
    pub driver: Driver,
    pub limits: Size,
    /// How many invalidations back the log reaches at least.
    pub log_reach: u64,
    pub on_removal: Option<RemovalListener>,
    pub trust: Trust,
    pub permits: Permits,
    pub max_background_loads: usize,
    pub on_outage: OnOutage,
    pub confirm: Confirm,
    pub inherits: Option<bool>,
    pub release: Option<String>,
    pub declared_code: DeclaredCode,
    pub introduction: Introduction,
}

impl Engine {
    pub fn new(settings: Settings, connect: impl FnOnce(Host) -> Option<Arc<dyn Remote>>) -> Arc<Self> {
        let Settings { driver, limits, permits, .. } = settings;
        let tasks = Tasks::new(driver.clone());
        let totals = Arc::<Totals>::default();
        // A sweep visits every entry once in half the log's reach, so a longer reach keeps that cheap in a large cache.
        let reach = settings.log_reach.max(LONGEST_REACH.min(limits.most_entries() / 4));
        let log = Arc::new(Log::new(reach, limits.most_entries()));
        let names = Arc::new(Names::new(&log, limits.bytes / 4, KnownCode::new(settings.declared_code)));
        let catalogs = Arc::<Catalogs>::default();
        let upkeep_tasks = Tasks::new(driver.clone());
        let listed_as = (!settings.introduction.is_operator).then(|| settings.introduction.pod_name.clone());
        let share = |remote: Arc<dyn Remote>, engine: &Weak<Self>| {
            let outbox = Arc::new(Outbox::new(Arc::clone(&remote), tasks.clone()));
            let presence = Arc::new(Presence::new(Arc::clone(&remote), engine.clone(), listed_as, tasks.clone()));
            // A shutdown waits for the invalidations that are under way, and those wait for their roll calls.
            let roll_calls =
                RollCalls::new(Arc::clone(&remote), Arc::clone(&presence), Arc::clone(&totals), upkeep_tasks.clone());
            let roll_calls = Arc::new(roll_calls);
            Shared { remote, outbox, presence, roll_calls, set_checks: Default::default(), waiting: Default::default() }
        };
        let engine = Arc::new_cyclic(|engine: &Weak<Self>| {
            let remote = connect(Host { listener: engine.clone(), totals: Arc::clone(&totals) });
            Self {
                id: Token::new(),
                memory: Memory::new(limits, settings.on_removal),
                log,
                trust: settings.trust,
                on_outage: settings.on_outage,
                confirm: settings.confirm,
                inherits: settings.inherits,
                release: settings.release,
                tasks: tasks.clone(),
                writes: TaskTracker::new(),
                announced: Announced::default(),
                locks: Locks::new(remote.clone(), &tasks),
                background_slots: Arc::new(Semaphore::new(settings.max_background_loads.min(Semaphore::MAX_PERMITS))),
                watchdog: Arc::new(Watchdog::new(matches!(driver, Driver::Thread(_)) && !permits.is_capped())),
                permits,
                upkeep: Singleton::default(),
                upkeep_tasks: upkeep_tasks.clone(),
                agent: Agent::new(settings.introduction, &names, &catalogs, engine.clone(), remote.clone(), &tasks),
                names,
                catalogs,
                shared: remote.map(|remote| share(remote, engine)),
                totals: Arc::clone(&totals),
                watchers: OnceLock::new(),
            }
        });
        if let Some(shared) = &engine.shared {
            shared.remote.start();
            shared.presence.start();
        }
        engine.agent.start();
        observe::watch_cache(Arc::<Self>::downgrade(&engine), totals);
        engine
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
                let Shared { outbox, presence, remote, .. } = shared;
                let farewell =
                    async { tokio::join!(outbox.send_all(), presence.leave(), engine.agent.leave(&**remote)) };
                _ = tokio::time::timeout(SHUTDOWN_STEP, farewell).await;
                _ = tokio::time::timeout(SHUTDOWN_STEP, shared.remote.shutdown()).await;
            }
        });
        if let Some(steps) = steps {
            _ = steps.await;
        }
    }
}
