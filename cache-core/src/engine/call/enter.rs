//! How a call that memory does not answer joins a flight, or creates one. It runs under the shard's lock.

use std::sync::Arc;

use super::look::InMemory;
use super::nesting;
use super::waiter::{Caller, Role, Waiter};
use crate::engine::flight::messages::Joiner;
use crate::engine::flight::plan::{Plan, Purpose};
use crate::engine::flight::shared::{Flight, Start};
use crate::engine::flight::table::Flights;
use crate::engine::serve::demand::{AgeLimit, Demand};
use crate::engine::serve::verdict::{Obstacle, Verdict};
use crate::local::Sequence;
use crate::time::Window;

pub(super) struct Entrant<'a> {
    pub caller: &'a Caller,
    pub demand: Demand,
    /// It takes no result that was asked for before this invalidation.
    pub not_before: Sequence,
    pub uses_store: bool,
}

pub(super) struct Entered {
    pub waiter: Waiter,
    /// The flight had nothing to wait for, so this call has its load.
    pub leads: bool,
}

impl Entrant<'_> {
    pub fn enter(&self, flights: &mut Flights, found: &InMemory) -> Entered {
        let request = &self.caller.request;
        let mut start = Start {
            old: found.entry_if(Verdict::is_sound).cloned(),
            unconfirmed: found.entry_if(|verdict| verdict.obstacle == Some(Obstacle::Unconfirmed)).cloned(),
            ..Start::default()
        };
        if request.policy.sync && !flights.of(&request.target).is_empty() {
            if let Some(waiter) = self.join(flights) {
                return Entered { waiter, leads: false };
            }
            start.queued_behind = flights.blocking(&request.target);
        }
        let entered = self.create(start);
        flights.add(&entered.waiter.flight);
        entered
    }

    /// Joins a flight whose result will do for this call.
    fn join(&self, flights: &Flights) -> Option<Waiter> {
        let Self { caller: Caller { request, .. }, demand: Demand { assurance, .. }, not_before, .. } = *self;
        let is_candidate =
            |plan: &Plan| !plan.is_reserved && plan.dependencies.has_these_early_tags(request.tags.digests());
        let joiner = |flight: &Flight| Joiner { assurance, not_before, is_candidate: is_candidate(&flight.plan) };
        let flight = flights.join(&request.target, request.engine.judge(), joiner)?;
        flight.permit.iter().for_each(|claim| claim.add_caller());
        let role = if is_candidate(&flight.plan) { Role::Candidate } else { Role::Bystander };
        Some(Waiter { flight: Arc::clone(flight), role })
    }

    fn create(&self, start: Start) -> Entered {
        let Self { caller: Caller { request, outer, member }, demand, uses_store, .. } = *self;
        let engine = &request.engine;
        let age = if request.policy.shadow { nesting::age_limit(outer.as_ref(), Window::Fresh) } else { demand.age };
        let purpose = Purpose::Read(AgeLimit { wants_young: demand.age.wants_young, ..age });
        let plan =
            Plan { is_reserved: member.is_some(), assurance: demand.assurance, uses_store, ..request.plan(purpose) };
        let timeout = outer.iter().flat_map(|outer| outer.timeouts()).chain(request.policy.timeout).min();
        let permit = request.claim(member.as_ref().map(|member| &member.batch.claim), outer.is_some(), timeout);
        let leads = engine.shared.is_none() && permit.is_none() && start.queued_behind.is_empty();
        let flight = Flight::new(plan, permit, start, leads.then_some(&engine.trust));
        Entered { waiter: Waiter { flight, role: Role::Creator }, leads }
    }
}
