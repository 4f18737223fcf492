//! Ends the flights that would otherwise hold others up.
//!
//! A future that is not being polled cannot notice that itself, and cannot keep a deadline. So one task on the driver
//! looks through all flights whenever one of them is due. A flight that ends sooner costs it nothing.

use std::sync::Arc;

use tokio::sync::Notify;
use tokio::time::timeout;

use crate::engine::flight::machine::When;
use crate::engine::flight::messages::Health;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::shared::Flight;
use crate::engine::flight::table::{self, Flights};
use crate::local::{Entry, Memory};
use crate::time::{AtomicTick, Millis, Tick, duration};

/// After a round it rests a millisecond for each this many flights, so a large burst does not keep it busy.
const FLIGHTS_PER_MILLISECOND: usize = 256;

pub(crate) struct Watchdog {
    wakes_at: AtomicTick,
    earlier: Notify,
    /// The cache's own thread needs no probe, and without a cap a flight that waits for the store holds nothing that
    /// others need. In a large burst, waking every such flight would take more time than their work.
    trusts_driver: bool,
}

impl Watchdog {
    pub fn new(trusts_driver: bool) -> Self {
        Self { wakes_at: AtomicTick::new(Tick::NEVER), earlier: Notify::new(), trusts_driver }
    }

    /// Call it once the flight is in its table, and again when its load begins.
    #[inline]
    pub fn watch(&self, flight: &Flight) {
        if flight.due() < self.wakes_at.get() {
            self.wakes_at.lower_to(flight.due());
            self.earlier.notify_waiters();
        }
    }

    pub async fn until_due(&self) {
        loop {
            let earlier = self.earlier.notified();
            let (due, now) = (self.wakes_at.get(), Tick::now());
            match due {
                _ if due <= now => return,
                Tick::NEVER => earlier.await,
                _ => _ = timeout(duration(due - now), earlier).await,
            }
        }
    }

    /// Probes the flights that are due.
    pub async fn make_round(&self, memory: &Memory<Flights>) {
        // This comes before the search, so a flight that the search misses sets the time itself.
        self.wakes_at.set(Tick::NEVER);
        let mut flights = Vec::new();
        for shard in 0..memory.shard_count() {
            memory.flights_of(shard, |table| flights.extend(table.all().cloned()));
        }
        let now = Tick::now();
        let rested_at = now + (flights.len() / FLIGHTS_PER_MILLISECOND) as Millis;
        let (mut due, later): (Vec<Arc<Flight>>, Vec<_>) = flights.into_iter().partition(|flight| flight.due() <= now);
        // The tables have a random order, and a test with a fixed seed must be repeatable.
        due.sort_by_key(|flight| (flight.plan.target.digest, flight.plan.target.variant));
        // If this task's runtime falls idle half-way, another runtime's task must still wake for the rest.
        let next_probes = due.iter().map(|flight| now + flight.probe_interval());
        let next = later.iter().map(|flight| flight.due()).chain(next_probes).min();
        self.wakes_at.lower_to(next.unwrap_or(Tick::NEVER).max(rested_at));
        self.earlier.notify_waiters();
        for flight in due {
            self.probe(memory, &flight, now);
            if flight.outcome().is_none() && flight.due() >= rested_at {
                self.watch(&flight);
            }
            tokio::task::consume_budget().await;
        }
    }

    fn probe(&self, memory: &Memory<Flights>, flight: &Flight, now: Tick) {
        match flight.probe(now, self.trusts_driver) {
            Health::Fine => {}
            Health::Unattended => _ = table::end(memory, flight, When::Always, Outcome::Unattended, None),
            Health::PastLimit => {
                if table::end(memory, flight, When::Loading, Outcome::PastLimit, None) {
                    note_failure(flight, flight.old().as_deref(), "a load passed its `load_limit`");
                }
            }
        }
    }
}

/// With an old value no caller may ever see the failure, so it is logged. Its text is not: it may hold a key component.
pub(crate) fn note_failure(flight: &Flight, old: Option<&Entry>, what: &str) {
    let name = flight.plan.dependencies.name();
    name.counters.loads_failed.increment();
    if let Some(old) = old {
        old.retries().back_off();
        if name.warnings.is_due() {
            let digest = flight.plan.target.digest;
            tracing::warn!(name = &*name.text, %digest, "{what}; the old value stays for its windows");
        }
    }
}
