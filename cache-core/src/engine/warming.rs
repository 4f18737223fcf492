//! Calls that are made to fill the cache. They take only a young value, wait for their load
//! however long it takes, and share it with the fleet.

use std::sync::Arc;

use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until};

use super::assurance::Assurance;
use super::context;
use super::pod::Engine;
use super::request::Request;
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
    /// `None` if the calls outlast the wait for another pod's load and a load of their own.
    pub async fn run<F: Future>(self: &Arc<Self>, calls: impl FnOnce() -> F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = context::in_warming(self, async { calls().await }) => Some(output),
            () = async { sleep_until(*self.give_up_at.wait().await).await } => None,
        }
    }

    /// Whether there was a cached call, and each left a fresh value.
    pub fn has_filled(&self) -> bool {
        self.all(|warmed| warmed.entry.window(Tick::now()) <= Window::Due)
    }

    /// When the calls should be made again, or `None` for now.
    pub fn due_at(&self) -> Option<Tick> {
        let now = Tick::now();
        let is_warm = |Warmed { engine, entry }: &Warmed| {
            is_young(entry, now)
                && engine.memory.holds(entry)
                && Assurance::Ordinary.accepts(engine, entry.verified(), now)
        };
        if !self.all(is_warm) {
            return None;
        }
        self.results.lock().iter().flatten().map(|warmed| young_until(&warmed.entry)).min()
    }

    pub(super) fn note_call(&self, policy: &Policy) {
        _ = self.give_up_at.set(Instant::now() + duration(2 * policy.load_limit + policy.lease));
    }

    pub(super) fn note_result(&self, request: &Request) {
        let entry = request.in_memory().filter(|_| request.is_cacheable());
        self.results.lock().push(entry.map(|entry| Warmed { engine: Arc::clone(&request.engine), entry }));
    }

    fn all(&self, holds: impl Fn(&Warmed) -> bool) -> bool {
        let results = self.results.lock();
        !results.is_empty() && results.iter().all(|warmed| warmed.as_ref().is_some_and(&holds))
    }
}

pub(super) fn policy(policy: Policy) -> Policy {
    Policy { sync: true, timeout: None, soft_timeout: None, ..policy }
}

pub(super) fn is_young(entry: &Entry, now: Tick) -> bool {
    now < young_until(entry) && entry.window(now) == Window::Fresh
}

/// The last fifth of the lifetime is for the load.
fn young_until(entry: &Entry) -> Tick {
    let windows = entry.deadlines();
    windows.refresh.min(windows.born + (windows.fresh - windows.born) * 4 / 5)
}
