use std::fmt;
use std::sync::Arc;

use super::served::Served;
use crate::engine::{Account, SharedAccount, Source};
use crate::local::Name;

/// Counts one request exactly once, however many lookups and calls it takes. It comes from
/// [`Entries::tally`](super::Entries::tally).
///
/// The first verdict counts. A [call](super::Entries::counted_in) adds a miss by itself, and never a hit, since
/// the value may not suit the request. When the tally is dropped, it logs one debug event for the request.
#[must_use]
pub struct Tally {
    name: Arc<Name>,
    pub(super) account: SharedAccount,
}

impl Tally {
    pub(super) fn new(name: Arc<Name>) -> Self {
        Self { name, account: SharedAccount::default() }
    }

    /// The request is answered with this value.
    pub fn count_served<V>(&self, served: &Served<V>) {
        self.change(|account| {
            if served.source == Source::Memory {
                account.hit(&self.name, served.is_stale);
            } else {
                account.miss(&self.name, "absent");
                account.outcome = Some(served.source.outcome());
            }
        });
    }

    /// The request asks the origin outside any call, such as to have a stored value confirmed.
    pub fn count_miss(&self, reason: &'static str) {
        self.change(|account| {
            account.miss(&self.name, reason);
            account.outcome = Some("loaded");
        });
    }

    /// The request goes past the cache.
    pub fn count_bypass(&self, reason: &'static str) {
        self.change(|account| account.bypass(&self.name, reason));
    }

    /// The request is answered by its own run of the origin. `unstored` says why that answer was not stored.
    pub fn count_load(&self, unstored: Option<&'static str>) {
        self.change(|account| {
            if !account.is_counted {
                account.miss(&self.name, "unconfirmed");
            }
            account.outcome.get_or_insert("loaded");
            account.unstored = unstored.or(account.unstored);
        });
    }

    /// Why the value that the request loaded was not stored, in the words of the debug event.
    pub fn unstored(&self) -> Option<&'static str> {
        self.account.lock().unstored
    }

    fn change(&self, change: impl FnOnce(&mut Account)) {
        change(&mut self.account.lock());
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        let mut account = *self.account.lock();
        if !account.is_counted {
            account.bypass(&self.name, "abandoned");
        }
        account.log(&self.name);
    }
}

impl fmt::Debug for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tally").field("name", &self.name.text).finish_non_exhaustive()
    }
}
