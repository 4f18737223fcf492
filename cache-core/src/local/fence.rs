//! The last invalidation of one thing.
//!
//! A pod numbers the invalidations that it applies. Whoever noted the current number before asking
//! the store or the origin can later tell from a fence whether the answer has been overtaken.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use once_cell::race::OnceBox;

use crate::remote::Effect;
use crate::runtime::{Mutex, preemption_point};
use crate::time::{MarkHistory, Tick};

/// The number of an invalidation in this pod.
pub(crate) type Sequence = u64;

#[derive(Default)]
pub(crate) struct Fence {
    /// The last invalidation or mark.
    touched: AtomicU64,
    /// Made when it is first raised, which most fences never are.
    raises: OnceBox<Raises>,
}

#[derive(Default)]
struct Raises {
    invalidated: AtomicU64,
    marks: Mutex<MarkHistory>,
}

impl Fence {
    /// Marks must come in the order of their numbers.
    pub fn raise(&self, number: Sequence, effect: Effect, at: Tick) {
        preemption_point();
        let raises = self.raises.get_or_init(Box::default);
        match effect {
            Effect::Remove => _ = raises.invalidated.fetch_max(number, SeqCst),
            Effect::MarkStale => raises.marks.lock().add(number, at),
        }
        preemption_point();
        // Last, because a hit reads only this, and reads the others if it has changed.
        self.touched.fetch_max(number, SeqCst);
    }

    /// Makes it as if it had never been raised. Nothing may be watching it.
    pub(super) fn reset(&self) {
        if let Some(raises) = self.raises.get() {
            self.touched.store(0, SeqCst);
            raises.invalidated.store(0, SeqCst);
            *raises.marks.lock() = MarkHistory::default();
        }
    }

    #[inline]
    pub fn is_touched_since(&self, since: Sequence) -> bool {
        preemption_point();
        self.touched.load(SeqCst) > since
    }

    pub fn is_invalidated_since(&self, since: Sequence) -> bool {
        preemption_point();
        self.raises.get().is_some_and(|raises| raises.invalidated.load(SeqCst) > since)
    }

    /// The time of the first mark after `since`, or [`Tick::NEVER`].
    pub fn marked_since(&self, since: Sequence) -> Tick {
        if !self.is_touched_since(since) {
            return Tick::NEVER;
        }
        self.raises.get().and_then(|raises| raises.marks.lock().first_after(since)).unwrap_or(Tick::NEVER)
    }
}
