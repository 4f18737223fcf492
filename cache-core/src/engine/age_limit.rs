//! The oldest value that a call takes without waiting for a load.

use std::sync::Arc;

use super::scope::LoadScope;
use crate::local::Entry;
use crate::time::{Tick, Window};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct AgeLimit {
    pub oldest: Window,
    /// Whether it takes a value that is stale because of a mark.
    pub takes_marked: bool,
}

impl AgeLimit {
    /// A load must not build a marked value into its own, which would then count as fresh.
    pub fn new(oldest: Window, outer: Option<&Arc<LoadScope>>) -> Self {
        match outer.and_then(|outer| outer.nearest_cached()) {
            None => Self { oldest, takes_marked: oldest >= Window::Stale },
            // A key's mark leaves no trace in the store on a value that is stale already.
            Some(load) if load.inherits() => Self { oldest: oldest.min(Window::Due), takes_marked: false },
            Some(_) => Self { oldest, takes_marked: false },
        }
    }

    pub fn allows(self, window: Window, is_marked: bool) -> bool {
        window <= self.oldest && (window < Window::Stale || self.takes_marked || !is_marked)
    }

    pub fn allows_entry(self, entry: &Entry, now: Tick) -> bool {
        self.allows(entry.window(now), entry.is_marked())
    }
}
