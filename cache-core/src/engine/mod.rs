//! The one read path, and the state of a pod.
//!
//! A call tries [`hit`]. Failing that it becomes a [`job`], which in [`call`] joins or leads a
//! [`flight`]. A leader takes its [`turn`] at Redis and the [`permits`], and then runs the
//! [`load`], on its own task or [`detached`].

mod call;
mod context;
mod convoy;
mod detached;
mod flight;
mod flights;
mod hit;
mod invalidate;
mod job;
mod layers;
mod load;
mod pending;
mod permits;
mod replace;
mod turn;
mod vigil;
mod warming;

use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Semaphore;

pub use self::call::Loader;
pub(crate) use self::convoy::{Convoy, Member};
use self::flights::Flights;
pub use self::hit::{Miss, Served, Source};
pub use self::job::{Answer, Hooks, Job, Value};
pub use self::layers::{Look, Terms};
use self::pending::Pending;
pub(crate) use self::permits::Permits;
pub(crate) use self::vigil::POLL_INTERVAL;
pub(crate) use self::warming::Warming;
use crate::OnOutage;
use crate::clock::Tick;
use crate::digest::{Digest, Token};
use crate::fence::Fences;
use crate::l1::L1;
use crate::l2::{Inbox, L2};
use crate::lock::Locks;
use crate::names::Names;
use crate::notice::Notice;
use crate::tasks::{Singleton, Tasks};
use crate::telemetry;
use crate::trust::Trust;

const SWEEP_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) struct Engine {
    id: Token,
    pub l1: L1,
    pub l2: Option<Arc<dyn L2>>,
    pub on_outage: OnOutage,
    pub names: Names,
    pub locks: Locks,
    pub tasks: Arc<Tasks>,
    trust: Trust,
    fences: Fences,
    flights: Flights,
    permits: Permits,
    background: Arc<Semaphore>,
    pending: Pending,
    janitor: Singleton,
}

pub(crate) struct Parts {
    pub l1: L1,
    pub trust: Trust,
    pub permits: Permits,
    pub max_background_loads: usize,
    pub on_outage: OnOutage,
}

impl Engine {
    pub fn new(parts: Parts, l2: impl FnOnce(Weak<dyn Inbox>) -> Option<Arc<dyn L2>>) -> Arc<Self> {
        let engine = Arc::new_cyclic(|engine: &Weak<Self>| Self {
            id: Token::new(),
            l1: parts.l1,
            l2: l2(engine.clone()),
            on_outage: parts.on_outage,
            names: Names::default(),
            locks: Locks::default(),
            tasks: Arc::default(),
            trust: parts.trust,
            fences: Fences::default(),
            flights: Flights::default(),
            permits: parts.permits,
            background: Arc::new(Semaphore::new(parts.max_background_loads.min(Semaphore::MAX_PERMITS))),
            pending: Pending::default(),
            janitor: Singleton::default(),
        });
        engine.l2.iter().for_each(|l2| l2.start());
        telemetry::watch_engine(&engine);
        engine
    }

    fn start_janitor(self: &Arc<Self>) {
        self.janitor.ensure(&self.tasks, || {
            let engine = Arc::downgrade(self);
            async move {
                loop {
                    tokio::time::sleep(SWEEP_INTERVAL).await;
                    let Some(engine) = engine.upgrade() else { return };
                    engine.l1.sweep().await;
                }
            }
        });
    }

    pub async fn shutdown(&self) {
        self.tasks.shutdown().await;
        if let Some(l2) = &self.l2 {
            self.send_all_pending(&**l2).await;
            l2.shutdown().await;
        }
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

impl Inbox for Engine {
    fn notice(&self, notice: &Notice) {
        self.fence(notice, None);
    }

    fn wake(&self, key: &Digest) {
        self.flights.wake(key);
        self.locks.wake(key);
    }

    fn gap(&self) {
        self.trust.note_gap();
    }

    fn heard(&self, until: Tick) {
        self.trust.note_heard(until);
    }
}
