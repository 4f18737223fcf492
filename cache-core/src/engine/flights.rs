//! The table of flights under way.
//!
//! A key's shard lock orders three things: starting a flight, admitting its value to L1, and
//! invalidating the key. It is taken before L1's lock.

use std::collections::hash_map;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use parking_lot::{Mutex, MutexGuard};
use smallvec::SmallVec;

use super::flight::{Flight, Landing};
use super::{Engine, Job};
use crate::clock::Tick;
use crate::digest::Digest;
use crate::l1::Entry;
use crate::notice::Effect;

const SHARDS: usize = 32;

type Shard = HashMap<Digest, SmallVec<[Arc<Flight>; 1]>>;

#[derive(Default)]
pub(super) struct Flights([CachePadded<Mutex<Shard>>; SHARDS]);

impl Flights {
    fn shard(&self, key: &Digest) -> MutexGuard<'_, Shard> {
        self.0[key.as_number() as usize % SHARDS].lock()
    }

    pub fn wake(&self, key: &Digest) {
        self.shard(key).get(key).into_iter().flatten().for_each(|flight| flight.nudge.notify_one());
    }
}

pub(super) enum Boarding {
    Lead(Ticket),
    Join(Arc<Flight>),
    /// A flight landed since the caller looked in L1.
    LookAgain,
}

impl<V, E> Job<V, E> {
    pub(super) fn board(
        &self,
        outer: Option<&Arc<Flight>>,
        is_joinable: impl Fn(&Flight) -> bool,
        is_l1_unchanged: impl FnOnce() -> bool,
    ) -> Boarding {
        let key = self.place.digest;
        let mut shard = self.engine.flights.shard(&key);
        let is_ours = |flight: &Flight| Arc::ptr_eq(&flight.variant, &self.variant) && flight.is_current();
        if let Some(flight) = shard.get(&key).into_iter().flatten().find(|f| is_joinable(f) && is_ours(f)) {
            Boarding::Join(Arc::clone(flight))
        } else if is_l1_unchanged() {
            Boarding::Lead(self.take_off(&mut shard, outer, self.policy.sync))
        } else {
            Boarding::LookAgain
        }
    }

    /// Starts a flight whatever else is under way.
    pub(super) fn lead(&self, outer: Option<&Arc<Flight>>, shared: bool) -> Ticket {
        self.take_off(&mut self.engine.flights.shard(&self.place.digest), outer, shared)
    }

    fn take_off(&self, shard: &mut Shard, outer: Option<&Arc<Flight>>, shared: bool) -> Ticket {
        let flight = Arc::new(Flight::new(self, outer.cloned(), shared));
        shard.entry(flight.digest).or_default().push(Arc::clone(&flight));
        Ticket { engine: Arc::clone(&self.engine), flight }
    }
}

impl Engine {
    pub(super) fn fence_key(&self, key: &Digest, effect: Effect, spared: Option<&Arc<Flight>>) {
        let shard = self.flights.shard(key);
        for flight in shard.get(key).into_iter().flatten() {
            if !spared.is_some_and(|spared| Arc::ptr_eq(spared, flight)) {
                flight.fenced.store(true, SeqCst);
            }
        }
        match effect {
            Effect::Remove => self.l1.remove(&key.fingerprint(), |_| true),
            Effect::MarkStale => self.l1.mark_stale(&key.fingerprint(), Tick::now()),
        }
    }

    /// Ends a flight, and admits `entry` unless an invalidation came first. Only the first landing
    /// counts, and it returns true.
    pub(super) fn land(&self, flight: &Arc<Flight>, landing: Landing, entry: Option<Arc<Entry>>) -> bool {
        let mut shard = self.flights.shard(&flight.digest);
        let hash_map::Entry::Occupied(mut flights) = shard.entry(flight.digest) else { return false };
        let Some(place) = flights.get().iter().position(|other| Arc::ptr_eq(other, flight)) else { return false };
        flights.get_mut().swap_remove(place);
        if flights.get().is_empty() {
            flights.remove();
        }
        self.admit_locked(flight, entry);
        drop(shard);
        flight.seating.lock().stand_up();
        flight.landing.set(landing).is_ok()
    }

    /// Admits a value on the way, without ending the flight.
    pub(super) fn admit(&self, flight: &Flight, entry: Arc<Entry>) {
        let _shard = self.flights.shard(&flight.digest);
        self.admit_locked(flight, Some(entry));
    }

    fn admit_locked(&self, flight: &Flight, entry: Option<Arc<Entry>>) {
        if let Some(entry) = entry.filter(|_| !flight.fenced.load(SeqCst) && !flight.witness.is_invalidated()) {
            self.l1.insert(entry);
        }
    }
}

/// The leadership of a flight. Dropping it hands over to a waiter.
pub(super) struct Ticket {
    engine: Arc<Engine>,
    pub flight: Arc<Flight>,
}

impl Ticket {
    pub fn land(&self, landing: Landing, entry: Option<Arc<Entry>>) -> bool {
        self.engine.land(&self.flight, landing, entry)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.flight.landing.initialized() {
            self.land(Landing::Vacated, None);
        }
    }
}
