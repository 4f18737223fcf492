//! The pod's recent invalidations.
//!
//! A fence only hears what comes after it is made. A load may name a tag at its very end, and must
//! then find out here whether the tag was invalidated while it ran.

use std::collections::VecDeque;

use super::fence::Sequence;
use crate::key::Fingerprint;
use crate::remote::Effect;
use crate::time::Tick;

/// A load with late tags is not stored if more than this many invalidations come while it runs.
const CAPACITY: usize = 65_536;

#[derive(Default)]
pub(super) struct Log {
    events: VecDeque<Event>,
    /// The number of the newest event. The others count down from it.
    last: Sequence,
}

#[derive(Clone, Copy)]
pub(super) struct Event {
    pub subject: Fingerprint,
    pub effect: Effect,
    pub at: Tick,
}

impl Log {
    /// Returns the event's number.
    pub fn add(&mut self, event: Event) -> Sequence {
        if self.events.len() == CAPACITY {
            self.events.pop_front();
        }
        self.events.push_back(event);
        self.last += 1;
        self.last
    }

    /// The events after this number, oldest first. `None` if some are no longer here.
    pub fn since(&self, since: Sequence) -> Option<impl Iterator<Item = (Sequence, &Event)>> {
        let count = usize::try_from(self.last - since).ok()?;
        let first = self.events.len().checked_sub(count)?;
        Some((since + 1..).zip(self.events.range(first..)))
    }
}
