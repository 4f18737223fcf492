//! Whether this pod can be sure that it has heard every invalidation.
//!
//! A copy is trusted while the subscription that was up when the store confirmed it keeps answering
//! heartbeats. Each new subscription starts an epoch, since notices may have been lost before it.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::local::VerifiedAt;
use crate::time::{AtomicTick, Millis, Tick};

/// How long word from Redis is good for. Under the 3 s within which pods follow an invalidation.
const TRUST_WINDOW: Millis = 2_500;

pub(crate) struct Trust {
    epoch: AtomicU64,
    /// Every notice of this epoch that was published before this moment has been handled.
    heard_until: AtomicTick,
    /// That moment plus the window.
    trusted_until: AtomicTick,
    window: Millis,
    max_disconnected: Millis,
}

impl Trust {
    /// For a cache without a store, which has nothing to hear.
    pub fn complete() -> Self {
        let trust = Self::new(None);
        trust.note_heard(Tick::NEVER);
        trust
    }

    pub fn new(max_disconnected: Option<Millis>) -> Self {
        let max_disconnected = max_disconnected.unwrap_or(Millis::MAX);
        Self {
            epoch: AtomicU64::new(0),
            heard_until: AtomicTick::new(Tick::LONG_AGO),
            trusted_until: AtomicTick::new(Tick::LONG_AGO),
            window: TRUST_WINDOW.min(max_disconnected),
            max_disconnected,
        }
    }

    /// Take it before asking Redis or the origin, since the answer may be as old as the question.
    pub fn verified_now(&self) -> VerifiedAt {
        VerifiedAt { epoch: self.epoch.load(SeqCst), at: Tick::now() }
    }

    /// The hit path's form of [`covers`](Self::covers). It may say no where that holds.
    #[inline]
    pub fn plainly_covers(&self, verified: VerifiedAt, now: Tick) -> bool {
        now < self.trusted_until.get() && verified.epoch == self.epoch.load(SeqCst)
    }

    pub fn covers(&self, verified: VerifiedAt, now: Tick) -> bool {
        // Read before the epoch, which a new subscription advances first.
        let heard_until = self.heard_until.get();
        verified.epoch == self.epoch.load(SeqCst) && now < heard_until.max(verified.at) + self.window
    }

    /// Whether `max_disconnected` lets the copy be served while Redis cannot be asked.
    pub fn excuses(&self, verified: VerifiedAt, now: Tick) -> bool {
        let heard_until = self.heard_until.get();
        // A copy from before a gap could have been checked since, so it has no excuse.
        verified.epoch == self.epoch.load(SeqCst) && now - heard_until.max(verified.at) < self.max_disconnected
    }

    /// Whether notices may have been lost since then.
    pub fn has_gap_since(&self, verified: VerifiedAt) -> bool {
        verified.epoch != self.epoch.load(SeqCst)
    }

    pub fn note_gap(&self) {
        self.epoch.fetch_add(1, SeqCst);
    }

    pub fn note_heard(&self, until: Tick) {
        self.heard_until.set(until);
        self.trusted_until.set(until + self.window);
    }
}
