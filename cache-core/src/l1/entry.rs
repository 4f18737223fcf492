use std::any::{Any, TypeId};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use super::Key;
use crate::clock::{AtomicTick, Tick};
use crate::digest::Fingerprint;
use crate::fence::Witness;
use crate::trust::Vouch;
use crate::window::{Deadlines, Window, backoff};

/// A value in memory, with all that decides whether it may be served.
pub(crate) struct Entry<V: ?Sized = dyn Any + Send + Sync> {
    pub key: Key,
    pub digest: Fingerprint,
    pub witness: Witness,
    pub vouch: Vouch,
    pub deadlines: Deadlines,
    /// The size of key and value, as far as it is known.
    pub bytes: u32,
    pub state: State,
    pub value: V,
}

/// What changes during an entry's life. A hit writes none of it but `reported_epoch`, and that
/// once per epoch.
pub(crate) struct State {
    /// When the key was marked as stale.
    pub marked_at: AtomicTick,
    /// No background load starts before this.
    pub retry_at: AtomicTick,
    failures: AtomicU32,
    /// The epoch in which the eviction policy last heard of a hit.
    pub(super) reported_epoch: AtomicU32,
}

impl Default for State {
    fn default() -> Self {
        Self {
            marked_at: AtomicTick::new(Tick::NEVER),
            retry_at: AtomicTick::new(Tick::LONG_AGO),
            failures: AtomicU32::new(0),
            reported_epoch: AtomicU32::new(u32::MAX),
        }
    }
}

impl Entry {
    pub fn value_type(&self) -> TypeId {
        self.value.type_id()
    }

    /// The hit path's form of `window(now) == Window::Fresh`. It may say no where that holds.
    #[inline]
    pub fn is_plainly_fresh(&self, now: Tick) -> bool {
        now < self.deadlines.refresh && self.state.marked_at.get() == Tick::NEVER && self.witness.is_untouched()
    }

    /// The deadlines after marks, or `None` once a tag or the name has been invalidated.
    pub fn live_deadlines(&self) -> Option<Deadlines> {
        let mark = self.witness.marked_at().min(self.state.marked_at.get());
        (!self.witness.is_invalidated()).then(|| self.deadlines.marked_stale(mark))
    }

    pub fn window(&self, now: Tick) -> Window {
        self.live_deadlines().map_or(Window::Expired, |deadlines| deadlines.at(now))
    }

    /// Whether it may be served in place of an error.
    pub fn stands_in(&self, now: Tick) -> bool {
        self.window(now) <= Window::IfError
    }

    pub fn count_as_served(&self, window: Window) {
        let counters = &self.witness.name.counters;
        if window < Window::Stale { counters.hits.increment() } else { counters.stale_served.increment() }
    }

    /// Notes that a load meant to replace this entry did not.
    pub fn back_off(&self) {
        let failures = self.state.failures.fetch_add(1, Relaxed).saturating_add(1);
        self.state.retry_at.set(Tick::now() + backoff(failures));
    }
}
