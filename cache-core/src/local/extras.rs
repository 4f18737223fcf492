//! The part of an entry that most entries never need, and so do not pay for.

use std::sync::atomic::AtomicU8;

use super::idle::IdleTimer;
use crate::time::{AtomicTick, Policy, Share, Tick};

pub(super) struct Extras {
    pub idle: Option<IdleTimer>,
    pub verify: Share,
    pub is_shadow: bool,
    /// The first mark, once that has been noticed.
    pub marked_at: AtomicTick,
    /// No background load starts before this.
    pub retry_at: AtomicTick,
    /// Loads in a row that were meant to replace the entry, and did not.
    pub failures: AtomicU8,
    /// Until then it is served although the pod cannot confirm it, since a load has not replaced it.
    pub excused_until: AtomicTick,
    pub excuses: AtomicU8,
}

impl Extras {
    /// `None` if the policy has none of the options that need them.
    pub fn of(policy: &Policy) -> Option<Self> {
        let idle = (policy.idle > 0).then(|| IdleTimer::start(policy.idle, Tick::now()));
        let has_any = idle.is_some() || policy.verify != Share::NONE || policy.shadow;
        has_any.then(|| Self { idle, verify: policy.verify, is_shadow: policy.shadow, ..Self::default() })
    }

    /// Whether they leave a hit with nothing to do but count.
    #[inline(never)]
    pub fn are_plain(&self, now: Tick) -> bool {
        self.verify == Share::NONE
            && !self.is_shadow
            && self.marked_at.get() == Tick::NEVER
            && self.idle.as_ref().is_none_or(|idle| now < idle.noted_until())
    }
}

impl Default for Extras {
    fn default() -> Self {
        Self {
            idle: None,
            verify: Share::NONE,
            is_shadow: false,
            marked_at: AtomicTick::new(Tick::NEVER),
            retry_at: AtomicTick::new(Tick::LONG_AGO),
            failures: AtomicU8::new(0),
            excused_until: AtomicTick::new(Tick::LONG_AGO),
            excuses: AtomicU8::new(0),
        }
    }
}
