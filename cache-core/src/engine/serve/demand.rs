//! What a call asks of an entry.

use crate::time::{Tick, Window};

#[derive(Clone, Copy)]
pub(crate) struct Demand {
    pub age: AgeLimit,
    pub assurance: Assurance,
    /// A load's result counts as new, so a pod that is behind its database must not build it from an older copy.
    pub is_inside_load: bool,
    /// When the call asked. The entry must have been confirmed at that moment.
    pub asked_at: Tick,
}

/// The oldest value that a call takes without waiting for a load.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct AgeLimit {
    pub oldest: Window,
    /// Whether it takes a value that is stale because of a mark.
    pub takes_marked: bool,
    /// Whether the value must have a fifth of its lifetime left, as it must for a call that warms the cache.
    pub wants_young: bool,
}

impl AgeLimit {
    pub fn up_to(oldest: Window) -> Self {
        Self { oldest, takes_marked: oldest >= Window::Stale, wants_young: false }
    }

    pub fn allows(self, window: Window, is_marked: bool) -> bool {
        window <= self.oldest && (window < Window::Stale || self.takes_marked || !is_marked)
    }
}

/// How sure a call must be that its pod has heard of every invalidation. Each variant asks more than the one before.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Assurance {
    /// The call has found the entry confirmed earlier.
    Given,
    /// The store has not answered this call, so `max_disconnected` applies.
    InOutage,
    /// The subscription is enough. If a part of the store cannot be reached, so is a recent read. If no part of the store can be reached, `max_disconnected` applies.
    Ordinary,
    /// The call is inside a load whose value may be written to the store, so an unconfirmed copy
    /// must not be used, even in an outage.
    Strict,
    /// The call is inside such a load, and notices from before that load's lease may still be on their way. So nothing
    /// in memory may be used.
    AskStore,
}
