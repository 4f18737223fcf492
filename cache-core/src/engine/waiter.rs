//! One caller's part in a flight: it takes the steps that need the user's code.

use std::sync::Arc;

use super::batch::Member;
use super::flight::{Action, Fetched, Flight, Purpose};
use super::outcome::Outcome;
use super::prepare::weigh;
use super::request::Request;
use super::scope::LoadScope;
use super::store::Leader;
use super::{doubt, fetch, lifetime};
use crate::local::{Entry, FenceSet};
use crate::time::Tick;

/// Dropping it leaves the flight.
pub(super) struct Waiter {
    /// This caller's own, which may have other options than the flight's.
    pub request: Arc<Request>,
    pub flight: Arc<Flight>,
    pub is_creator: bool,
    /// The load that makes the call.
    pub outer: Option<Arc<LoadScope>>,
    pub member: Option<Arc<Member>>,
}

impl Waiter {
    /// Waits until the flight has ended, which gives `None`, or its load falls to this caller.
    pub async fn wait(&self) -> Option<Leader> {
        let flight = &self.flight;
        loop {
            let changed = flight.changed();
            let action = flight.next_action(self.is_creator, || self.scope_of_load());
            if let Some(member) = &self.member {
                member.set_expected(!matches!(action, Action::WaitForLoad));
            }
            match action {
                Action::Start => fetch::start(flight),
                Action::Decode(fetched) if !self.request.has_code_of(&fetched.late) => {
                    flight.retry_aside(fetched.stored.id)
                }
                Action::DecodeOld(fetched) if !self.request.has_code_of(&fetched.late) => {}
                Action::Decode(fetched) => self.accept(&fetched),
                Action::DecodeOld(fetched) => {
                    let fences = flight.fences_with(Some(&fetched.late), fetched.attempt);
                    if let Some(old) = self.decode(&fetched, fences) {
                        self.keep_as_old(old);
                    }
                }
                Action::Load(scope) => return Some(Leader::new(&self.request, flight, scope)),
                Action::TakeOutcome => return None,
                Action::WaitForOwnTurn | Action::WaitForLoad => {
                    flight.watch();
                    changed.await;
                }
            }
        }
    }

    fn scope_of_load(&self) -> Arc<LoadScope> {
        match &self.member {
            Some(member) => Arc::clone(&member.batch.scope),
            None => LoadScope::new(self.request.engine.id, self.outer.clone()),
        }
    }

    /// Ends the flight with the store's value, or asks again if that is of no use.
    fn accept(&self, fetched: &Fetched) {
        let flight = &self.flight;
        let _if_codec_panics = scopeguard::guard_on_unwind((), |()| _ = flight.end(Outcome::Abandoned, None));
        let fences = flight.fences_of_result(Some(&fetched.late), fetched.attempt);
        match self.decode(fetched, fences) {
            Some(entry) if doubt::calls_for_load(&self.request.engine, &entry, Tick::now()) => {
                // The pod's own copy may be newer, and what another pod loads would be doubted just the same.
                if flight.old().is_none() {
                    self.keep_as_old(entry);
                }
                flight.stop_waiting_for_pod();
                flight.retry_without(fetched.stored.id);
            }
            Some(entry) if self.will_do(&entry, fetched) => {
                self.request.counters().redis_hits.increment();
                flight.end(Outcome::Found(Arc::clone(&entry)), Some(entry));
            }
            Some(too_old) => {
                self.keep_as_old(too_old);
                flight.retry_without(fetched.stored.id);
            }
            None => flight.retry_without(fetched.stored.id),
        }
    }

    /// The store has judged the value by the windows that it was stored with, and this pod's may be shorter.
    fn will_do(&self, entry: &Entry, fetched: &Fetched) -> bool {
        let window = entry.deadlines().at(fetched.attempt.verified.at);
        let is_within_limit = match self.flight.plan.purpose {
            _ if window == fetched.stored.remaining.at(0) => true,
            Purpose::Read(limit) => limit.allows(window, fetched.stored.is_marked),
            Purpose::Refresh | Purpose::Replace => false,
        };
        is_within_limit && self.flight.request.is_young_enough(entry, Tick::now())
    }

    fn keep_as_old(&self, old: Arc<Entry>) {
        self.flight.set_old(Arc::clone(&old));
        self.request.engine.flights.admit(&self.flight, old);
    }

    fn decode(&self, Fetched { stored, terms, attempt, .. }: &Fetched, fences: FenceSet) -> Option<Arc<Entry>> {
        let value = self.request.decode(stored)?;
        let length = stored.bytes.len();
        let weight = weigh(&self.request.options, &*value, Some(length)).unwrap_or(length);
        let deadlines =
            lifetime::of_stored(&self.request, &*value, stored.remaining, *terms).starting(attempt.verified.at);
        let mut verified = attempt.verified;
        if fences.has_tags() {
            // The store knows of the database's writes no better than this pod does.
            verified.at = verified.at.min(self.request.engine.trust.lag().doubted_from());
        }
        let entry = self.flight.entry(value, weight, fences, verified, deadlines);
        if stored.is_marked {
            // The deadlines count the mark already. This tells it from a value that is merely old.
            entry.mark_stale(deadlines.fresh);
        }
        Some(entry)
    }
}

impl Drop for Waiter {
    fn drop(&mut self) {
        self.flight.leave(self.is_creator);
    }
}
