//! A flight's wait for another pod's load.

use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::engine::flight::machine::When;
use crate::engine::flight::messages::Progress;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::Attempt;
use crate::engine::flight::shared::Flight;
use crate::engine::pod::state::{Engine, Shared};
use crate::key::Token;
use crate::local::{Name, Sequence};
use crate::remote::LEASE_POLL_INTERVAL;
use crate::time::{Millis, Tick, duration};

/// How often a waiter looks again while the holder waits for a third load, so that a cycle is soon found.
const POLL_INTERVAL_IN_CHAIN: Millis = 100;

/// What the store says of the load that has the lease.
pub(crate) struct Holder {
    pub token: Token,
    /// How long its lease has left.
    pub remaining: Millis,
    /// The last load of the key that left its waiters no value.
    pub failed_load: Option<Token>,
    pub wait_chain: Vec<Token>,
}

pub(crate) struct LeaseWait {
    name: Arc<Name>,
    holder: Token,
    has_holder_changed: bool,
    failed_load: Option<Token>,
    since: Sequence,
    give_up_at: Tick,
    began: Instant,
    span: Span,
    outcome: &'static str,
}

impl LeaseWait {
    pub fn begin(flight: &Flight, holder: &Holder, attempt: Attempt) -> Self {
        let (name, digest) = (flight.plan.dependencies.name(), flight.plan.target.digest);
        name.counters.loads_coalesced.increment();
        Self {
            name: Arc::clone(name),
            holder: holder.token,
            has_holder_changed: false,
            failed_load: holder.failed_load,
            since: attempt.since,
            give_up_at: longest_hold(flight),
            began: Instant::now(),
            span: tracing::info_span!("cache.wait", name = &*name.text, %digest, outcome = Empty),
            outcome: "cancelled",
        }
    }

    /// If not, the flight loads without the lease.
    pub fn is_worth_going_on(&mut self, flight: &Flight, holder: &Holder) -> bool {
        if holder.failed_load.is_some() && holder.failed_load != self.failed_load {
            return false;
        }
        if holder.token != self.holder {
            // A holder that died or left has one successor, and the others wait for that. But when
            // invalidations stop holder after holder, waiting would never end.
            let was_invalidated =
                !flight.plan.dependencies.changes(flight.plan.target.digest.fingerprint(), self.since).is_none();
            if was_invalidated || self.has_holder_changed {
                return false;
            }
            self.holder = holder.token;
            self.has_holder_changed = true;
            self.give_up_at = longest_hold(flight);
        }
        Tick::now() < self.give_up_at
    }

    /// Until a wake-up, or until the lease may have run out.
    pub async fn sleep(&self, engine: &Engine, flight: &Flight, holder: Holder) {
        let interval = if holder.wait_chain.is_empty() { LEASE_POLL_INTERVAL } else { POLL_INTERVAL_IN_CHAIN };
        flight.report(Progress::WaitingForPod(holder.wait_chain));
        // Callers that are queued behind this flight can now join it, and need not wait twice.
        let target = &flight.plan.target;
        for other in engine.memory.read(target.hash, |shard| Vec::from_iter(shard.flights.shared(target).cloned())) {
            engine.end_if(&other, When::Queued, Outcome::Abandoned);
        }
        let woken = timeout(duration(interval.min(holder.remaining + 1)), flight.lease_ended.notified());
        _ = woken.instrument(self.span.clone()).await;
    }

    /// `outcome` is a word for the span.
    pub fn end(mut self, outcome: &'static str) {
        self.outcome = outcome;
    }
}

/// Has the flight woken when a lease on its key ends, until the result is dropped. Call it before the store is asked.
pub(crate) fn listen<'a>(shared: &'a Shared, flight: &'a Arc<Flight>) -> impl Drop + 'a {
    let key = flight.plan.target.digest;
    shared.waiting.lock().entry(key).or_default().push(Arc::clone(flight));
    scopeguard::guard((), move |()| {
        let mut waiting = shared.waiting.lock();
        let of_key = waiting.entry(key).or_default();
        of_key.retain(|other| !Arc::ptr_eq(other, flight));
        if of_key.is_empty() {
            waiting.remove(&key);
        }
    })
}

impl Drop for LeaseWait {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        self.name.timings.record_wait(self.began);
    }
}

/// When a holder that is first seen now must have ended.
fn longest_hold(flight: &Flight) -> Tick {
    Tick::now() + flight.plan.load_limit + flight.plan.lease
}
