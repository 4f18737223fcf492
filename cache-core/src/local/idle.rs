//! Tells when nobody has read an entry for a while.
//!
//! Noting every read would make a hot entry's readers contend for it. So a note covers a short span
//! ahead, in which further reads need none.

use crate::time::{AtomicTick, Millis, Tick};

/// A note covers one part of the limit in this many.
const NOTES_PER_LIMIT: Millis = 16;

pub(super) struct IdleTimer {
    limit: Millis,
    noted_until: AtomicTick,
}

impl IdleTimer {
    /// The first read counts as having come at `now`.
    pub fn start(limit: Millis, now: Tick) -> Self {
        Self { limit, noted_until: AtomicTick::new(now + limit / NOTES_PER_LIMIT) }
    }

    pub fn has_run_out(&self, now: Tick) -> bool {
        now >= self.noted_until.get() + self.limit
    }

    /// A read before this needs no note.
    pub fn noted_until(&self) -> Tick {
        self.noted_until.get()
    }

    pub fn note_read(&self, now: Tick) {
        if !self.has_run_out(now) {
            self.noted_until.set(now + self.limit / NOTES_PER_LIMIT);
        }
    }
}
