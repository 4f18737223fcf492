//! The last invalidation of one thing.
//!
//! A pod numbers the invalidations that it applies. Whoever noted the current number before asking
//! the store or the origin can later tell from a fence whether the answer has been overtaken.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::remote::Effect;
use crate::runtime::preemption_point;
use crate::time::{AtomicTick, Tick};

/// The number of an invalidation in this pod.
pub(crate) type Sequence = u64;

pub(crate) struct Fence {
    /// The last invalidation or mark.
    touched: AtomicU64,
    invalidated: AtomicU64,
    marked_at: AtomicTick,
}

impl Default for Fence {
    fn default() -> Self {
        Self { touched: 0.into(), invalidated: 0.into(), marked_at: AtomicTick::new(Tick::NEVER) }
    }
}

impl Fence {
    pub fn raise(&self, number: Sequence, effect: Effect) {
        preemption_point();
        match effect {
            Effect::Remove => _ = self.invalidated.fetch_max(number, SeqCst),
            Effect::MarkStale => self.marked_at.set(Tick::now()),
        }
        preemption_point();
        // Last, because a hit reads only this, and reads the others if it has changed.
        self.touched.fetch_max(number, SeqCst);
    }

    #[inline]
    pub fn is_touched_since(&self, since: Sequence) -> bool {
        preemption_point();
        self.touched.load(SeqCst) > since
    }

    pub fn is_invalidated_since(&self, since: Sequence) -> bool {
        preemption_point();
        self.invalidated.load(SeqCst) > since
    }

    /// When it was marked as stale, or [`Tick::NEVER`].
    pub fn marked_since(&self, since: Sequence) -> Tick {
        if self.is_touched_since(since) { self.marked_at.get() } else { Tick::NEVER }
    }
}
