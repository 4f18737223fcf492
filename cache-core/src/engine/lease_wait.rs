//! A flight's wait for another pod's load.

use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::fetch::Fetch;
use super::flight::{Attempt, Flight, When};
use super::outcome::Outcome;
use crate::key::Token;
use crate::local::{Name, Sequence};
use crate::remote::Outage;
use crate::time::{Millis, Tick, duration};

/// How often a waiter looks again when nothing wakes it, since a message can be lost.
pub(super) const POLL_INTERVAL: Millis = 500;

/// The same while the holder waits for a third load, so that a cycle is soon found.
const POLL_INTERVAL_IN_CHAIN: Millis = 100;

/// What the store says of the load that has the lease.
pub(super) struct Holder {
    pub token: Token,
    /// How long its lease has left.
    pub remaining: Millis,
    /// The last load of the key that left its waiters no value.
    pub failed_load: Option<Token>,
    pub wait_chain: Vec<Token>,
}

pub(super) struct LeaseWait {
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
        let request = &flight.request;
        request.counters().loads_coalesced.increment();
        let id = &request.id;
        Self {
            name: Arc::clone(&request.variant.name),
            holder: holder.token,
            has_holder_changed: false,
            failed_load: holder.failed_load,
            since: attempt.since,
            give_up_at: longest_hold(flight),
            began: Instant::now(),
            span: tracing::info_span!("cache.wait", name = &*id.name, digest = %id.digest, outcome = Empty),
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
            let was_invalidated = flight.is_touched_since(self.since);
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
    pub async fn sleep(&self, flight: &Flight, holder: Holder) {
        let interval = if holder.wait_chain.is_empty() { POLL_INTERVAL } else { POLL_INTERVAL_IN_CHAIN };
        flight.begin_wait_for_pod(holder.wait_chain);
        // Callers that are queued behind this flight can now join it, and need not wait twice.
        for other in flight.request.engine.flights.shared_with(&flight.request) {
            other.end_if(When::Queued, Outcome::Abandoned, None);
        }
        let woken = timeout(duration(interval.min(holder.remaining + 1)), flight.worker_woken());
        _ = woken.instrument(self.span.clone()).await;
    }

    pub fn end(mut self, result: &Result<Fetch, Outage>) {
        self.outcome = match result {
            Ok(Fetch::Value(_)) => "value",
            Ok(Fetch::LoadUnderLease(_)) => "lease",
            Ok(Fetch::LoadAlone) => "gave_up",
            Ok(Fetch::End(_)) => "rejected",
            Err(_) => "outage",
        };
    }
}

impl Drop for LeaseWait {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        self.name.timings.record_wait(self.began);
    }
}

/// When a holder that is first seen now must have ended.
fn longest_hold(flight: &Flight) -> Tick {
    let policy = &flight.request.policy;
    Tick::now() + policy.load_limit + policy.lease
}
