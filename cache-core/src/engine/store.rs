//! What becomes of a load's result: it goes to the store, to memory, and to the flight's callers.

use std::any::Any;
use std::sync::Arc;

use super::call::Source;
use super::commit::{Encoded, commit, keep_in_memory, release_without_value};
use super::flight::{Flight, When};
use super::inputs::Late;
use super::outcome::Outcome;
use super::request::{Options, Request};
use super::scope::LoadScope;
use crate::local::{Entry, FenceSet};
use crate::remote::{Effect, add_checksum};
use crate::time::{Lifetime, Tick, millis};
use crate::value::{AnyValue, CodecError, Failure, Kind, MAX_VALUE_BYTES};

/// The right to give a flight its result. Dropping it unused hands the key to a waiting caller.
pub(crate) struct Leader {
    request: Arc<Request>,
    flight: Arc<Flight>,
    scope: Arc<LoadScope>,
}

/// What the user's options and codec make of a value.
pub(super) struct Prepared {
    verdict: Verdict,
    late: Late,
}

enum Verdict {
    Storable(Storable),
    /// The origin has answered, but its value may not be kept.
    Unstorable,
    /// The value is an `Err` that the attribute could not see.
    Failed,
}

struct Storable {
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

    /// Runs a piece of a load that its caller polls itself.
    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        self.scope.enter(run)
    }

    /// For a value that needs no load.
    pub async fn put(self, value: AnyValue) {
        let prepared = self.enter(|| self.prepare(&*value));
        self.store(value, prepared).finish().await;
    }

    /// Runs the user's closures and codec.
    pub(super) fn prepare(&self, value: &dyn Any) -> Prepared {
        let mut inputs = self.scope.inputs();
        if let Some(tags_with) = &self.request.options.tags_with {
            inputs.add_tags(tags_with.call(value).digests());
        }
        let late = inputs.finish(&self.request.id, self.request.tags.digests());
        Prepared { verdict: self.judge(value, &late), late }
    }

    fn judge(&self, value: &dyn Any, late: &Late) -> Verdict {
        let kind = self.request.options.value.kind_of(value);
        if kind == Kind::Err {
            return Verdict::Failed;
        }
        let Some(lifetime) = self.lifetime(value, &kind) else { return Verdict::Unstorable };
        let measured = match late.dependencies {
            Ok(_) => self.measure(value),
            Err(cause) => Err(cause),
        };
        match measured {
            Ok((weight, bytes)) => Verdict::Storable(Storable { lifetime, weight, bytes }),
            Err(cause) => {
                self.request.name().note_uncacheable(cause);
                Verdict::Unstorable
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

    pub(super) fn store(&self, value: AnyValue, Prepared { verdict, late }: Prepared) -> Storing {
        let flight = &self.flight;
        let (lifetime, weight) = match &verdict {
            Verdict::Storable(storable) => (storable.lifetime, storable.weight),
            Verdict::Unstorable | Verdict::Failed => (Lifetime::exactly(0), 0),
        };
        let attempt = flight.attempt();
        let fences = flight.fences_of_result(late.dependencies.as_deref().ok(), attempt);
        let now = Tick::now();
        let entry = flight.entry(value, weight, fences, attempt.verified, lifetime.starting(now));
        if late.is_stale {
            entry.mark_stale(now);
        }
        match (flight.begin_storing(), verdict) {
            (None, _) => self.count_late_value(),
            (Some(Some(grant)), Verdict::Storable(Storable { bytes, .. })) => {
                let encoded = Encoded { lifetime, bytes };
                flight.spawn(Box::pin(commit(Arc::clone(flight), grant, encoded, Arc::clone(&entry))));
            }
            (Some(None), Verdict::Storable(_)) => keep_in_memory(flight, Arc::clone(&entry)),
            (Some(grant), Verdict::Unstorable) => {
                release_without_value(grant);
                // The origin has a newer answer than the old value, so that must not be served on.
                if flight.old().is_some() {
                    self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
                }
                flight.end(Outcome::Unstored(Arc::clone(&entry)), None);
            }
            (Some(grant), Verdict::Failed) => {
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
        let fences = self.fences_of_failure();
        let Some(grant) = flight.begin_storing() else { return };
        release_without_value(grant);
        let error_ttl = self.request.policy.error_ttl;
        let remembered = (error_ttl > 0).then(|| {
            let deadlines = Lifetime::exactly(error_ttl).starting(Tick::now());
            flight.entry(Box::new(failure.clone()), failure.weight(), fences, flight.attempt().verified, deadlines)
        });
        flight.end(Outcome::Failed(failure), remembered);
    }

    /// The error is a definite answer, such as "deleted", so the old value goes on every pod.
    pub(super) fn evict(&self, failure: Failure) {
        self.fences_of_failure();
        self.request.counters().loads_failed.increment();
        self.request.engine.invalidate_soon(&self.request.notice(Effect::Remove));
        self.flight.forget_old();
        release_without_value(self.flight.begin_storing().flatten());
        self.flight.end(Outcome::Gone(failure), None);
    }

    /// An error such as "not found" is outdated by an invalidation just as a value is.
    fn fences_of_failure(&self) -> FenceSet {
        let inputs = self.scope.inputs();
        let late = inputs.finish(&self.request.id, self.request.tags.digests());
        self.flight.fences_of_result(late.dependencies.as_deref().ok(), self.flight.attempt())
    }
}

impl Drop for Leader {
    fn drop(&mut self) {
        self.flight.end_if(When::Loading, Outcome::Abandoned, None);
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
