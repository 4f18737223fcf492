//! A leader's wait for another pod's load.

use std::sync::Arc;

use tokio::time::{Instant, timeout};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::flight::Flight;
use super::turn::{NoLoad, Turn};
use super::{Job, Value};
use crate::clock::{Millis, Tick, duration};
use crate::digest::Token;
use crate::l2::Outage;
use crate::names::Name;

/// The net under pub/sub: how often a waiter looks again when nothing wakes it.
pub(crate) const POLL_INTERVAL: Millis = 500;

pub(super) struct Vigil {
    name: Arc<Name>,
    holder: Token,
    /// How long one holder may take.
    patience: Millis,
    give_up_at: Tick,
    fruitless: Option<Token>,
    began: Instant,
    span: Span,
    outcome: &'static str,
}

impl Vigil {
    pub fn begin<V: Value, E>(job: &Job<V, E>, holder: Token, fruitless: Option<Token>) -> Box<Self> {
        job.counters().loads_coalesced.increment();
        let patience = job.policy.load_limit + job.policy.lease;
        Box::new(Self {
            name: Arc::clone(&job.variant.name),
            holder,
            patience,
            give_up_at: Tick::now() + patience,
            fruitless,
            began: Instant::now(),
            span: tracing::info_span!("cache.wait", name = &*job.place.name, digest = %job.place.digest, outcome = Empty),
            outcome: "cancelled",
        })
    }

    /// False once a load that it waited for left no value, or one holder outstays `load_limit`.
    pub fn goes_on(&mut self, holder: Token, fruitless: Option<Token>) -> bool {
        if self.holder != holder {
            (self.holder, self.give_up_at) = (holder, Tick::now() + self.patience);
        }
        (fruitless.is_none() || fruitless == self.fruitless) && Tick::now() < self.give_up_at
    }

    /// Until a wake-up, or until a lease with this long left may have run out.
    pub async fn wait(&self, flight: &Flight, remaining: Millis) {
        let woken = timeout(duration(POLL_INTERVAL.min(remaining + 1)), flight.nudge.notified());
        _ = woken.instrument(self.span.clone()).await;
    }

    pub fn end(mut self, result: &Result<Turn, Outage>) {
        self.outcome = match result {
            Ok(Turn::Over(NoLoad::Found(_))) => "value",
            Ok(Turn::Over(_)) => "rejected",
            Ok(Turn::Load(Some(_))) => "lease",
            Ok(Turn::Load(None)) => "gave_up",
            Err(_) => "outage",
        };
    }
}

impl Drop for Vigil {
    fn drop(&mut self) {
        self.span.record("outcome", self.outcome);
        self.name.timings.record_wait(self.began);
    }
}
