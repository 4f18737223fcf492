//! The hit path: no lock, no allocation, no digest, and no write to a shared cache line.

use std::sync::Arc;

use super::context::Context;
use super::flight::Flight;
use super::{Engine, Value, Warming};
use crate::clock::{Millis, Tick};
use crate::key::KeyWriter;
use crate::l1::{Entry, Key, KeyRef};
use crate::names::Identity;
use crate::trust::Vouch;
use crate::window::Window;

/// A value, and what a layer reports about it.
#[derive(Clone, Debug)]
pub struct Served<V> {
    pub value: V,
    /// How long ago it was stored.
    pub age: Millis,
    /// Negative once it is stale.
    pub fresh_for: Millis,
    pub source: Source,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Source {
    Memory,
    Redis,
    /// This call's load, which was kept.
    Stored,
    /// This call's load, which was not kept.
    Unstored,
    /// Another call's load.
    Coalesced,
    /// An old value, in place of an error.
    Rescued,
}

impl<V: Value> Served<V> {
    pub(super) fn from(entry: &Entry, now: Tick, source: Source) -> Self {
        let value = entry.value.downcast_ref::<V>().expect("entries and flights are found by their value's type");
        Self::of(value.clone(), entry, now, source)
    }
}

impl<V> Served<V> {
    #[inline]
    pub(super) fn of(value: V, entry: &Entry, now: Tick, source: Source) -> Self {
        Self { value, age: now - entry.deadlines.born, fresh_for: entry.deadlines.fresh - now, source }
    }
}

/// A call that the hit path could not answer. Boxed, so that a hit's result fits in registers.
pub struct Miss(pub(super) Box<Missed>);

pub(super) struct Missed {
    pub engine: Arc<Engine>,
    /// `None` is a key past the size limit.
    pub key: Option<Key>,
}

/// How sure a call must be that it has heard of every invalidation.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Scrutiny {
    Usual,
    /// The value may end up inside an entry in Redis, so an outage excuses nothing.
    UnderLease,
    /// The same, and notices may still be on their way.
    Recheck,
}

impl Engine {
    #[inline(always)]
    pub fn lookup<V: Value>(
        self: &Arc<Self>,
        identity: &Identity,
        write_key: impl FnOnce(&mut KeyWriter),
    ) -> Result<V, Miss> {
        KeyWriter::encode(write_key, |key| {
            let Some(key) = key.map(|key| KeyRef(identity.owner, key)) else { return Err(self.missed(None)) };
            match self.l1.read(key, |entry, value: &V| self.hit(entry).map(|_| value.clone())) {
                Some(value) => Ok(value),
                None => Err(self.missed(Some(key.to_owned()))),
            }
        })
    }

    /// Addresses a key without reading it.
    pub fn address(self: &Arc<Self>, identity: &Identity, write_key: impl FnOnce(&mut KeyWriter)) -> Miss {
        KeyWriter::encode(write_key, |key| self.missed(key.map(|key| KeyRef(identity.owner, key).to_owned())))
    }

    #[cold]
    pub(super) fn missed(self: &Arc<Self>, key: Option<Key>) -> Miss {
        Miss(Box::new(Missed { engine: Arc::clone(self), key }))
    }

    /// Counts the call and gives its time, if the entry may be served as it is.
    #[inline(never)]
    pub(super) fn hit(&self, entry: &Entry) -> Option<Tick> {
        let now = Tick::now();
        if entry.witness.name.is_off() {
            return None;
        } else if entry.is_plainly_fresh(now) && self.trust.plainly_covers(entry.vouch, now) && Context::is_plain() {
            entry.witness.name.counters.hits.increment();
        } else if !self.needs_no_load(entry, now) {
            return None;
        }
        Some(now)
    }

    /// The rarer hits: nested, during an outage, or stale with a refresh already seen to.
    #[cold]
    fn needs_no_load(&self, entry: &Entry, now: Tick) -> bool {
        let window = entry.window(now);
        let is_settled = window == Window::Fresh || (window <= Window::Stale && now < entry.state.retry_at.get());
        let is_hit = is_settled
            && Warming::current().is_none()
            && self.believes(entry.vouch, now, self.scrutiny(Flight::current().as_ref()));
        if is_hit {
            entry.count_as_served(window);
        }
        is_hit
    }

    pub(super) fn believes(&self, vouch: Vouch, now: Tick, scrutiny: Scrutiny) -> bool {
        match scrutiny {
            Scrutiny::Usual => self.trust.covers(vouch, now) || (self.is_cut_off() && self.trust.excuses(vouch, now)),
            Scrutiny::UnderLease => self.trust.covers(vouch, now),
            Scrutiny::Recheck => false,
        }
    }

    pub(super) fn is_cut_off(&self) -> bool {
        self.l2.as_ref().is_some_and(|l2| !l2.is_reachable())
    }

    pub(super) fn scrutiny(&self, outer: Option<&Arc<Flight>>) -> Scrutiny {
        match outer.filter(|_| self.l2.is_some()).and_then(|outer| outer.nearest_leased()) {
            None => Scrutiny::Usual,
            Some(leased) if leased.caught_up.lock().contains(&self.id) => Scrutiny::UnderLease,
            Some(_) => Scrutiny::Recheck,
        }
    }

    /// One round trip on the subscription covers every nested call of a load.
    pub(super) async fn catch_up_for(&self, outer: Option<&Arc<Flight>>) -> Scrutiny {
        if self.scrutiny(outer) == Scrutiny::Recheck
            && let Some((l2, leased)) = self.l2.as_ref().zip(outer.and_then(|outer| outer.nearest_leased()))
            && l2.catch_up().await
        {
            leased.caught_up.lock().push(self.id);
        }
        self.scrutiny(outer)
    }
}
