//! How long a call that is polled may take. Times are in milliseconds.
//!
//! A **turn** is the time for one load to be done and heard of. The queue for permits is as long as
//! there are permits, so a load waits for at most one query before it runs its own. A turn is
//! therefore twice the longest query during the call, and some round trips.
//!
//! Nobody waits for more than two loads, however many invalidations come, so a call gets two turns.
//! Each load that may be nested under it gets two more. Either of the two loads of a cyclic name may
//! be in a cycle, which takes up to 2 s to break.
//!
//! A **setback** is anything that can cost others a load that was under way: a caller that parks or
//! leaves, the idle runtime between two drives, a fault, a crash, a flush, or a load that passes its
//! limit. Each holder in it keeps a key or a permit for at most a lease, and no longer than the
//! setback lasts. The lease in the store may then have to run out too, and the load is done again.
//! So a setback during a call earns it that time, one more lease and one more turn.
//!
//! The store in memory has no deadline of its own. A call is excused while its pod's replies are held.

use super::history::{Fault, Life};
use super::names::{LEASE, Name};
use super::service::Request;

/// To read, to read again after each of the waits for a holder and for a permit, and to commit,
/// both in the caller's pod and in the one that it waits for.
const ROUND_TRIPS: u64 = 8;

/// Timers round up to a millisecond.
const ROUNDING: u64 = 10;

const TO_BREAK_A_CYCLE: u64 = 2_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub from: u64,
    pub to: u64,
}

impl Span {
    pub fn since(from: u64) -> Self {
        Self { from, to: u64::MAX }
    }

    /// The time that the two share, which may be an instant.
    fn overlap(self, other: Self) -> Option<u64> {
        self.to.min(other.to).checked_sub(self.from.max(other.from))
    }
}

/// A call, from when its caller began to poll it for good.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Call {
    pub pod: usize,
    pub request: Request,
    pub span: Span,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setback {
    pub span: Span,
    /// How many callers or tasks stand still in it.
    pub holders: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Waits {
    pub calls: Vec<Call>,
    pub queries: Vec<Span>,
    pub setbacks: Vec<Setback>,
    pub longest_latency: u64,
    /// When parked callers and the idle runtime were polled again, long after the last step.
    pub all_resumed_at: u64,
}

impl Waits {
    pub fn check(&self, pods: &[Life]) {
        assert!(self.calls.len() > 100, "too few calls were timed");
        for call in &self.calls {
            let outlasted_the_run = call.span.from < self.all_resumed_at && call.span.to >= self.all_resumed_at;
            assert!(!outlasted_the_run, "{call:?} ended only once a bystander was polled");
            let took = call.span.to - call.span.from;
            let allowed = self.allowed(call) + time_with_held_replies(&pods[call.pod], call.span);
            assert!(took <= allowed, "{call:?} took {took} ms, and may take {allowed}");
        }
    }

    fn allowed(&self, call: &Call) -> u64 {
        let name = call.request.name();
        let queries = self.queries.iter().filter(|query| query.overlap(call.span).is_some());
        let longest_query = queries.map(|query| query.to - query.from).max().unwrap_or(0);
        let turn = 2 * longest_query + ROUND_TRIPS * 2 * self.longest_latency + ROUNDING;
        let for_cycles = if name == Name::Cyclic { 2 * TO_BREAK_A_CYCLE } else { 0 };

        // A setback that ended just before the call may have left a lease behind.
        let exposed = Span { from: call.span.from.saturating_sub(LEASE), ..call.span };
        let cost = |setback: &Setback| {
            let held = setback.span.overlap(exposed)?.min(setback.holders * LEASE);
            Some(held + LEASE + turn)
        };
        let for_setbacks: u64 = self.setbacks.iter().filter_map(cost).sum();
        name.depth() * 2 * turn + for_cycles + for_setbacks
    }
}

fn time_with_held_replies(life: &Life, during: Span) -> u64 {
    let ends = life.faults.iter().skip(1).map(|(since, _)| since.at).chain([u64::MAX]);
    let held = life.faults.iter().zip(ends).filter(|((_, fault), _)| *fault == Some(Fault::HeldReplies));
    held.filter_map(|((since, _), to)| Span { from: since.at, to }.overlap(during)).sum()
}

#[test]
fn a_call_is_allowed_two_turns_and_what_the_setbacks_during_it_cost() {
    let call = Call { pod: 0, request: Request::One(Name::Stale, 0), span: Span { from: 10_000, to: 20_000 } };
    let queries = vec![Span { from: 0, to: 5_000 }, Span { from: 10_000, to: 10_100 }];
    let mut waits = Waits { queries, ..Waits::default() };
    let turn = 2 * 100 + ROUNDING;
    assert_eq!(waits.allowed(&call), 2 * turn);

    waits.setbacks.push(Setback { span: Span { from: 0, to: 5_000 }, holders: 1 });
    assert_eq!(waits.allowed(&call), 2 * turn);

    waits.setbacks.push(Setback { span: Span::since(0), holders: 1 });
    assert_eq!(waits.allowed(&call), 3 * turn + 2 * LEASE);
}
