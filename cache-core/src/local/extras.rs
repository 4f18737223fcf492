//! The part of an entry that most entries never need, and so do not pay for.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use super::check_state::CheckState;
use super::idle::IdleTimer;
use crate::time::{AtomicTick, Deadlines, Policy, Share, Tick, backoff};

pub(super) struct Extras {
    pub idle: Option<IdleTimer>,
    pub verify: Share,
    pub is_shadow: bool,
    pub check: CheckState,
    /// Deadlines that are too far apart for the entry's own fields.
    pub far_deadlines: Option<Deadlines>,
    /// The time of the first mark.
    pub marked_at: AtomicTick,
    pub retries: Retries,
}

impl Extras {
    #[cold]
    pub fn new(policy: &Policy, far_deadlines: Option<Deadlines>, marked_at: Tick) -> Box<Self> {
        Box::new(Self {
            idle: (policy.idle > 0).then(|| IdleTimer::start(policy.idle, Tick::now())),
            verify: policy.verify,
            is_shadow: policy.shadow,
            far_deadlines,
            marked_at: AtomicTick::new(marked_at),
            ..Self::default()
        })
    }

    /// Whether they leave a hit with nothing to do but count.
    #[inline(never)]
    pub fn are_plain(&self, now: Tick) -> bool {
        self.verify == Share::NONE && !self.is_shadow && self.idle.as_ref().is_none_or(|idle| now < idle.noted_until())
    }
}

impl Default for Extras {
    fn default() -> Self {
        Self {
            idle: None,
            verify: Share::NONE,
            is_shadow: false,
            check: CheckState::default(),
            far_deadlines: None,
            marked_at: AtomicTick::new(Tick::NEVER),
            retries: Retries {
                refresh_at: AtomicTick::new(Tick::LONG_AGO),
                failures: AtomicU8::new(0),
                excused_until: AtomicTick::new(Tick::LONG_AGO),
                excuses: AtomicU8::new(0),
            },
        }
    }
}

/// When the next load may try to replace the entry, after earlier ones have not.
pub(crate) struct Retries {
    /// No background load starts before this.
    refresh_at: AtomicTick,
    /// How many loads in a row have failed.
    failures: AtomicU8,
    /// Until then the entry is served although the pod cannot confirm it.
    excused_until: AtomicTick,
    excuses: AtomicU8,
}

impl Retries {
    pub(super) fn may_refresh(&self, now: Tick) -> bool {
        now >= self.refresh_at.get()
    }

    pub fn pause_refreshes_until(&self, refresh_at: Tick) {
        self.refresh_at.set(refresh_at);
    }

    /// Notes that a load which was meant to replace the entry did not.
    pub fn back_off(&self) {
        let failures = self.failures.load(Relaxed).saturating_add(1);
        self.failures.store(failures, Relaxed);
        self.pause_refreshes_until(Tick::now() + backoff(failures.into()));
    }

    pub fn is_excused(&self, now: Tick) -> bool {
        now < self.excused_until.get()
    }

    /// How often the entry has been excused.
    pub fn excuses(&self) -> u8 {
        self.excuses.load(Relaxed)
    }

    pub fn excuse_until(&self, until: Tick, excuses: u8) {
        self.excuses.store(excuses, Relaxed);
        self.excused_until.set(until);
    }
}
