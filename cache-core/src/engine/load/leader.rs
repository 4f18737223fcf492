//! The caller that gives a flight its result, which then goes to the store, to memory, and to the other callers.

use std::any::Any;
use std::sync::Arc;

use super::answer::{Answer, Source};
use super::commit::{commit, end_unstored, keep_in_memory, release_without_value};
use super::prepare::{Decision, Prepared, prepare};
use crate::engine::flight::machine::When;
use crate::engine::flight::messages::LoadEnd;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::{Attempt, Basis};
use crate::engine::flight::shared::Flight;
use crate::engine::pod::watchdog::note_failure;
use crate::engine::request::description::Request;
use crate::engine::serve::doubt;
use crate::engine::tags::context::Context;
use crate::engine::tags::inputs::{Inputs, Late};
use crate::local::{Checked, Entry, Head, NewEntry};
use crate::remote::Effect;
use crate::time::{Lifetime, Tick};
use crate::value::{AnyValue, Failure};

/// Dropping it unused hands the key to a waiting caller.
pub(crate) struct Leader {
    pub request: Arc<Request>,
    pub flight: Arc<Flight>,
    context: Context,
}

impl Leader {
    pub fn new(request: &Arc<Request>, flight: &Arc<Flight>, context: Context) -> Self {
        request.engine.watchdog.watch(flight);
        Self { request: Arc::clone(request), flight: Arc::clone(flight), context }
    }

    /// Runs a piece of the load.
    #[inline]
    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        self.context.enter(run)
    }

    /// For a value that needs no load.
    pub async fn put(self, value: AnyValue) {
        let prepared = self.enter(|| self.prepare(&*value));
        let entry = self.store(value, prepared);
        self.answer_with(entry).await;
    }

    /// Runs the user's code.
    pub fn prepare(&self, value: &dyn Any) -> Prepared {
        let is_leased = self.request.engine.shared.is_some() && self.flight.lease().is_some();
        prepare(&self.request, value, self.inputs(), is_leased)
    }

    /// Sends the value on its way, and returns its entry for [`answer_with`](Self::answer_with).
    pub fn store(&self, value: AnyValue, Prepared { decision, late }: Prepared) -> Arc<Entry> {
        let Self { request, flight, .. } = self;
        let engine = &request.engine;
        let (lifetime, weight) = match &decision {
            Decision::Storable(storable) => (storable.lifetime, storable.weight),
            Decision::Unstorable(_) | Decision::Failed => (Lifetime::exactly(0), 0),
        };
        let LoadEnd { attempt, old, grant, is_in_time } = flight.end_load();
        let now = Tick::now();
        let entry = (request.make_entry)(self.head(late, attempt, lifetime, weight, now, false), value);
        if engine.trust.is_in_doubt(now) && engine.judge().doubts(&entry, now) {
            // A value that was built from an unconfirmed one is unconfirmed too, and loading it at once would not help.
            doubt::excuse(&entry, old.as_ref().map_or(0, |old| old.retries().excuses()), now);
        }
        let kept = Arc::clone(&entry);
        match (grant, decision) {
            _ if !is_in_time => self.count_late_value(),
            (Some(grant), Decision::Storable(storable)) => {
                let (request, own) = (Arc::clone(request), Arc::clone(flight));
                engine.spawn_step(flight, Box::pin(async move { commit(&request, &own, grant, storable, kept).await }));
            }
            (None, Decision::Storable(_)) => keep_in_memory(request, flight, kept),
            (grant, Decision::Unstorable(reason)) => {
                release_without_value(grant);
                // The origin has a newer answer than the old value, so that must not be served on.
                if old.is_some() {
                    engine.invalidate_soon(&request.notice(Effect::Remove));
                }
                end_unstored(request, flight, kept, reason);
            }
            (grant, Decision::Failed) => {
                release_without_value(grant);
                old.inspect(|old| old.retries().back_off());
                end_unstored(request, flight, kept, "failed");
            }
        }
        entry
    }

    /// Waits until the store has replied.
    pub async fn answer_with(&self, entry: Arc<Entry>) -> Answer {
        while self.flight.outcome().is_none() {
            let changed = self.flight.changed();
            if self.flight.outcome().is_none() {
                changed.await;
            }
        }
        let is_stored = matches!(self.flight.outcome(), Some(Outcome::Stored(_)));
        Answer::Entry(entry, if is_stored { Source::Loaded } else { Source::LoadedUnstored })
    }

    /// With `may_remember`, an `error_ttl` applies.
    pub fn fail(&self, failure: Failure, may_remember: bool) {
        let Self { request, flight, .. } = self;
        let LoadEnd { attempt, old, grant, is_in_time } = flight.end_load();
        // A load that passed its limit was counted as failed then.
        if !matches!(flight.outcome(), Some(Outcome::PastLimit)) {
            note_failure(flight, old.as_deref(), "a load failed");
        }
        request.note_unstored("failed");
        let head = self.head_of_failure(&failure, attempt);
        if is_in_time {
            release_without_value(grant);
            let is_remembered = may_remember && request.policy.error_ttl > 0;
            let remembered = is_remembered.then(|| Entry::of_boxed::<Failure>(head, Box::new(failure.clone())));
            request.engine.end_with(flight, Outcome::Failed(failure), remembered);
        }
    }

    /// The error is a definite answer, such as "deleted", so the old value goes on every pod.
    pub fn evict(&self, failure: Failure) {
        let Self { request, flight, .. } = self;
        let LoadEnd { attempt, grant, .. } = flight.end_load();
        self.head_of_failure(&failure, attempt);
        request.note_unstored("failed");
        request.counters().loads_failed.increment();
        request.engine.invalidate_soon(&request.notice(Effect::Remove));
        release_without_value(grant);
        request.engine.end(flight, Outcome::Gone(failure));
    }

    fn inputs(&self) -> Option<Inputs> {
        Some(self.context.scope_so_far()?.inputs())
    }

    /// An error such as "not found" is outdated by an invalidation just as a value is.
    fn head_of_failure(&self, failure: &Failure, attempt: Attempt) -> Head {
        let request = &self.request;
        let mut late = self.inputs().map_or_else(Late::none, |inputs| inputs.finish(request));
        late.is_stale = false;
        self.head(late, attempt, Lifetime::exactly(request.policy.error_ttl), failure.weight(), Tick::now(), true)
    }

    /// Makes the head of the result's entry, and tells the flight what the result was built from.
    #[inline]
    fn head(
        &self,
        late: Late,
        attempt: Attempt,
        lifetime: Lifetime,
        weight: usize,
        now: Tick,
        is_failure: bool,
    ) -> Head {
        let Self { request, flight, .. } = self;
        let verified = late.limit(attempt.verified);
        let has_late = !late.dependencies.as_ref().is_ok_and(|late| late.is_empty());
        let dependencies = flight.plan.dependencies.with_late(late.dependencies.ok());
        if has_late || is_failure {
            let failure_verified_at = is_failure.then_some(verified.at);
            flight.set_basis(Basis {
                dependencies: dependencies.clone(),
                since: attempt.since,
                failure_verified_at,
                is_private: late.is_private,
            });
        }
        // Nobody knew the late dependencies while the load ran, so the log is asked about them from its start.
        let mut changes = attempt.checked.changes.and(dependencies.changes_to_late(attempt.since));
        if late.is_stale {
            changes = changes.with_mark(now);
        }
        Head::new(NewEntry {
            key: request.key.clone(),
            fingerprint: request.id.digest.fingerprint(),
            dependencies,
            checked: Checked { changes, ..attempt.checked },
            verified,
            deadlines: lifetime.starting(now),
            policy: &request.policy,
            value_weight: weight,
        })
    }

    /// The flight has ended before its load.
    fn count_late_value(&self) {
        let counters = self.request.counters();
        let (counter, reason) = match self.flight.outcome() {
            Some(Outcome::PastLimit) => (&counters.refused_past_limit, "load-limit"),
            _ => (&counters.refused_lease_lost, "lease-lost"),
        };
        counter.increment();
        self.request.note_unstored(reason);
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        if self.flight.outcome().is_none() {
            self.request.engine.end_if(&self.flight, When::Loading, Outcome::Abandoned);
        }
    }
}
