//! How a flight's leader comes to load, or learns that it need not.
//!
//! It never queues for a permit while it holds a lease, nor waits for another pod while it holds
//! a permit.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::flight::{Flight, Landing};
use super::flights::Ticket;
use super::hit::Scrutiny;
use super::vigil::Vigil;
use super::{Answer, Job, Source, Value};
use crate::clock::{Millis, Tick};
use crate::failure::Fault;
use crate::l1::Entry;
use crate::l2::{Bid, L2, Next, Outage, OutageKind, Read, Snapshot, Stored, Want};
use crate::lease::Lease;
use crate::trust::Vouch;
use crate::window::Window;
use crate::{Error, OnOutage};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    /// A caller waits, and takes a value up to this old.
    Caller(Window),
    Background,
}

pub(super) enum Turn {
    Load(Option<Grant>),
    Over(NoLoad),
}

pub(super) enum NoLoad {
    Found(Arc<Entry>),
    Refused(Error),
    /// Another pod is loading, or the fleet is backing off for this long.
    Later(Millis),
}

/// The right to store a load's value in Redis.
pub(super) struct Grant {
    pub lease: Lease,
    pub field: String,
    pub snapshot: Snapshot,
}

impl<V: Value, E: 'static> Job<V, E> {
    pub(super) async fn take_turn(&self, flight: &Flight, role: Role, suspect: Option<Arc<Entry>>) -> Turn {
        let engine = &self.engine;
        let Some(l2) = &engine.l2 else { return self.load_alone(flight).await };
        l2.ready().await;
        let Some(field) = self.field() else { return self.load_alone(flight).await };
        let (mut suspect, mut vigil) = (suspect, None);
        let negotiated = Box::pin(self.negotiate(l2, field, flight, role, &mut suspect, &mut vigil)).await;
        vigil.into_iter().for_each(|vigil| vigil.end(&negotiated));
        let outage = match negotiated {
            Ok(turn) => return turn,
            Err(outage) => outage,
        };

        flight.met_outage.store(outage.kind != OutageKind::Refused, SeqCst);
        let is_excused = |entry: &Arc<Entry>| {
            outage.kind != OutageKind::Refused
                && engine.scrutiny(flight.outer.as_ref()) == Scrutiny::Usual
                && engine.trust.excuses(entry.vouch, Tick::now())
        };
        if let Some(entry) = suspect.filter(is_excused) {
            if matches!(role, Role::Caller(oldest) if entry.window(Tick::now()) <= oldest) {
                return Turn::Over(NoLoad::Found(entry));
            }
            _ = flight.old.set(entry);
        }
        if engine.on_outage == OnOutage::Reject && self.hooks.rejects {
            return Turn::Over(NoLoad::Refused(outage.into()));
        }
        self.load_alone(flight).await
    }

    async fn load_alone(&self, flight: &Flight) -> Turn {
        match self.engine.seat(flight, self.hooks.rejects).await {
            Ok(()) => Turn::Load(None),
            Err(error) => Turn::Over(NoLoad::Refused(error)),
        }
    }

    async fn negotiate(
        &self,
        l2: &Arc<dyn L2>,
        field: String,
        flight: &Flight,
        role: Role,
        suspect: &mut Option<Arc<Entry>>,
        vigil: &mut Option<Box<Vigil>>,
    ) -> Result<Turn, Outage> {
        let engine = &self.engine;
        let want = if let Role::Caller(oldest) = role { Want::Value(oldest) } else { Want::Refresh };
        let waits = self.policy.sync && role != Role::Background;
        let mut ignored = None;
        loop {
            engine.send_pending_for(&**l2, &self.place, self.tags.digests()).await?;
            let lease = engine.try_seat(flight).then(|| self.new_lease(l2));
            let bid = lease.as_ref().map(|lease| self.bid(lease));
            let read = Read { place: &self.place, field: &field, tags: self.tags.digests(), want, bid, waits, ignored };
            let vouch = engine.trust.vouch();
            let reply = match l2.read(&read).await {
                Ok(reply) => reply,
                Err(outage) => {
                    lease.into_iter().for_each(|lease| lease.abandon(&outage));
                    return Err(outage);
                }
            };
            if let Some(unvouched) = suspect.take() {
                engine.l1.discard(&unvouched);
            }

            let id = reply.stored.as_ref().map(|stored| stored.id);
            let stored = reply.stored.and_then(|stored| self.open(flight, &stored, vouch));
            let is_good_enough = stored.as_ref().is_some_and(|entry| self.is_young_enough(entry, Tick::now()));
            if !is_good_enough {
                ignored = id.or(ignored);
            }
            if let Some(old) = stored.as_ref().filter(|_| reply.next != Next::Serve || !is_good_enough)
                && flight.old.set(Arc::clone(old)).is_ok()
            {
                engine.admit(flight, Arc::clone(old));
            }
            let next = match (reply.next, lease) {
                (Next::Load(snapshot), Some(lease)) => return Ok(Turn::Load(Some(self.grant(lease, field, snapshot)))),
                (next, lease) => {
                    lease.into_iter().for_each(Lease::disown);
                    next
                }
            };

            match next {
                Next::Serve => {
                    if let Some(entry) = stored.filter(|_| is_good_enough) {
                        self.counters().redis_hits.increment();
                        return Ok(Turn::Over(NoLoad::Found(entry)));
                    }
                }
                Next::Refused(reason) => return Err(OutageKind::Refused.because(reason)),
                Next::BackOff(pause) => return Ok(Turn::Over(NoLoad::Later(pause))),
                Next::Vacant | Next::Load(_) => {
                    if let Err(error) = engine.seat(flight, self.hooks.rejects).await {
                        return Ok(Turn::Over(NoLoad::Refused(error)));
                    }
                }
                Next::Wait { holder, remaining, fruitless } => {
                    if vigil.is_none() {
                        self.counters().leases_contended.increment();
                    }
                    if role == Role::Background {
                        return Ok(Turn::Over(NoLoad::Later(0)));
                    }
                    let vigil = waits.then(|| vigil.get_or_insert_with(|| Vigil::begin(self, holder, fruitless)));
                    let Some(vigil) = vigil.and_then(|vigil| vigil.goes_on(holder, fruitless).then_some(vigil)) else {
                        return Ok(self.load_alone(flight).await);
                    };
                    flight.seating.lock().stand_up();
                    let _aside = self.step_aside();
                    vigil.wait(flight, remaining).await;
                }
            }
        }
    }

    pub(super) fn new_lease(&self, l2: &Arc<dyn L2>) -> Lease {
        Lease::new(l2, &self.engine.tasks, &self.place, self.policy.lease)
    }

    pub(super) fn bid(&self, lease: &Lease) -> Bid {
        Bid { token: lease.token(), lease: self.policy.lease, load_limit: self.policy.load_limit }
    }

    pub(super) fn grant(&self, lease: Lease, field: String, snapshot: Snapshot) -> Grant {
        self.counters().leases_acquired.increment();
        lease.keep(self.policy.load_limit);
        Grant { lease, field, snapshot }
    }

    fn open(&self, flight: &Flight, stored: &Stored, vouch: Vouch) -> Option<Arc<Entry>> {
        let value = self.decode(stored)?;
        Some(self.entry(flight, value, stored.bytes.len(), vouch, stored.remaining.starting(vouch.at)))
    }

    pub(super) fn decode(&self, stored: &Stored) -> Option<V> {
        let value = self.hooks.encoding?.open(&stored.bytes);
        if value.is_none() && self.counters().undecodable.increment() == 0 {
            tracing::warn!(
                name = &*self.place.name,
                "a value in Redis does not decode, so it is loaded again; if its type changed, raise `version`",
            );
        }
        value
    }

    /// Lands a flight that ran no load, and answers its leader.
    pub(super) fn conclude(&self, ticket: &Ticket, result: NoLoad) -> Answer<V, E> {
        let error = match result {
            NoLoad::Found(entry) => {
                ticket.land(Landing::Value(Arc::clone(&entry)), Some(Arc::clone(&entry)));
                return Ok(self.serve(&entry, Source::Redis));
            }
            NoLoad::Refused(error) => error,
            NoLoad::Later(_) => Error::Overloaded,
        };
        self.counters().rejected.increment();
        ticket.land(Landing::Failed(error.clone().into()), None);
        Err(Fault::Cache(error))
    }
}
