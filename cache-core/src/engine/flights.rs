//! The table of flights under way.
//!
//! A key's shard lock orders three things: creating a flight, admitting its value to memory, and
//! invalidating the key. So no value enters memory after its invalidation. The lock is taken before
//! a flight's own, and before memory's.

use std::collections::hash_map;
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use smallvec::SmallVec;

use super::assurance::Assurance;
use super::flight::{Flight, Held, When};
use super::outcome::Outcome;
use super::pod::Engine;
use super::request::Request;
use crate::key::Digest;
use crate::local::{Entry, Sequence};
use crate::remote::Effect;
use crate::runtime::{Mutex, MutexGuard};

const SHARDS: usize = 32;

/// Each invalidation makes later callers start a load of their own. This bounds how many run.
const MAX_SHARED_LOADS: usize = 4;

type OfKey = SmallVec<[Arc<Flight>; 1]>;
type Shard = HashMap<Digest, OfKey>;

#[derive(Default)]
pub(super) struct Flights([CachePadded<Mutex<Shard>>; SHARDS]);

pub(super) enum Entered {
    Joined(Arc<Flight>),
    Created(Arc<Flight>),
    /// Memory has changed since the caller looked.
    LookAgain,
}

impl Flights {
    /// Joins a flight whose result will do for this request, or else adds the one that `create`
    /// makes. That gives `None` if memory has changed.
    pub fn join_or_create(
        &self,
        request: &Request,
        assurance: Assurance,
        not_before: Sequence,
        create: impl FnOnce() -> Option<Flight>,
    ) -> Entered {
        let mut shard = self.shard(&request.id.digest);
        let mut running = 0;
        let mut has_queued = false;
        if request.policy.sync {
            for flight in shared_with(request, shard.get(&request.id.digest)) {
                if flight.try_join(assurance, not_before) {
                    return Entered::Joined(Arc::clone(flight));
                }
                running += 1;
                has_queued |= flight.is_queued();
            }
        }
        debug_assert!(!has_queued, "a queued flight has made no attempt, so it can always be joined");
        let Some(flight) = create() else { return Entered::LookAgain };
        if running >= MAX_SHARED_LOADS {
            flight.enqueue();
        }
        Entered::Created(add(&mut shard, flight))
    }

    /// Adds a background flight, unless the key's value is on its way already.
    pub fn create_if_idle(&self, request: &Request, create: impl FnOnce() -> Option<Flight>) -> Option<Arc<Flight>> {
        let mut shard = self.shard(&request.id.digest);
        let of_key = shard.get(&request.id.digest);
        let is_on_its_way = |flight: &Arc<Flight>| {
            is_same_variant(flight, request) && (flight.plan.is_shared || !request.policy.sync) && flight.is_joinable()
        };
        if of_key.into_iter().flatten().any(is_on_its_way) || shared_with(request, of_key).count() >= MAX_SHARED_LOADS {
            return None;
        }
        Some(add(&mut shard, create()?))
    }

    /// Adds a flight whatever else is under way.
    pub fn create(&self, flight: Flight) -> Arc<Flight> {
        let mut shard = self.shard(&flight.request.id.digest);
        add(&mut shard, flight)
    }

    /// Takes a flight out of the table, and admits its entry unless an invalidation came first.
    pub fn end(&self, flight: &Flight, when: When, outcome: Outcome, entry: Option<Arc<Entry>>) -> Option<Held> {
        let request = &flight.request;
        let mut shard = self.shard(&request.id.digest);
        let held = flight.close(outcome, when)?;
        if let Some(entry) = entry {
            admit(flight, entry);
        }
        let hash_map::Entry::Occupied(mut of_key) = shard.entry(request.id.digest) else { return Some(held) };
        if let Some(index) = of_key.get().iter().position(|other| std::ptr::eq(&**other, flight)) {
            of_key.get_mut().remove(index);
        }
        if of_key.get().is_empty() {
            of_key.remove();
        } else if flight.plan.is_shared {
            start_queued(request, of_key.get());
        }
        Some(held)
    }

    /// Admits a value on the way, without ending the flight.
    pub fn admit(&self, flight: &Flight, entry: Arc<Entry>) {
        let _shard = self.shard(&flight.request.id.digest);
        // A flight that has left the table no longer hears of the key's invalidations.
        if flight.outcome().is_none() {
            admit(flight, entry);
        }
    }

    pub fn invalidate_key(&self, engine: &Engine, key: &Digest, effect: Effect, spared: Option<&Flight>) {
        let shard = self.shard(key);
        let number = engine.fences.raise(key.fingerprint(), effect);
        for flight in shard.get(key).into_iter().flatten() {
            if !spared.is_some_and(|spared| std::ptr::eq(spared, &**flight)) {
                flight.raise_key_fence(number, effect);
            }
        }
        match effect {
            Effect::Remove => engine.memory.remove_key(key.fingerprint()),
            Effect::MarkStale => engine.memory.mark_stale(key.fingerprint()),
        }
    }

    /// The flights that calls like this request share.
    pub fn shared_with(&self, request: &Request) -> Vec<Arc<Flight>> {
        shared_with(request, self.shard(&request.id.digest).get(&request.id.digest)).cloned().collect()
    }

    /// `None` unless this pod is loading the key, and otherwise whether it has the store's lease.
    pub fn own_lease(&self, key: &Digest) -> Option<bool> {
        let shard = self.shard(key);
        let loading = shard.get(key).into_iter().flatten().filter(|flight| !flight.is_before_load());
        loading.map(|flight| flight.lease().is_some()).max()
    }

    /// Another pod's lease on the key has ended.
    pub fn wake(&self, key: &Digest) {
        for flight in self.shard(key).get(key).into_iter().flatten() {
            flight.wake_worker();
        }
    }

    fn shard(&self, key: &Digest) -> MutexGuard<'_, Shard> {
        self.0[key.as_number() as usize % SHARDS].lock()
    }
}

fn add(shard: &mut Shard, flight: Flight) -> Arc<Flight> {
    let flight = Arc::new(flight);
    shard.entry(flight.request.id.digest).or_default().push(Arc::clone(&flight));
    flight
}

fn admit(flight: &Flight, entry: Arc<Entry>) {
    if flight.may_admit(&entry) {
        flight.request.engine.memory.insert(entry);
    }
}

fn start_queued(request: &Request, of_key: &OfKey) {
    let shared = || shared_with(request, Some(of_key));
    if shared().count() <= MAX_SHARED_LOADS
        && let Some(queued) = shared().find(|flight| flight.is_queued())
    {
        queued.dequeue();
        queued.wake_callers();
    }
}

fn shared_with<'a>(request: &'a Request, of_key: Option<&'a OfKey>) -> impl Iterator<Item = &'a Arc<Flight>> {
    of_key.into_iter().flatten().filter(|flight| flight.plan.is_shared && is_same_variant(flight, request))
}

fn is_same_variant(flight: &Flight, request: &Request) -> bool {
    Arc::ptr_eq(&flight.request.variant, &request.variant)
}
