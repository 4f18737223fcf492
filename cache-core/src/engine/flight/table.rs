//! The flights under way in one shard of memory.
//!
//! The shard's lock makes one step of looking for an entry and creating its flight, and one step of ending a flight and
//! admitting its value. So a caller finds either the value or the flight. The lock is taken before a flight's own.

use std::sync::{Arc, Weak};

use hashbrown::HashTable;
use smallvec::SmallVec;

use super::machine::{Stage, When};
use super::messages::Joiner;
use super::outcome::Outcome;
use super::plan::Target;
use super::shared::Flight;
use crate::engine::serve::verdict::Judge;
use crate::local::{Editor, Entry, Memory};
use crate::runtime::LockHeld;
use crate::time::{Tick, Window};

/// Each invalidation makes later callers start a load of their own. This bounds how many run.
const MAX_SHARED_LOADS: usize = 4;

/// Each row has the flights of one target, oldest first, and is never empty.
#[derive(Default)]
pub(crate) struct Flights(HashTable<SmallVec<[Arc<Flight>; 1]>>);

impl Flights {
    pub fn of(&self, target: &Target) -> &[Arc<Flight>] {
        self.0.find(target.hash.in_shard(), |row| row[0].plan.target == *target).map_or(&[], |row| row)
    }

    /// Those that other callers may join.
    pub fn shared(&self, target: &Target) -> impl Iterator<Item = &Arc<Flight>> {
        self.of(target).iter().filter(|flight| flight.plan.is_shared)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Flight>> {
        self.0.iter().flatten()
    }

    /// Joins a flight whose result will do. `joiner` describes the caller to each flight.
    pub fn join(&self, target: &Target, judge: Judge<'_>, joiner: impl Fn(&Flight) -> Joiner) -> Option<&Arc<Flight>> {
        self.shared(target).find(|flight| flight.try_join(judge, joiner(flight)))
    }

    /// Whether the value is on its way already, so that a background load would add nothing.
    pub fn is_loading(&self, target: &Target, judge: Judge<'_>, joiner: Joiner, is_sync: bool) -> bool {
        self.of(target).iter().any(|flight| (flight.plan.is_shared || !is_sync) && flight.try_join(judge, joiner))
    }

    /// The flights that a new one would have to queue behind. It is empty while the key may have one more load.
    pub fn blocking(&self, target: &Target) -> Vec<Weak<Flight>> {
        if self.shared(target).count() < MAX_SHARED_LOADS {
            return Vec::new();
        }
        self.shared(target).map(Arc::downgrade).collect()
    }

    pub fn add(&mut self, flight: &Arc<Flight>) {
        let target = &flight.plan.target;
        let is_row = |row: &SmallVec<[Arc<Flight>; 1]>| row[0].plan.target == *target;
        let row = self.0.entry(target.hash.in_shard(), is_row, |row| row[0].plan.target.hash.in_shard());
        row.or_insert_with(SmallVec::new).get_mut().push(Arc::clone(flight));
    }

    fn remove(&mut self, flight: &Flight) {
        let target = &flight.plan.target;
        let Ok(mut row) = self.0.find_entry(target.hash.in_shard(), |row| row[0].plan.target == *target) else {
            return;
        };
        if row.get().len() == 1 {
            row.remove();
            return;
        }
        // Without `sync` a row can be very long, and its oldest flights usually end first.
        if let Some(position) = row.get().iter().position(|other| std::ptr::eq(&**other, flight)) {
            row.get_mut().remove(position);
        }
        if flight.plan.is_shared
            && self.shared(target).count() <= MAX_SHARED_LOADS
            && let Some(queued) = self.shared(target).find(|other| other.stage() == Stage::Queued)
        {
            queued.dequeue();
        }
    }
}

/// Ends a flight, and admits `entry` to memory unless an invalidation came first. Only the first outcome that applies
/// counts, and it returns true.
pub(crate) fn end(
    memory: &Memory<Flights>,
    flight: &Flight,
    when: When,
    outcome: Outcome,
    entry: Option<Arc<Entry>>,
) -> bool {
    if flight.outcome().is_some() {
        return false;
    }
    // The watchdog cannot see a flight that has left the table. So the values that are evicted here are dropped, and
    // reported to `on_removal`, only after its callers have been woken and its permit is free.
    let _postponing = LockHeld::new();
    let closed = memory.edit(flight.plan.target.hash, |shard| {
        let closed = flight.close(when, outcome)?;
        if let Some(entry) = entry {
            admit(shard, &flight.plan.target, entry, closed.old.as_ref());
        }
        shard.flights_mut().remove(flight);
        Some(closed)
    });
    closed.map(|closed| closed.let_go()).is_some()
}

/// `old` is the value that the entry is meant to replace.
pub(crate) fn admit(shard: &mut Editor<'_, Flights>, target: &Target, entry: Arc<Entry>, old: Option<&Arc<Entry>>) {
    // A load that began after the mark may have ended first, and its value must stay.
    let is_newer = |held: &Arc<Entry>| {
        old.is_none_or(|old| !Arc::ptr_eq(old, held))
            && held.marked_at() > entry.marked_at()
            && held.window(Tick::now()) <= Window::Stale
    };
    let held = || shard.get(target.hash, entry.key().as_ref(), entry.value_type());
    if !entry.is_overtaken() || !(entry.is_invalidated() || held().is_some_and(is_newer)) {
        shard.insert(target.hash, entry);
    }
}
