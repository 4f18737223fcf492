//! What becomes of a load's result: it goes to the store, to memory, and to the flight's callers.

use std::any::Any;
use std::sync::Arc;

use super::call::Source;
use super::flight::{Flight, Grant, Outcome, When};
use super::request::{Options, Request};
use super::scope::LoadScope;
use crate::local::Entry;
use crate::remote::{Commit, Effect, Release, add_checksum};
use crate::time::{Lifetime, Tick, millis};
use crate::value::{AnyValue, CodecError, Failure, Kind, MAX_VALUE_BYTES};

/// The right to give a flight its result. Dropping it unused hands the key to a waiting caller.
pub(crate) struct Leader {
    request: Arc<Request>,
    flight: Arc<Flight>,
    scope: Arc<LoadScope>,
}

/// What the user's options and codec make of a value.
pub(super) enum Prepared {
    Storable(Storable),
    /// The origin has answered, but its value may not be kept.
    Unstorable,
    /// The value is an `Err` that the attribute could not see.
    Failed,
}

pub(super) struct Storable {
    lifetime: Lifetime,
    weight: usize,
    /// Empty unless it goes to the store.
    bytes: Vec<u8>,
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
                Some(Outcome::Stored(_)) => return (self.entry, Source::Stored),
                Some(_) => return (self.entry, Source::Unstored),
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

    /// For a value that needs no load.
    pub async fn put(self, value: AnyValue) {
        let prepared = self.scope.enter(|| self.prepare(&*value));
        self.store(value, prepared).finish().await;
    }

    /// Runs the user's closures and codec.
    pub(super) fn prepare(&self, value: &dyn Any) -> Prepared {
        let kind = self.request.options.value.kind_of(value);
        if kind == Kind::Err {
            return Prepared::Failed;
        }
        let Some(lifetime) = self.lifetime(value, &kind) else { return Prepared::Unstorable };
        match self.measure(value) {
            Ok((weight, bytes)) => Prepared::Storable(Storable { lifetime, weight, bytes }),
            Err(cause) => {
                self.request.name().note_uncacheable(cause);
                Prepared::Unstorable
            }
        }
    }

    fn lifetime(&self, value: &dyn Any, kind: &Kind) -> Option<Lifetime> {
        let Request { options, policy, id, .. } = &*self.request;
        if options.store_if.as_ref().is_some_and(|store_if| !store_if.call(value)) {
            return None;
        }
        let lifetime = if let Some(lifetime) = &options.lifetime {
            lifetime.call(value)
        } else if let Some(ttl) = policy.negative_ttl.filter(|_| *kind == Kind::None) {
            Lifetime::exactly(ttl)
        } else if let Some(ttl_with) = &options.ttl_with {
            let ttl = Some(millis(ttl_with.call(value))).filter(|ttl| *ttl > 0)?;
            policy.lifetime(ttl, &id.digest)
        } else {
            policy.lifetime(policy.ttl, &id.digest)
        };
        (lifetime.end() > 0).then_some(lifetime)
    }

    /// Returns the value's weight and the bytes for the store, or why it cannot be cached.
    fn measure(&self, value: &dyn Any) -> Result<(usize, Vec<u8>), &'static str> {
        const DOES_NOT_ENCODE: &str = "the value does not encode";
        let options = &self.request.options;
        let encode = || match options.value.encode(value) {
            Ok(bytes) if bytes.len() <= MAX_VALUE_BYTES => Ok(bytes),
            Ok(_) => Err("the value is larger than 16 MiB"),
            Err(_) => Err(DOES_NOT_ENCODE),
        };
        if self.is_leased() {
            let mut bytes = encode()?;
            let weight = weigh(options, value, Some(bytes.len())).unwrap_or(bytes.len());
            add_checksum(&mut bytes);
            return Ok((weight, bytes));
        }
        let weight = weigh(options, value, None).map_err(|_| DOES_NOT_ENCODE)?;
        // The limit also holds without a store, so that adding one does not change what is cached.
        if weight > MAX_VALUE_BYTES && self.request.variant.field.is_some() {
            encode()?;
        }
        Ok((weight, Vec::new()))
    }

    pub(super) fn store(&self, value: AnyValue, prepared: Prepared) -> Storing {
        let flight = &self.flight;
        let (lifetime, weight) = match &prepared {
            Prepared::Storable(storable) => (storable.lifetime, storable.weight),
            Prepared::Unstorable | Prepared::Failed => (Lifetime::exactly(0), 0),
        };
        let entry = flight.entry(value, weight, flight.attempt(), lifetime.starting(Tick::now()));
        match (flight.begin_storing(), prepared) {
            (None, _) => self.count_late_value(),
            (Some(Some(grant)), Prepared::Storable(storable)) => {
                flight.spawn(Box::pin(commit(Arc::clone(flight), grant, storable, Arc::clone(&entry))));
            }
            (Some(None), Prepared::Storable(_)) => keep_in_memory(flight, Arc::clone(&entry)),
            (Some(grant), Prepared::Unstorable) => {
                release_without_value(grant);
                // The origin has a newer answer than the old value, so that must not be served on.
                if flight.old().is_some() {
                    self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
                }
                flight.end(Outcome::Unstored(Arc::clone(&entry)), None);
            }
            (Some(grant), Prepared::Failed) => {
                release_without_value(grant);
                if let Some(old) = flight.old() {
                    old.back_off();
                }
                flight.end(Outcome::Unstored(Arc::clone(&entry)), None);
            }
        }
        Storing { flight: Arc::clone(flight), entry }
    }

    /// The flight has ended before its load.
    fn count_late_value(&self) {
        let counters = self.request.counters();
        match self.flight.outcome() {
            Some(Outcome::PastLimit) => counters.refused_past_limit.increment(),
            _ => counters.refused_lease_lost.increment(),
        };
    }

    pub(super) fn fail(&self, failure: Failure) {
        let flight = &self.flight;
        // A load that passed its limit was counted as failed then.
        if !matches!(flight.outcome(), Some(Outcome::PastLimit)) {
            note_failure(flight, "a load failed");
        }
        let Some(grant) = flight.begin_storing() else { return };
        release_without_value(grant);
        let error_ttl = self.request.policy.error_ttl;
        let remembered = (error_ttl > 0).then(|| {
            let deadlines = Lifetime::exactly(error_ttl).starting(Tick::now());
            flight.entry(Box::new(failure.clone()), failure.weight(), flight.attempt(), deadlines)
        });
        flight.end(Outcome::Failed(failure), remembered);
    }

    /// The error is a definite answer, such as "deleted", so the old value goes on every pod.
    pub(super) fn evict(&self, failure: Failure) {
        self.request.counters().loads_failed.increment();
        self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
        self.flight.forget_old();
        release_without_value(self.flight.begin_storing().flatten());
        self.flight.end(Outcome::Gone(failure), None);
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.flight.end_if(When::Loading, Outcome::Abandoned, None);
    }
}

/// Runs on the driver. The store takes the value if the lease and the tags are unchanged, and wakes
/// the pods that wait for it.
async fn commit(flight: Arc<Flight>, grant: Grant, storable: Storable, entry: Arc<Entry>) {
    let request = &flight.request;
    let tags = request.tags.digests();
    // The store has not yet had an invalidation that this pod owes it, so it would not refuse.
    let Some(shared) = request.engine.shared.as_ref().filter(|shared| !shared.outbox.covers(&request.id, tags)) else {
        return keep_in_memory(&flight, entry);
    };
    let commit = Commit {
        key: &request.id,
        field: &grant.field,
        tags,
        snapshot: &grant.tag_versions,
        token: grant.lease.token(),
        lifetime: storable.lifetime,
        bytes: &storable.bytes,
    };
    let verified = request.engine.trust.verified_now();
    match shared.remote.commit(&commit).await {
        Ok(true) => {
            grant.lease.disown();
            entry.verify(verified);
            flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
        }
        Ok(false) => {
            drop(grant);
            // The notice of an invalidation takes another connection, and may come after the refusal.
            let is_touched = || flight.is_touched_since(entry.fences.since());
            let was_invalidated = is_touched() || (shared.remote.catch_up().await && is_touched());
            let counters = request.counters();
            let counter = if was_invalidated { &counters.refused_invalidated } else { &counters.refused_lease_lost };
            counter.increment();
            flight.end(Outcome::Unstored(entry), None);
        }
        Err(_no_reply) => {
            release_without_value(Some(grant));
            keep_in_memory(&flight, entry);
        }
    }
}

fn keep_in_memory(flight: &Flight, entry: Arc<Entry>) {
    if flight.may_admit(&entry) {
        flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
    } else {
        flight.request.counters().refused_invalidated.increment();
        flight.end(Outcome::Unstored(entry), None);
    }
}

/// Tells the waiting pods to load side by side, since the next holder might leave no value either.
fn release_without_value(grant: Option<Grant>) {
    if let Some(Grant { lease, field, .. }) = grant {
        lease.release_as(Release::NoValue { field });
    }
}

/// About how many bytes of memory the value holds.
pub(super) fn weigh(options: &Options, value: &dyn Any, encoded_length: Option<usize>) -> Result<usize, CodecError> {
    match &options.weigh {
        Some(weigh) => Ok(weigh.call(value)),
        None => options.value.weigh(value, encoded_length),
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
