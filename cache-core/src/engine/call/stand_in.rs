//! The old value that a caller gets in place of an error, or of a load that takes too long.

use std::sync::Arc;
use std::task::{Context, Poll};

use super::deadline::{Deadline, Passed};
use super::waiter::{Role, Waiter};
use crate::engine::load::answer::{Answer, Source};
use crate::engine::request::description::Request;
use crate::engine::serve::demand::{AgeLimit, Assurance, Demand};
use crate::engine::serve::doubt;
use crate::error::Error;
use crate::local::Entry;
use crate::time::{Tick, Window};

/// Gives the old value, or an error, once one of the caller's time limits has passed.
pub(super) fn poll_deadline(
    deadline: &mut Option<Box<Deadline>>,
    request: &Request,
    waiter: Option<&Waiter>,
    demand: Demand,
    context: &mut Context<'_>,
) -> Poll<Answer> {
    let stand_in = || stand_in(request, waiter?, demand);
    let serve = |old| serve_stand_in(request, old);
    let answer = match deadline.as_mut().map(|deadline| deadline.poll(context)) {
        None | Some(Passed::Nothing) => None,
        Some(Passed::Doubt) => {
            let is_servable = |old: &Arc<Entry>| {
                let now = Tick::now();
                old.window(now) <= Window::Stale
                    && (old.retries().is_excused(now) || request.engine.judge().doubts(old, now))
            };
            return stand_in().filter(is_servable).map(serve).map_or(Poll::Pending, Poll::Ready);
        }
        Some(Passed::Soft) => stand_in().map(serve),
        Some(Passed::Hard) if waiter.is_some_and(|waiter| waiter.flight.is_held_back()) => {
            request.counters().rejected.increment();
            return Poll::Ready(stand_in().map_or_else(|| Answer::Failure(Error::Overloaded.into()), serve));
        }
        Some(Passed::Hard) => Some(stand_in().map_or_else(|| Answer::Failure(Error::Timeout.into()), serve)),
    };
    let Some(answer) = answer else { return Poll::Pending };
    request.counters().timeouts.increment();
    Poll::Ready(answer)
}

/// The flight's old value, if it may be served to this caller in place of an error.
pub(super) fn stand_in(request: &Request, Waiter { flight, role }: &Waiter, demand: Demand) -> Option<Arc<Entry>> {
    let old = flight.old().filter(|_| !request.policy.shadow)?;
    // The creator found the value confirmed, which may be long before another caller joined.
    let assurance = match demand.assurance {
        _ if *role == Role::Creator => Assurance::Given,
        Assurance::Ordinary if flight.has_met_outage() => Assurance::InOutage,
        assurance => assurance,
    };
    let demand = Demand { age: AgeLimit::up_to(Window::IfError), assurance, ..demand };
    request.engine.judge().verdict(&old, demand, Tick::now()).is_within_demand().then_some(old)
}

pub(super) fn serve_stand_in(request: &Request, old: Arc<Entry>) -> Answer {
    let now = Tick::now();
    if request.engine.judge().doubts(&old, now) {
        doubt::excuse(&old, old.retries().excuses(), now);
    }
    count_if_stale(&old);
    Answer::Entry(old, Source::StandIn)
}

/// A value that was not stored has no lifetime, yet it is not stale.
pub(super) fn count_if_stale(entry: &Entry) -> Window {
    let window = entry.window(Tick::now());
    if (Window::Stale..=Window::IfError).contains(&window) {
        entry.name().counters.stale_served.increment();
    }
    window
}
