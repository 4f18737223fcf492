//! Whether this pod can be sure that it has heard every invalidation.
//!
//! A copy is trusted while the subscription that was up when the store confirmed it keeps answering
//! heartbeats, and the pod is on the roster, so that writers wait for it. Each new subscription starts an epoch, since
//! notices may have been lost before it.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use parking_lot::Mutex;

use super::checks::Checks;
use super::lag::{FeedId, Lag};
use crate::key::Token;
use crate::local::{Entry, VerifiedAt};
use crate::remote::TRUST_WINDOW;
use crate::time::{AtomicTick, Millis, Tick};

/// How long a pod goes on serving what it cannot confirm, unless the user has set a limit.
pub(crate) const LONGEST_DOUBT: Millis = 10_000;

pub(crate) struct Trust {
    epoch: AtomicU32,
    /// Every notice of this epoch that was published before this moment has been handled.
    heard_until: AtomicTick,
    /// Until then writers wait for this pod.
    listed_until: AtomicTick,
    /// The soonest of that, the end of the window after `heard_until`, and when the pod falls behind its database.
    trusted_until: AtomicTick,
    /// Held while that is worked out, since two threads may do so.
    updating: Mutex<()>,
    lag: Lag,
    window: Millis,
    max_disconnected: Millis,
}

impl Trust {
    /// For a cache without a store, which has nothing to hear.
    pub fn complete() -> Self {
        let trust = Self::new(None);
        trust.note_heard(Tick::NEVER);
        trust.note_listed(Tick::NEVER);
        trust
    }

    pub fn new(max_disconnected: Option<Millis>) -> Self {
        let max_disconnected = max_disconnected.unwrap_or(Millis::MAX);
        Self {
            epoch: AtomicU32::new(0),
            heard_until: AtomicTick::new(Tick::LONG_AGO),
            listed_until: AtomicTick::new(Tick::LONG_AGO),
            trusted_until: AtomicTick::new(Tick::LONG_AGO),
            updating: Mutex::default(),
            lag: Lag::default(),
            window: TRUST_WINDOW.min(max_disconnected),
            max_disconnected,
        }
    }

    /// Take it before asking the store or the origin, since the answer may be as old as the question.
    pub fn verified_now(&self) -> VerifiedAt {
        VerifiedAt { epoch: self.epoch.load(SeqCst), at: Tick::now() }
    }

    /// The hit path's form of [`covers`](Self::covers). It may say no where that holds.
    #[inline]
    pub fn plainly_covers(&self, verified: VerifiedAt, now: Tick) -> bool {
        now < self.trusted_until.get() && verified.epoch == self.epoch.load(SeqCst)
    }

    /// Whether the pod has applied every invalidation of the copy whose writer has returned.
    pub fn covers(&self, verified: VerifiedAt, now: Tick) -> bool {
        // Read before the epoch, which a new subscription advances first.
        let until = self.listed_until().min(self.heard_lately_until());
        now < until && verified.epoch == self.epoch.load(SeqCst)
    }

    /// The most that a pod can know while a part of the store does not answer: the copy is behind by one window at most.
    pub fn is_recent(&self, verified: VerifiedAt, now: Tick) -> bool {
        let heard_until = self.heard_until.get();
        verified.epoch == self.epoch.load(SeqCst) && now < heard_until.max(verified.at) + self.window
    }

    /// When the window of the last word from the store ends.
    pub fn heard_lately_until(&self) -> Tick {
        self.heard_until.get() + self.window
    }

    pub fn window(&self) -> Millis {
        self.window
    }

    pub fn listed_until(&self) -> Tick {
        self.listed_until.get()
    }

    pub fn note_listed(&self, until: Tick) {
        self.listed_until.set(until);
        self.update();
    }

    /// Whether `max_disconnected` lets the copy be served while the store cannot be asked.
    pub fn excuses(&self, verified: VerifiedAt, now: Tick) -> bool {
        let heard_until = self.heard_until.get();
        // A copy from before a gap could have been checked since, so it has no excuse.
        verified.epoch == self.epoch.load(SeqCst) && now - heard_until.max(verified.at) < self.max_disconnected
    }

    /// Whether the pod has had no word about the copy for longer than it allows by default.
    pub fn has_been_deaf_too_long(&self, verified: VerifiedAt, now: Tick) -> bool {
        self.max_disconnected == Millis::MAX && now - self.heard_until.get().max(verified.at) >= LONGEST_DOUBT
    }

    /// Whether that, or the like for the pod's lag, may hold for any of its copies.
    pub fn is_in_doubt(&self, now: Tick) -> bool {
        self.has_been_deaf_too_long(VerifiedAt { epoch: 0, at: Tick::LONG_AGO }, now) || now >= self.lag.doubted_from()
    }

    /// Whether notices may have been lost since then.
    pub fn has_gap_since(&self, verified: VerifiedAt) -> bool {
        verified.epoch != self.epoch.load(SeqCst)
    }

    /// The store may now be an older copy, whose roster does not have this pod.
    pub fn note_gap(&self) {
        self.epoch.fetch_add(1, SeqCst);
        self.note_listed(Tick::LONG_AGO);
    }

    pub fn note_heard(&self, until: Tick) {
        self.heard_until.set(until);
        self.update();
    }

    pub fn lag(&self) -> &Lag {
        &self.lag
    }

    /// Whether the pod's lag lets it serve this entry. A followed database reaches only those with tags.
    pub fn lag_allows(&self, entry: &Entry, now: Tick, is_inside_load: bool) -> bool {
        // A load's result counts as new, so while the pod is behind it must not be built from an older copy.
        let asked_at = if is_inside_load { Tick::LONG_AGO } else { entry.verified().at };
        self.lag.allows_copy(asked_at, now) || !entry.dependencies().has_any()
    }

    pub fn add_feed(&self, max_lag: Option<Millis>, checks: Arc<Checks>) -> FeedId {
        let feed = self.lag.add_feed(max_lag, checks);
        self.update();
        feed
    }

    pub fn remove_feed(&self, feed: FeedId) {
        self.lag.remove_feed(feed);
        self.update();
    }

    /// The pod has applied all that was committed before `until`. With a `session`, so has the store.
    pub fn note_applied(&self, feed: FeedId, until: Tick, session: Option<Token>) {
        self.lag.note_applied(feed, until, session);
        self.update();
    }

    fn update(&self) {
        let _updating = self.updating.lock();
        self.trusted_until.set(self.listed_until().min(self.heard_lately_until()).min(self.lag.current_until()));
    }
}
