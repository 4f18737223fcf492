//! One caller's part in a flight: it takes the steps that need the user's code.

use std::sync::Arc;

use crate::engine::fetch::decode;
use crate::engine::fetch::read::Fetch;
use crate::engine::flight::machine::When;
use crate::engine::flight::messages::Action;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::shared::Flight;
use crate::engine::load::batch::Member;
use crate::engine::load::leader::Leader;
use crate::engine::request::description::Request;
use crate::engine::tags::context::Context;
use crate::engine::tags::scope::LoadScope;

/// Who makes a call.
#[derive(Clone)]
pub(crate) struct Caller {
    /// This caller's own, which may have other options than that of the flight's creator.
    pub request: Arc<Request>,
    /// The load that makes the call.
    pub outer: Option<Arc<LoadScope>>,
    /// The call's place in its batch.
    pub member: Option<Arc<Member>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Role {
    Creator,
    /// The flight may run this caller's origin.
    Candidate,
    /// It only waits, since the flight is reserved for its creator, or has other tags than this caller's.
    Bystander,
}

/// A caller's place in a flight. The caller must [`leave`](Self::leave) it, unless the flight has ended.
pub(super) struct Waiter {
    pub flight: Arc<Flight>,
    pub role: Role,
}

impl Waiter {
    /// Waits until the flight has ended, which gives `None`, or its load falls to this caller.
    pub async fn wait(&self, caller: &Caller) -> Option<Leader> {
        let (request, flight) = (&caller.request, &self.flight);
        loop {
            let changed = flight.changed();
            let action = flight.next_action(self.role != Role::Bystander, &request.engine.trust);
            let is_own_turn = match action {
                Action::WaitForLoad => false,
                Action::WaitForStore => self.role == Role::Creator,
                _ => true,
            };
            if let Some(member) = &caller.member {
                member.set_expected(is_own_turn);
            }
            match action {
                Action::Fetch(hints) => {
                    Fetch { request: Arc::clone(request), flight: Arc::clone(flight), hints }.start()
                }
                Action::Decode(fetched) => decode::take_value(request, flight, *fetched),
                Action::DecodeOld(fetched) => decode::take_old_value(request, flight, *fetched),
                Action::Load => return Some(self.lead(caller)),
                Action::TakeOutcome => return None,
                Action::WaitForStore | Action::WaitForLoad => changed.await,
            }
        }
    }

    /// For the caller that has the load.
    #[inline]
    pub fn lead(&self, Caller { request, outer, member }: &Caller) -> Leader {
        let context = match member {
            None => Context::of_flight(request, &self.flight, outer.clone()),
            Some(member) => {
                member.set_expected(true);
                member.batch.scope.add(request, &self.flight);
                Context::of_scope(Arc::clone(&member.batch.scope))
            }
        };
        Leader::new(request, &self.flight, context)
    }

    pub fn leave(&self, caller: &Caller) {
        if self.role != Role::Bystander && self.flight.leave() {
            caller.request.engine.end_if(&self.flight, When::Deserted, Outcome::Abandoned);
        }
    }
}
