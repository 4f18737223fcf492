//! Calls whose origin owns what it uses, and so can outlive its caller on a task of its own.

use std::any::Any;
use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;
use tracing::field::Empty;
use tracing::{Instrument, Span};

use super::answer::Answer;
use super::assurance::Assurance;
use super::batch::Member;
use super::call::{Call, Step};
use super::context::{carry_cache_scope, scoped_cache};
use super::fetch;
use super::flight::{Flight, Plan, Purpose};
use super::load::{Load, Panic};
use super::outcome::Outcome;
use super::permits::share;
use super::pod::Engine;
use super::request::Request;
use super::store::Leader;
use super::verify::Check;
use super::waiter::Waiter;
use crate::error::Error;
use crate::local::Entry;
use crate::time::{Millis, Policy, Tick, duration};
use crate::value::{AnyValue, Failure};

/// After a call has seen to an entry's refresh, others leave it alone for this long.
const REFRESH_PAUSE: Millis = 100;

pub(crate) type Origin = BoxFuture<'static, Result<AnyValue, Box<dyn Any + Send>>>;

/// Copies the arguments that the origin needs. Most calls never do. It is given the entry that the result will be
/// compared with, if any.
pub(crate) type MakeOrigin<'a> = Box<dyn FnOnce(Option<&Entry>) -> Origin + Send + 'a>;

/// Where a call's load runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Placement {
    /// On its caller's task, and it ends with the call.
    Caller,
    /// On its caller's task, which spares two wake-ups, and on its own if the caller leaves.
    CallerThenTask,
    /// On its own task, so that a time limit holds even against a load that blocks.
    Task,
}

impl Placement {
    pub fn under(policy: &Policy) -> Self {
        if policy.timeout.or(policy.soft_timeout).is_some() {
            Self::Task
        } else if policy.stale > 0 || policy.refresh.is_some() {
            Self::CallerThenTask
        } else {
            Self::Caller
        }
    }
}

pub(crate) fn read_owned<'a>(
    request: Arc<Request>,
    member: Option<Arc<Member>>,
    placement: Placement,
    make_origin: MakeOrigin<'a>,
) -> BoxFuture<'a, Answer> {
    Box::pin(async move {
        let call = Call::new(request, member, placement != Placement::Caller);
        OwnedCall { call, placement, make_origin: Some(make_origin), cache_scope: scoped_cache() }.run().await
    })
}

struct OwnedCall<'a> {
    call: Call,
    placement: Placement,
    make_origin: Option<MakeOrigin<'a>>,
    cache_scope: Option<Arc<Engine>>,
}

/// A load's answer, or the panic that its caller is to resume.
type Ending = Result<Answer, Panic>;

impl OwnedCall<'_> {
    async fn run(&mut self) -> Answer {
        match self.call.advance().await {
            Step::Answer(answer) => answer,
            Step::ServeAndRefresh(entry, source) => {
                if self.placement != Placement::Caller {
                    self.refresh_in_background(&entry);
                }
                Answer::Entry(entry, source)
            }
            Step::ServeAndVerify(entry, source) => {
                self.verify_in_background(&entry);
                Answer::Entry(entry, source)
            }
            Step::Shadow(entry) => {
                let check = Check::in_shadow(&self.call.request, entry);
                let origin = self.origin_for(Some(&check.entry));
                run_check(check, origin).await.map_or_else(Answer::OwnError, Answer::OwnValue)
            }
            Step::Load(leader) => {
                let answer = self.load(leader).await;
                self.call.conclude(answer)
            }
            Step::RunUncached => self.origin().await.map_or_else(Answer::OwnError, Answer::OwnValue),
        }
    }

    fn origin(&mut self) -> Origin {
        self.origin_for(None)
    }

    fn origin_for(&mut self, checked: Option<&Entry>) -> Origin {
        let make_origin = self.make_origin.take().expect("a call runs its origin at most once");
        carry_cache_scope(self.cache_scope.take(), make_origin(checked))
    }

    fn verify_in_background(&mut self, entry: &Arc<Entry>) {
        let request = &self.call.request;
        let batch = self.call.member.as_ref().map(|member| &*member.batch);
        let Some(check) = Check::sampled(request, entry, batch) else { return };
        let span =
            tracing::info_span!(parent: None, "cache.verify", name = &*request.id.name, digest = %request.id.digest);
        span.follows_from(Span::current());
        let limit = duration(request.policy.load_limit);
        let stop = request.engine.tasks.stop.clone();
        let checked = run_check(check, self.origin_for(Some(entry)));
        let within_limits = async move { _ = stop.run_until_cancelled(timeout(limit, checked)).await };
        spawn_on_callers_runtime(within_limits.instrument(span));
    }

    async fn load(&mut self, leader: Leader) -> Answer {
        let flight = Arc::clone(leader.flight());
        let origin = self.origin();
        let running = Box::pin(run_load(leader, origin).in_current_span());
        let mut running = match self.placement {
            Placement::Caller if !self.call.is_in_doubt() => RunningLoad::Here(running),
            Placement::Caller | Placement::CallerThenTask => RunningLoad::HereUntilDropped(Some(running), flight),
            Placement::Task => RunningLoad::spawn(running, flight),
        };
        let ending = poll_fn(|context| match running.poll(context) {
            Poll::Pending => self.call.poll_deadline(context).map(|answer| Some(Ok(answer))),
            ending => ending,
        });
        match ending.await {
            Some(Ok(error @ Answer::OwnError(_))) => self.call.rescue().unwrap_or(error),
            Some(Ok(answer)) => answer,
            Some(Err(panic)) => self.call.rescue_or_resume(panic),
            None if self.call.request.options.takes_cache_errors => Answer::Failure(Error::Panicked.into()),
            None => self.call.rescue_or_resume(Box::new("the task of a cached load ended without a result")),
        }
    }

    /// Does nothing if a refresh is under way, is backing off, or would be over a cap.
    fn refresh_in_background(&mut self, entry: &Arc<Entry>) {
        let Some(waiter) = create_refresh(&self.call.request, self.call.member.clone(), entry) else { return };
        let id = &self.call.request.id;
        let span =
            tracing::info_span!(parent: None, "cache.refresh", name = &*id.name, digest = %id.digest, outcome = Empty);
        span.follows_from(Span::current());
        let origin = self.origin();
        let flight = Arc::clone(&waiter.flight);
        let refresh = async move {
            load_without_caller(waiter, origin).await;
            Span::current().record("outcome", conclude_refresh(&flight));
        };
        spawn_on_callers_runtime(refresh.instrument(span));
    }
}

/// A caller that leaves before its flight's load has begun leaves a task in its place.
impl Drop for OwnedCall<'_> {
    fn drop(&mut self) {
        if self.placement != Placement::Caller
            && self.make_origin.is_some()
            && !std::thread::panicking()
            && let Some(waiter) = self.call.take_unfinished_flight()
        {
            spawn_on_callers_runtime(load_without_caller(waiter, self.origin()).in_current_span());
        }
    }
}

async fn run_load(leader: Leader, mut origin: Origin) -> Ending {
    let mut load = Load::begin(leader);
    let mut result = None;
    let mut poll_origin = |context: &mut Context<'_>| origin.as_mut().poll(context).map(|ended| result = Some(ended));
    poll_fn(|context| load.poll(context, &mut poll_origin)).await?;
    match result.expect("the origin has ended") {
        Ok(value) => Ok(load.succeed(value)?.await),
        Err(error) => {
            load.fail(&*error);
            Ok(Answer::OwnError(error))
        }
    }
}

/// Boxed, since few calls need its state.
fn run_check(check: Check, mut origin: Origin) -> Origin {
    Box::pin(async move {
        let answer = poll_fn(|context| check.enter(|| origin.as_mut().poll(context))).await;
        match &answer {
            Ok(value) => check.compare(Ok(&**value)),
            Err(error) => check.compare(Err(&**error)),
        }
        answer
    })
}

enum RunningLoad {
    Here(BoxFuture<'static, Ending>),
    HereUntilDropped(Option<BoxFuture<'static, Ending>>, Arc<Flight>),
    Spawned(oneshot::Receiver<Ending>),
}

impl RunningLoad {
    fn spawn(running: BoxFuture<'static, Ending>, flight: Arc<Flight>) -> Self {
        let (mut reply, ending) = oneshot::channel();
        // A task on a runtime that falls idle is never polled, and must not keep the key.
        flight.watch();
        spawn_on_callers_runtime(async move {
            let unwanted = async {
                until_result_is_unwanted(&flight).await;
                reply.closed().await;
            };
            tokio::select! {
                biased;
                ending = running => drop(reply.send(ending)),
                () = unwanted => {}
            }
        });
        Self::Spawned(ending)
    }

    /// `None` if its runtime has ended.
    fn poll(&mut self, context: &mut Context<'_>) -> Poll<Option<Ending>> {
        match self {
            Self::Here(running) => running.as_mut().poll(context).map(Some),
            Self::HereUntilDropped(slot, _) => {
                // Taken out, so that one which panics is not spawned.
                let Some(mut running) = slot.take() else { return Poll::Ready(None) };
                let poll = running.as_mut().poll(context);
                *slot = poll.is_pending().then_some(running);
                poll.map(Some)
            }
            Self::Spawned(ending) => ending.poll_unpin(context).map(Result::ok),
        }
    }
}

impl Drop for RunningLoad {
    fn drop(&mut self) {
        if let Self::HereUntilDropped(running, flight) = self
            && let Some(running) = running.take()
        {
            Self::spawn(running, Arc::clone(flight));
        }
    }
}

/// Takes a caller's part in a flight, for the sake of the cache alone.
async fn load_without_caller(waiter: Waiter, origin: Origin) {
    let take_part = async {
        match waiter.wait().await {
            Some(leader) => _ = run_load(leader, origin).await,
            None => drop(origin),
        }
    };
    tokio::select! {
        biased;
        () = take_part => {}
        () = until_result_is_unwanted(&waiter.flight) => {}
    }
}

/// Completes once the cache would no longer take the result of the flight's load.
async fn until_result_is_unwanted(flight: &Flight) {
    let given_up = async {
        loop {
            let changed = flight.changed();
            match flight.outcome() {
                None => changed.await,
                Some(Outcome::PastLimit | Outcome::Unattended) => return,
                Some(_) => pending().await,
            }
        }
    };
    flight.request.engine.tasks.stop.run_until_cancelled(given_up).await;
}

/// Outside a runtime, as in a late `Drop`, the task is dropped.
fn spawn_on_callers_runtime(task: impl Future<Output = ()> + Send + 'static) {
    if let Ok(runtime) = Handle::try_current() {
        runtime.spawn(task);
    }
}

fn create_refresh(request: &Arc<Request>, member: Option<Arc<Member>>, entry: &Arc<Entry>) -> Option<Waiter> {
    let engine = &request.engine;
    let now = Tick::now();
    if !entry.may_refresh(now) || engine.tasks.stop.is_cancelled() {
        return None;
    }
    entry.pause_refreshes_until(now + REFRESH_PAUSE);
    let batch = member.as_ref().map(|member| Arc::clone(&member.batch));
    let take_slot = || Arc::clone(&engine.background_slots).try_acquire_owned().ok();
    let slot = share(batch.as_ref().map(|batch| &batch.background_slot), take_slot)?;
    let flight = engine.flights.create_if_idle(request, || {
        let is_replaced = request.in_memory().is_some_and(|held| !Arc::ptr_eq(&held, entry));
        let plan = Plan {
            purpose: Purpose::Refresh,
            is_shared: request.policy.sync,
            assurance: Assurance::Ordinary,
            uses_store: true,
            batch,
        };
        let mut flight = (!is_replaced).then(|| Flight::new(request, plan))?;
        // Without its place in memory, the entry may have been invalidated before this flight existed.
        flight.prepare(request.in_memory(), None, Some(slot));
        Some(flight)
    })?;
    let waiter = Waiter { request: Arc::clone(request), flight, is_creator: true, outer: None, member };
    waiter.flight.watch();
    // A background load never queues: the next call tries again.
    fetch::try_permit(&waiter.flight).then_some(waiter)
}

/// Decides when the old value may be refreshed again, and returns the outcome for the span.
fn conclude_refresh(flight: &Flight) -> &'static str {
    let old = flight.old();
    let pause_for = |pause: Millis| {
        if let Some(old) = &old {
            old.pause_refreshes_until(Tick::now() + pause.max(REFRESH_PAUSE));
        }
    };
    match flight.outcome() {
        Some(Outcome::Found(_) | Outcome::Unverified(_)) => "value",
        Some(Outcome::Stored(_)) => "stored",
        Some(Outcome::Unstored(..)) => "unstored",
        Some(Outcome::Failed(Failure { error: Error::Unavailable { .. } | Error::Overloaded, .. })) => {
            if let Some(old) = &old {
                old.back_off();
            }
            "rejected"
        }
        Some(Outcome::LeftToAnotherPod) => {
            pause_for(REFRESH_PAUSE);
            "deferred"
        }
        Some(Outcome::BackedOff(pause)) => {
            pause_for(*pause);
            "deferred"
        }
        _ => "failed",
    }
}
