//! The last invalidation of one thing.
//!
//! A pod numbers the invalidations that it applies. Whoever noted the current number before asking
//! the store or the origin can later tell from a fence whether the answer has been overtaken.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::remote::Effect;
use crate::runtime::{Mutex, preemption_point};
use crate::time::{MarkHistory, Tick};

/// The number of an invalidation in this pod.
pub(crate) type Sequence = u64;

#[derive(Default)]
pub(crate) struct Fence {
    /// The last invalidation or mark.
    touched: AtomicU64,
    invalidated: AtomicU64,
    /// Boxed, since few things are ever marked.
    marks: Mutex<Option<Box<MarkHistory>>>,
}

impl Fence {
    /// Marks must come in the order of their numbers.
    pub fn raise(&self, number: Sequence, effect: Effect, at: Tick) {
        preemption_point();
        match effect {
            Effect::Remove => _ = self.invalidated.fetch_max(number, SeqCst),
            Effect::MarkStale => self.marks.lock().get_or_insert_default().add(number, at),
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

    /// The time of the first mark after `since`, or [`Tick::NEVER`].
    pub fn marked_since(&self, since: Sequence) -> Tick {
        if !self.is_touched_since(since) {
            return Tick::NEVER;
        }
        self.marks.lock().as_ref().and_then(|marks| marks.first_after(since)).unwrap_or(Tick::NEVER)
    }
}
