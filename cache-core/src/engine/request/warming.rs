//! Calls that are made to fill the cache. They take only a young value, wait for their load
//! however long it takes, and share it with the fleet.

use std::sync::Arc;

use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until};

use crate::engine::pod::state::Engine;
use crate::engine::serve::demand::{AgeLimit, Assurance, Demand};
use crate::engine::serve::verdict::young_until;
use crate::local::Entry;
use crate::runtime::Mutex;
use crate::time::{Policy, Tick, Window, duration};

#[derive(Default)]
pub(crate) struct Warming {
    give_up_at: SetOnce<Instant>,
    /// What each call left in memory.
    results: Mutex<Vec<Option<Warmed>>>,
}

struct Warmed {
    engine: Arc<Engine>,
    entry: Arc<Entry>,
}

impl Warming {
    /// Completes when the calls have outlasted the wait for another pod's load and a load of their own.
    pub async fn until_overdue(&self) {
        sleep_until(*self.give_up_at.wait().await).await;
    }

    /// Whether there was a cached call, and each left a fresh value.
    pub fn has_filled(&self) -> bool {
        self.all(|warmed| warmed.entry.window(Tick::now()) <= Window::Due)
    }

    /// When the calls should be made again, or `None` for now.
    pub fn due_at(&self) -> Option<Tick> {
        let now = Tick::now();
        let age = AgeLimit { wants_young: true, ..AgeLimit::up_to(Window::Fresh) };
        let demand = Demand { age, assurance: Assurance::Ordinary, is_inside_load: false, asked_at: now };
        let is_warm = |Warmed { engine, entry }: &Warmed| {
            engine.memory.holds(entry) && engine.judge().verdict(entry, demand, now).is_within_demand()
        };
        if !self.all(is_warm) {
            return None;
        }
        self.results.lock().iter().flatten().map(|warmed| young_until(&warmed.entry)).min()
    }

    pub(crate) fn note_call(&self, policy: &Policy) {
        _ = self.give_up_at.set(Instant::now() + duration(2 * policy.load_limit + policy.lease));
    }

    /// `entry` is what a call has left in memory.
    pub fn note_result(&self, engine: &Arc<Engine>, entry: Option<Arc<Entry>>) {
        self.results.lock().push(entry.map(|entry| Warmed { engine: Arc::clone(engine), entry }));
    }

    fn all(&self, holds: impl Fn(&Warmed) -> bool) -> bool {
        let results = self.results.lock();
        !results.is_empty() && results.iter().all(|warmed| warmed.as_ref().is_some_and(&holds))
    }
}

pub(crate) fn policy(policy: Policy) -> Policy {
    Policy { sync: true, timeout: None, soft_timeout: None, ..policy }
}
