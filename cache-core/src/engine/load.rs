//! One run of the origin, and what becomes of its result.

use std::future::poll_fn;
use std::panic::AssertUnwindSafe;
use std::pin::{Pin, pin};
use std::sync::Arc;

use futures_util::FutureExt;
use tokio::time::Instant;
use tracing::{Instrument, Span};

use super::flight::{Flight, Landing};
use super::flights::Ticket;
use super::turn::Grant;
use super::{Answer, Job, Served, Source, Value};
use crate::Error;
use crate::clock::{Tick, duration, millis};
use crate::codec::MAX_VALUE_BYTES;
use crate::failure::{Failure, Fault};
use crate::l2::{Commit, Outcome};
use crate::notice::{Effect, Notice};
use crate::trust::Vouch;
use crate::type_info::{is_err, is_none};
use crate::window::Lifetime;

/// An answer, or the panic that the leader is to resume.
pub(super) type Ending<V, E> = std::thread::Result<Answer<V, E>>;

/// A value that may be stored.
pub(super) struct Packed {
    lifetime: Lifetime,
    size: usize,
    /// Empty unless it goes to Redis.
    bytes: Vec<u8>,
}

impl<V: Value, E: 'static> Job<V, E> {
    /// Never holds an `E` across an await, so the error need not be `Send`.
    pub(super) async fn load(
        &self,
        ticket: Ticket,
        grant: Option<Grant>,
        origin: Pin<&mut impl Future<Output = Result<V, E>>>,
    ) -> Ending<V, E> {
        let (began, leased) = (self.engine.trust.vouch(), grant.is_some());
        _ = ticket.flight.load.set((began, leased));
        self.member.iter().for_each(|member| member.convoy.note_load(self.place.digest, leased));
        self.counters().loads_started.increment();
        let span = tracing::info_span!(
            "cache.load",
            name = &*self.place.name,
            digest = %self.place.digest,
            outcome = tracing::field::Empty,
        );

        let run = ticket.flight.around(async {
            let value = origin.await?;
            let packed = self.pack(&value, leased);
            Ok((value, packed))
        });
        let run = pin!(AssertUnwindSafe(run).catch_unwind().instrument(span.clone()));
        let timer = scopeguard::guard(Instant::now(), |began| self.variant.name.timings.record_load(began));
        let (value, packed) = match self.within_load_limit(&ticket.flight, run).await {
            Ok(Ok(loaded)) => loaded,
            Ok(Err(error)) => return Ok(self.failed(&ticket, grant, error, &span)),
            Err(panic) => {
                span.record("outcome", "panicked");
                self.land_failure(&ticket, grant, Error::Panicked.into());
                return Err(panic);
            }
        };
        drop(timer);
        let served = self.store(ticket, grant, value, packed, began).await;
        span.record("outcome", if served.source == Source::Stored { "stored" } else { "unstored" });
        Ok(Ok(served))
    }

    /// The limit is kept by a task of its own, since a caller can stop polling without dropping.
    fn within_load_limit<T>(
        &self,
        flight: &Arc<Flight>,
        mut run: Pin<&mut impl Future<Output = T>>,
    ) -> impl Future<Output = T> {
        let mut is_watched = false;
        poll_fn(move |context| {
            let poll = run.as_mut().poll(context);
            if poll.is_pending() && !std::mem::replace(&mut is_watched, true) {
                let (engine, flight, limit) = (Arc::clone(&self.engine), Arc::clone(flight), self.policy.load_limit);
                let landed = tokio::time::sleep(duration(limit));
                tokio::spawn(async move {
                    tokio::select! {
                        biased;
                        _ = flight.landing.wait() => {}
                        () = landed => if engine.land(&flight, Landing::Expired, None) {
                            note_failure(&flight, "a load passed its `load_limit`");
                        },
                    }
                });
            }
            poll
        })
    }

    fn lifetime(&self, value: &V) -> Option<Lifetime> {
        if is_err(value) || self.hooks.store_if.as_ref().is_some_and(|store_if| !store_if(value)) {
            return None;
        }
        let lifetime = if let Some(lifetime) = self.hooks.lifetime {
            lifetime(value)
        } else if let Some(ttl) = self.policy.negative_ttl.filter(|_| is_none(value)) {
            Lifetime::exactly(ttl)
        } else if let Some(ttl_with) = &self.hooks.ttl_with {
            let ttl = Some(millis(ttl_with(value))).filter(|ttl| *ttl > 0)?;
            self.policy.lifetime(ttl + self.policy.jitter_for(&self.place.digest))
        } else {
            self.usual_lifetime()
        };
        (lifetime.end() > 0).then_some(lifetime)
    }

    pub(super) fn pack(&self, value: &V, for_redis: bool) -> Option<Packed> {
        let lifetime = self.lifetime(value)?;
        let encoded = match self.hooks.encoding {
            None => Ok((size_of::<V>(), Vec::new())),
            Some(encoding) if for_redis => encoding.seal(value).map(|bytes| (bytes.len() - size_of::<u32>(), bytes)),
            Some(encoding) => (encoding.size)(value).map(|size| (size, Vec::new())),
        };
        let cause = match encoded {
            Ok((size, bytes)) if size <= MAX_VALUE_BYTES => return Some(Packed { lifetime, size, bytes }),
            Ok(_) => "the value is larger than 16 MiB",
            Err(_) => "the value does not encode",
        };
        self.variant.name.note_uncacheable(cause);
        None
    }

    pub(super) async fn store(
        &self,
        ticket: Ticket,
        grant: Option<Grant>,
        value: V,
        packed: Option<Packed>,
        began: Vouch,
    ) -> Served<V> {
        let (flight, now) = (&ticket.flight, Tick::now());
        let vouch = match (&packed, grant) {
            _ if flight.has_expired() => None,
            (Some(packed), Some(grant)) => Box::pin(self.commit(grant, packed, began)).await,
            (Some(_), None) => Some(began),
            (None, grant) => {
                flight.old.get().into_iter().for_each(|old| old.back_off());
                give_up(grant);
                None
            }
        };
        let (lifetime, size) = packed.map_or((Lifetime::exactly(0), 0), |packed| (packed.lifetime, packed.size));
        let entry = self.entry(flight, value, size, vouch.unwrap_or(began), lifetime.starting(now));
        ticket.land(Landing::Value(Arc::clone(&entry)), vouch.map(|_| Arc::clone(&entry)));
        Served::from(&entry, now, if vouch.is_some() { Source::Stored } else { Source::Unstored })
    }

    /// Returns what vouches for the value in L1, or `None` if Redis refused it.
    async fn commit(&self, grant: Grant, packed: &Packed, began: Vouch) -> Option<Vouch> {
        let (l2, tags) = (self.engine.l2.as_ref()?, self.tags.digests());
        if self.engine.pending.first_covering(&self.place, tags).is_some() {
            return Some(began);
        }
        let commit = Commit {
            place: &self.place,
            field: &grant.field,
            tags,
            snapshot: &grant.snapshot,
            token: grant.lease.token(),
            lifetime: packed.lifetime,
            bytes: &packed.bytes,
        };
        let vouch = self.engine.trust.vouch();
        match l2.commit(&commit).await {
            Ok(true) => {
                grant.lease.disown();
                Some(vouch)
            }
            Ok(false) => None,
            Err(_unknown) => {
                give_up(Some(grant));
                Some(began)
            }
        }
    }

    fn failed(&self, ticket: &Ticket, grant: Option<Grant>, error: E, span: &Span) -> Answer<V, E> {
        let failure = (self.hooks.sharing.share)(&error);
        if ticket.flight.old.initialized() && self.hooks.evict_on.as_ref().is_some_and(|evict_on| evict_on(&error)) {
            span.record("outcome", "evicted");
            self.counters().loads_failed.increment();
            self.engine.invalidate_soon(Notice::Key(self.place.clone(), Effect::Remove));
            give_up(grant);
            ticket.land(Landing::Evicted(failure), None);
            return Err(Fault::Origin(error));
        }
        span.record("outcome", "failed");
        self.land_failure(ticket, grant, failure);
        Err(Fault::Origin(error))
    }

    fn land_failure(&self, ticket: &Ticket, grant: Option<Grant>, failure: Failure) {
        give_up(grant);
        let flight = &ticket.flight;
        let tombstone = (self.policy.error_ttl > 0).then(|| {
            let deadlines = Lifetime::exactly(self.policy.error_ttl).starting(Tick::now());
            self.entry(flight, failure.clone(), 0, self.engine.trust.vouch(), deadlines)
        });
        if !flight.has_expired() {
            note_failure(flight, "a load failed");
        }
        ticket.land(Landing::Failed(failure), tombstone);
    }
}

fn give_up(grant: Option<Grant>) {
    if let Some(Grant { lease, field, .. }) = grant {
        lease.release_as(Outcome::Fruitless { field });
    }
}

/// With an old value no caller may ever see the failure, so it is logged. Its text is not: it may
/// hold a key component.
fn note_failure(flight: &Flight, what: &str) {
    let name = &flight.variant.name;
    name.counters.loads_failed.increment();
    if let Some(old) = flight.old.get() {
        old.back_off();
        if name.warnings.is_due() {
            tracing::warn!(name = &*name.text, digest = %flight.digest, "{what}; the old value stays for its windows");
        }
    }
}
