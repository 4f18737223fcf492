//! A cache's counters that belong to no name.
#![cfg_attr(
    not(any(feature = "metrics", feature = "metrics-024")),
    allow(dead_code, reason = "nothing reads them without the feature")
)]

use super::slow_pods::SlowPods;
use super::statements::Statements;
use super::stats::Counter;

/// The labels of [`Totals::invalidations`].
pub(crate) const INVALIDATION_KINDS: [&str; 4] = ["key", "tag", "name", "namespace"];

/// The labels of [`Totals::store_errors`].
pub(crate) const STORE_ERROR_KINDS: [&str; 3] = ["not_sent", "no_reply", "refused"];

#[derive(Default)]
pub(crate) struct Totals {
    /// The invalidations and marks that this pod has asked for.
    pub invalidations: [Counter; INVALIDATION_KINDS.len()],
    /// The calls to the store that got no answer.
    pub store_errors: [Counter; STORE_ERROR_KINDS.len()],
    pub slow_pods: SlowPods,
    pub statements: Statements,
}

impl Totals {
    pub(super) fn add(&self, other: &Self) {
        let invalidations = self.invalidations.iter().zip(&other.invalidations);
        for (own, other) in invalidations.chain(self.store_errors.iter().zip(&other.store_errors)) {
            own.add(other.get());
        }
        for pod in other.slow_pods.all() {
            self.slow_pods.add(pod.id, &pod.name, pod.writes);
        }
    }
}
