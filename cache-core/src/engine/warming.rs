//! Calls that are made to fill the cache. They take only a young value, wait for their load
//! however long it takes, and share it with the fleet.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::SetOnce;
use tokio::time::{Instant, sleep_until};

use super::hit::Scrutiny;
use super::{Engine, Job, Value};
use crate::Policy;
use crate::clock::{Tick, duration};
use crate::l1::Entry;
use crate::window::Window;

#[derive(Default)]
pub(crate) struct Warming {
    give_up_at: SetOnce<Instant>,
    /// What each call left in memory.
    left: Mutex<Vec<Option<Held>>>,
}

struct Held {
    engine: Arc<Engine>,
    entry: Arc<Entry>,
}

impl Warming {
    /// `None` if the calls outlast the wait for another pod's load and a load of their own.
    pub async fn run<F: Future>(self: &Arc<Self>, calls: impl FnOnce() -> F) -> Option<F::Output> {
        tokio::select! {
            biased;
            output = self.around(async { calls().await }) => Some(output),
            () = async { sleep_until(*self.give_up_at.wait().await).await } => None,
        }
    }

    pub(super) fn policy(policy: Policy) -> Policy {
        Policy { sync: true, timeout: None, soft_timeout: None, ..policy }
    }

    /// Whether there was a cached call, and each left a fresh value.
    pub fn has_filled(&self) -> bool {
        self.all(|held| held.entry.window(Tick::now()) <= Window::Due)
    }

    /// When the calls should be made again, or `None` for now.
    pub fn due_at(&self) -> Option<Tick> {
        let now = Tick::now();
        let is_warm = |Held { engine, entry }: &Held| {
            entry.is_young(now) && engine.l1.holds(entry) && engine.believes(entry.vouch, now, Scrutiny::Usual)
        };
        self.all(is_warm).then(|| self.left.lock().iter().flatten().map(|held| held.entry.young_until()).min())?
    }

    fn all(&self, holds: impl Fn(&Held) -> bool) -> bool {
        let left = self.left.lock();
        !left.is_empty() && left.iter().all(|held| held.as_ref().is_some_and(&holds))
    }
}

impl Entry {
    /// The last fifth of the lifetime is for the load.
    fn young_until(&self) -> Tick {
        let windows = self.deadlines;
        windows.refresh.min(windows.born + (windows.fresh - windows.born) * 4 / 5)
    }

    fn is_young(&self, now: Tick) -> bool {
        now < self.young_until() && self.window(now) == Window::Fresh
    }
}

impl<V: Value, E> Job<V, E> {
    pub(super) fn is_young_enough(&self, entry: &Entry, now: Tick) -> bool {
        self.warming.is_none() || entry.is_young(now)
    }

    pub(super) fn oldest_to_serve(&self, can_refresh: bool) -> Window {
        match self.warming {
            Some(_) => Window::Fresh,
            None if can_refresh => Window::Stale,
            None => Window::Due,
        }
    }

    /// The guard notes what the call leaves in memory.
    pub(super) fn attend_warming(&self) -> Option<impl Sized> {
        let warming = self.warming.as_ref()?;
        _ = warming.give_up_at.set(Instant::now() + duration(2 * self.policy.load_limit + self.policy.lease));
        Some(scopeguard::guard((), |()| {
            let entry = self.engine.l1.get::<V>(&self.key).filter(|_| self.bypass.is_none());
            warming.left.lock().push(entry.map(|entry| Held { engine: Arc::clone(&self.engine), entry }));
        }))
    }
}
