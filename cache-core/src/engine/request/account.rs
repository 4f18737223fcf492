//! Counts each call once, as a hit, a miss or a bypass, and logs how it ended unless it was a plain hit.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::key::Digest;
use crate::local::{Name, Reason};

/// For an integration, one of whose requests may make several calls. They add up here, and it logs the sum.
pub(crate) type SharedAccount = Arc<Mutex<Account>>;

#[derive(Clone, Copy, Default)]
pub(crate) struct Account {
    pub is_counted: bool,
    /// What the caller got. `None` if it has got nothing so far.
    pub outcome: Option<&'static str>,
    /// Why memory did not simply answer.
    pub reason: Option<Reason>,
    /// Why its load's value was not stored.
    pub unstored: Option<Reason>,
    pub digest: Option<Digest>,
}

impl Account {
    /// For a value from memory. After a miss, only its staleness still counts.
    pub fn hit(&mut self, name: &Name, is_stale: bool) {
        let counters = &name.counters;
        if is_stale {
            counters.stale_served.increment();
            self.reason.get_or_insert("stale");
        }
        if !self.was_counted() {
            if is_stale { counters.stale_hits.increment() } else { counters.hits.increment() }
        }
        self.outcome = Some("hit");
    }

    pub fn miss(&mut self, name: &Name, reason: Reason) {
        if !self.was_counted() {
            name.counters.misses.increment();
        }
        self.reason.get_or_insert(reason);
    }

    pub fn bypass(&mut self, name: &Name, reason: Reason) {
        if !self.was_counted() {
            name.counters.bypassed.increment();
        }
        self.outcome = Some("bypassed");
        self.reason = Some(reason);
    }

    /// Call it once, when the call has ended.
    pub fn log(&self, name: &Name) {
        if self.outcome == Some("hit") && self.reason.is_none() {
            return;
        }
        tracing::debug!(
            target: "cache_core::calls",
            name = &*name.text,
            digest = self.digest.as_ref().map(tracing::field::display),
            outcome = self.outcome.unwrap_or("abandoned"),
            reason = self.reason,
            unstored = self.unstored,
            "a cached call was not a plain hit",
        );
    }

    fn was_counted(&mut self) -> bool {
        std::mem::replace(&mut self.is_counted, true)
    }
}

/// Counts and logs a call that ends at once.
pub(crate) fn note_bypass(name: &Name, reason: Reason) {
    let mut account = Account::default();
    account.bypass(name, reason);
    account.log(name);
}

/// The same for a stale value from memory. `digest` is called only if the event is wanted.
pub(crate) fn note_stale_hit(name: &Name, digest: impl FnOnce() -> Option<Digest>) {
    let mut account = Account::default();
    account.hit(name, true);
    if tracing::enabled!(target: "cache_core::calls", tracing::Level::DEBUG) {
        account.digest = digest();
    }
    account.log(name);
}
