//! Calls whose origin owns what it uses, and so can outlive its caller on a task of its own.

use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::oneshot;
use tracing::Instrument;

use super::background::{self, Origin, Part};
use super::read::Call;
use super::steps::{self, Background, Work};
use crate::engine::load::answer::Answer;
use crate::engine::load::batch::Member;
use crate::engine::load::run::{Load, Panic};
use crate::engine::pod::scoped::{carry_cache_scope, scoped_cache};
use crate::engine::pod::state::Engine;
use crate::engine::request::description::Request;
use crate::error::Error;
use crate::local::Entry;
use crate::time::Policy;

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
        let source = OriginSource { make: Some(make_origin), cache_scope: scoped_cache() };
        OwnedCall { running: None, call, placement, source }.run().await
    })
}

struct OwnedCall<'a> {
    // The load is dropped first, so that warming sees what it has left.
    running: Option<(Work, Origin)>,
    call: Call,
    placement: Placement,
    source: OriginSource<'a>,
}

struct OriginSource<'a> {
    make: Option<MakeOrigin<'a>>,
    cache_scope: Option<Arc<Engine>>,
}

impl OriginSource<'_> {
    fn origin(&mut self, checked: Option<&Entry>) -> Origin {
        let make = self.make.take().expect("a call runs its origin at most once");
        carry_cache_scope(self.cache_scope.take(), make(checked))
    }
}

impl OwnedCall<'_> {
    async fn run(&mut self) -> Answer {
        let Self { running, call, placement, source } = self;
        let step = call.advance().await;
        let background =
            Background { may_refresh: *placement != Placement::Caller, origin: &mut |it| source.origin(it) };
        let work = match steps::interpret(call, step, Some(background)) {
            Ok(work) => work,
            Err(answer) => return answer,
        };
        let origin = source.origin(work.checked());
        let (work, origin) = match work {
            Work::Load(load) if *placement == Placement::Task => {
                let ending = spawn_load(call.request(), load, origin);
                return Box::pin(wait_for_task(call, ending)).await;
            }
            work => running.insert((work, origin)),
        };
        let mut result = None;
        let mut poll_origin = |context: &mut Context<'_>| origin.as_mut().poll(context).map(|it| result = Some(it));
        if let Some(instead) = poll_fn(|context| work.poll(call, context, &mut poll_origin)).await {
            return instead;
        }
        match result.expect("the origin has ended") {
            Ok(value) => work.succeed(call, value).await,
            Err(error) => work.fail(call, &*error).unwrap_or(Answer::OwnError(error)),
        }
    }
}

/// A caller that leaves before its load has ended leaves a task in its place.
impl Drop for OwnedCall<'_> {
    fn drop(&mut self) {
        let outlives_caller = self.placement != Placement::Caller;
        if matches!(&self.running, Some((Work::Load(load), _)) if load.is_running()) {
            if (outlives_caller || self.call.is_in_doubt())
                && let Some((Work::Load(load), origin)) = self.running.take()
            {
                spawn_load(self.call.request(), load, origin);
            }
        } else if outlives_caller
            && self.source.make.is_some()
            && !std::thread::panicking()
            && let Some(waiter) = self.call.take_unfinished_flight()
        {
            let part = Part { caller: self.call.caller.clone(), waiter };
            background::spawn(part.load(self.source.origin(None)).in_current_span());
        }
    }
}

/// Gives the load's answer, or the panic that its caller is to resume.
fn spawn_load(request: &Request, load: Load, origin: Origin) -> oneshot::Receiver<Result<Answer, Panic>> {
    let (mut reply, ending) = oneshot::channel();
    let (engine, flight) = (Arc::clone(&request.engine), Arc::clone(load.flight()));
    let task = async move {
        let unwanted = async {
            background::until_result_is_unwanted(&engine, &flight).await;
            reply.closed().await;
        };
        tokio::select! {
            biased;
            ending = background::finish(load, origin) => drop(reply.send(ending)),
            () = unwanted => {}
        }
    };
    background::spawn(task.in_current_span());
    ending
}

async fn wait_for_task(call: &mut Call, mut ending: oneshot::Receiver<Result<Answer, Panic>>) -> Answer {
    let poll = |context: &mut Context<'_>| match ending.poll_unpin(context) {
        Poll::Pending => call.poll_deadline(context).map(|answer| Ok(Ok(answer))),
        ending => ending,
    };
    let answer = match poll_fn(poll).await {
        Ok(Ok(error @ Answer::OwnError(_))) => call.rescue().unwrap_or(error),
        Ok(Ok(answer)) => answer,
        Ok(Err(panic)) => call.rescue_or_resume(panic),
        Err(_runtime_ended) if call.request().options.takes_cache_errors => Answer::Failure(Error::Panicked.into()),
        Err(_runtime_ended) => call.rescue_or_resume(Box::new("the task of a cached load ended without a result")),
    };
    call.conclude(answer)
}
