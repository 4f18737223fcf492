//! What becomes of a load's result: it goes to the store, to memory, and to the flight's callers.

use std::any::Any;
use std::borrow::Cow;
use std::sync::Arc;

use super::answer::Source;
use super::citations::{self, Cited};
use super::doubt;
use super::flight::{Flight, Grant, When};
use super::lifetime;
use super::outcome::Outcome;
use super::pod::Shared;
use super::prepare::{Prepared, Storable, Verdict, prepare};
use super::request::Request;
use super::scope::LoadScope;
use crate::local::{Entry, FenceSet, Reason, VerifiedAt};
use crate::remote::{Commit, Committed, Effect, Format, Header, Release};
use crate::time::{Lifetime, Tick};
use crate::value::{AnyValue, Encoded, Failure};

/// The right to give a flight its result. Dropping it unused hands the key to a waiting caller.
pub(crate) struct Leader {
    request: Arc<Request>,
    flight: Arc<Flight>,
    scope: Arc<LoadScope>,
}

/// A value on its way to the store.
pub(super) struct Storing {
    flight: Arc<Flight>,
    entry: Arc<Entry>,
}

impl Storing {
    pub async fn finish(self) -> (Arc<Entry>, Source) {
        loop {
            let changed = self.flight.changed();
            match self.flight.outcome() {
                Some(Outcome::Stored(_)) => return (self.entry, Source::Loaded),
                Some(_) => return (self.entry, Source::LoadedUnstored),
                None => changed.await,
            }
        }
    }
}

impl Leader {
    pub(super) fn new(request: &Arc<Request>, flight: &Arc<Flight>, scope: Arc<LoadScope>) -> Self {
        scope.add(flight);
        Self { request: Arc::clone(request), flight: Arc::clone(flight), scope }
    }

    pub(super) fn request(&self) -> &Request {
        &self.request
    }

    pub(super) fn flight(&self) -> &Arc<Flight> {
        &self.flight
    }

    pub(super) fn scope(&self) -> &Arc<LoadScope> {
        &self.scope
    }

    pub(super) fn is_leased(&self) -> bool {
        self.request.engine.shared.is_some() && self.flight.lease().is_some()
    }

    /// Runs a piece of a load that its caller polls itself.
    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        self.scope.enter(run)
    }

    /// For a value that needs no load.
    pub async fn put(self, value: AnyValue) {
        let prepared = self.enter(|| self.prepare(&*value));
        self.store(value, prepared).finish().await;
    }

    /// Runs the user's code.
    pub(super) fn prepare(&self, value: &dyn Any) -> Prepared {
        prepare(&self.request, value, self.scope.inputs(), self.is_leased())
    }

    pub(super) fn store(&self, value: AnyValue, Prepared { verdict, late }: Prepared) -> Storing {
        let flight = &self.flight;
        let (lifetime, weight) = match &verdict {
            Verdict::Storable(storable) => (storable.lifetime, storable.weight),
            Verdict::Unstorable(_) | Verdict::Failed => (Lifetime::exactly(0), 0),
        };
        let attempt = flight.attempt();
        let fences = flight.fences_of_result(late.dependencies.as_ref().ok(), attempt);
        let now = Tick::now();
        let entry = flight.entry(value, weight, fences, late.limit(attempt.verified), lifetime.starting(now));
        if late.is_stale {
            entry.mark_stale(now);
        }
        if self.request.engine.trust.is_in_doubt(now) {
            // A value that was built from an unconfirmed one is unconfirmed too, and loading it at once would not help.
            doubt::excuse(&self.request.engine, &entry, flight.old().map_or(0, |old| old.excuses()));
        }
        match (flight.begin_storing(), verdict) {
            (None, _) => self.count_late_value(),
            (Some(Some(grant)), Verdict::Storable(storable)) => {
                flight.spawn(Box::pin(commit(Arc::clone(flight), grant, storable, Arc::clone(&entry))));
            }
            (Some(None), Verdict::Storable(_)) => keep_in_memory(flight, Arc::clone(&entry)),
            (Some(grant), Verdict::Unstorable(reason)) => {
                release_without_value(grant);
                // The origin has a newer answer than the old value, so that must not be served on.
                if flight.old().is_some() {
                    self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
                }
                end_unstored(flight, Arc::clone(&entry), reason);
            }
            (Some(grant), Verdict::Failed) => {
                release_without_value(grant);
                if let Some(old) = flight.old() {
                    old.back_off();
                }
                end_unstored(flight, Arc::clone(&entry), "failed");
            }
        }
        Storing { flight: Arc::clone(flight), entry }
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

    /// With `may_remember`, an `error_ttl` applies.
    pub(super) fn fail(&self, failure: Failure, may_remember: bool) {
        let flight = &self.flight;
        // A load that passed its limit was counted as failed then.
        if !matches!(flight.outcome(), Some(Outcome::PastLimit)) {
            note_failure(flight, "a load failed");
        }
        self.request.note_unstored("failed");
        let (fences, verified) = self.fences_of_failure();
        let Some(grant) = flight.begin_storing() else { return };
        release_without_value(grant);
        let error_ttl = self.request.policy.error_ttl;
        let remembered = (may_remember && error_ttl > 0).then(|| {
            let deadlines = Lifetime::exactly(error_ttl).starting(Tick::now());
            flight.entry(Box::new(failure.clone()), failure.weight(), fences, verified, deadlines)
        });
        flight.end(Outcome::Failed(failure), remembered);
    }

    /// The error is a definite answer, such as "deleted", so the old value goes on every pod.
    pub(super) fn evict(&self, failure: Failure) {
        self.fences_of_failure();
        self.request.note_unstored("failed");
        self.request.counters().loads_failed.increment();
        self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
        self.flight.forget_old();
        release_without_value(self.flight.begin_storing().flatten());
        self.flight.end(Outcome::Gone(failure), None);
    }

    /// An error such as "not found" is outdated by an invalidation just as a value is.
    fn fences_of_failure(&self) -> (FenceSet, VerifiedAt) {
        let inputs = self.scope.inputs();
        let late = inputs.finish(&self.request.id, &self.request.tags);
        let attempt = self.flight.attempt();
        let fences = self.flight.fences_of_result(late.dependencies.as_ref().ok(), attempt);
        let verified = late.limit(attempt.verified);
        self.flight.set_failure_verified_at(verified.at);
        (fences, verified)
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.flight.end_if(When::Loading, Outcome::Abandoned, None);
    }
}

enum Ending {
    Committed(Committed),
    /// Only this pod can tell that the value is invalidated, so the store was not asked.
    Invalidated,
    /// The value could not be written, and stays in this pod.
    NotWritten,
}

/// Runs on the driver, and ends the flight.
async fn commit(flight: Arc<Flight>, grant: Grant, value: Storable, entry: Arc<Entry>) {
    let request = &flight.request;
    // The store has not yet had an invalidation that this pod owes it, so it would not refuse.
    let is_up_to_date = |shared: &&Shared| !shared.outbox.covers(&request.id, request.tags.digests());
    let Some(shared) = request.engine.shared.as_ref().filter(is_up_to_date) else {
        return keep_in_memory(&flight, entry);
    };
    let counters = request.counters();
    match write(&flight, shared, &grant, value, &entry).await {
        Ending::Committed(committed @ (Committed::Stored | Committed::StoredAsStale)) => {
            grant.lease.disown();
            if committed == Committed::StoredAsStale {
                entry.mark_stale(Tick::now());
            }
            flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
        }
        Ending::Committed(Committed::Refused) => {
            drop(grant);
            // The notice of an invalidation takes another connection, and may come after the refusal.
            let is_touched = || entry.is_marked() || flight.is_touched_since(entry.fences.since());
            let was_invalidated = is_touched() || (shared.remote.catch_up().await && is_touched());
            let counter = if was_invalidated { &counters.refused_invalidated } else { &counters.refused_lease_lost };
            counter.increment();
            end_unstored(&flight, entry, if was_invalidated { "overtaken" } else { "lease-lost" });
        }
        Ending::Invalidated => {
            release_without_value(Some(grant));
            counters.refused_invalidated.increment();
            end_unstored(&flight, entry, "overtaken");
        }
        Ending::NotWritten => {
            release_without_value(Some(grant));
            request.note_unstored("not-shared");
            keep_in_memory(&flight, entry);
        }
    }
}

/// The store takes the value if the lease and the early tags are unchanged, and wakes the pods that
/// wait for it. Late dependencies are for this pod to check.
async fn write(flight: &Flight, shared: &Shared, grant: &Grant, value: Storable, entry: &Entry) -> Ending {
    let request = &flight.request;
    let Storable { mut lifetime, encoded: Some(Encoded { bytes, is_extended }), .. } = value else {
        return Ending::NotWritten;
    };
    // Taken before the search for a gap, so that it cannot be from after one.
    let verified = request.engine.trust.verified_now();
    let mut header = match citations::cite(&request.engine, shared, entry, lifetime.end()).await {
        Cited::Versions(header) => header,
        Cited::PerhapsInvalidated => return Ending::Invalidated,
        Cited::Unavailable => return Ending::NotWritten,
    };
    // Without late dependencies the store finds out for itself, and then lets one waiting pod take over.
    let cites_any = header != Header::default();
    if !flight.may_admit(entry) && cites_any {
        return Ending::Invalidated;
    }
    header.terms = lifetime::terms_to_store(request);
    header.was_marked = entry.is_marked();
    if header.was_marked {
        lifetime = lifetime.marked_stale(Tick::now() - entry.marked_at());
    }

    let format = if cites_any || is_extended || header.terms.is_some() { Format::WithHeader } else { Format::Plain };
    let Some(bytes) = in_format(format, &bytes, &header) else {
        request.name().note_uncacheable("the names of the keys that the entry inherits from take more than 4 MiB");
        return Ending::NotWritten;
    };
    let commit = Commit {
        key: &request.id,
        field: &grant.field,
        format,
        tags: request.tags.digests(),
        snapshot: &grant.tag_versions,
        token: grant.lease.token(),
        lifetime,
        bytes: &bytes,
    };
    let Ok(committed) = shared.remote.commit(&commit).await else { return Ending::NotWritten };
    // A pod that is behind its database judges an entry by the start of its load, which the commit must not move.
    if committed != Committed::Refused && verified.at <= request.engine.trust.lag().current_until() {
        entry.verify(verified);
    }
    Ending::Committed(committed)
}

fn in_format<'a>(format: Format, bytes: &'a [u8], header: &Header) -> Option<Cow<'a, [u8]>> {
    match format {
        Format::Plain => Some(Cow::Borrowed(bytes)),
        Format::WithHeader => header.before(bytes).map(Cow::Owned),
    }
}

fn keep_in_memory(flight: &Flight, entry: Arc<Entry>) {
    if flight.may_admit(&entry) {
        flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
    } else {
        flight.request.counters().refused_invalidated.increment();
        end_unstored(flight, entry, "overtaken");
    }
}

fn end_unstored(flight: &Flight, entry: Arc<Entry>, reason: Reason) {
    flight.request.note_unstored(reason);
    flight.end(Outcome::Unstored(entry, reason), None);
}

/// Tells the waiting pods to load side by side, since the next holder might leave no value either.
fn release_without_value(grant: Option<Grant>) {
    if let Some(Grant { lease, field, .. }) = grant {
        lease.release_as(Release::NoValue { field });
    }
}

/// With an old value no caller may ever see the failure, so it is logged. Its text is not: it may
/// hold a key component.
pub(super) fn note_failure(flight: &Flight, what: &str) {
    let request = &flight.request;
    request.counters().loads_failed.increment();
    if let Some(old) = flight.old() {
        old.back_off();
        if request.name().warnings.is_due() {
            let id = &request.id;
            tracing::warn!(name = &*id.name, digest = %id.digest, "{what}; the old value stays for its windows");
        }
    }
}
