//! Calls whose origin runs on the caller's task, and so may borrow.
//!
//! The engine runs until it needs the origin, and then returns an [`InlineLoad`]. The typed shell
//! polls the origin through that, so only those few lines are compiled for each function.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::future::BoxFuture;

use super::answer::{Answer, Source};
use super::call::{Call, Step};
use super::load::{Load, PollOrigin};
use super::request::Request;
use super::verify::Check;
use super::{context, replace};
use crate::value::AnyValue;

pub(crate) enum Begun {
    Answered(Answer),
    Load(Box<InlineLoad>),
    RunUncached,
}

pub(crate) fn begin_read(request: Arc<Request>) -> BoxFuture<'static, Begun> {
    Box::pin(async move {
        let mut call = Call::new(request, None, false);
        match call.advance().await {
            Step::Answer(answer) => Begun::Answered(answer),
            Step::ServeAndRefresh(entry, source) => Begun::Answered(Answer::Entry(entry, source)),
            Step::ServeAndVerify(entry, source) => {
                let check = match context::load() {
                    Some(_) => Check::sampled_inside_load(&call.request, &entry),
                    None => Check::sampled(&call.request, &entry, None),
                };
                match check {
                    Some(check) => InlineLoad::begin(call, Work::Verify(check, source)),
                    None => Begun::Answered(Answer::Entry(entry, source)),
                }
            }
            Step::Shadow(entry) => {
                let check = Check::in_shadow(&call.request, entry);
                InlineLoad::begin(call, Work::Shadow(check))
            }
            Step::Load(leader) => {
                call.begin_borrowed_load();
                InlineLoad::begin(call, Work::Load(Load::begin(leader)))
            }
            Step::RunUncached => Begun::RunUncached,
        }
    })
}

/// Invalidates the key, for a load that is to replace its value.
pub(crate) fn begin_refresh(request: Arc<Request>) -> BoxFuture<'static, Begun> {
    Box::pin(async move {
        match replace::begin(&request, replace::With::Load).await {
            Ok(Some((call, leader))) => InlineLoad::begin(call, Work::Load(Load::begin(leader))),
            Ok(None) => Begun::RunUncached,
            Err(error) => Begun::Answered(Answer::Failure(error.into())),
        }
    })
}

/// A run of the origin on its caller's task.
pub(crate) struct InlineLoad {
    // The load is dropped first, so that warming sees what it has left.
    work: Work,
    call: Call,
}

enum Work {
    Load(Load),
    /// The caller gets the origin's answer.
    Shadow(Check),
    /// An origin that borrows cannot run in the background. So the caller waits for it, and then gets the
    /// cached value, whatever the origin did.
    Verify(Check, Source),
}

impl InlineLoad {
    fn begin(call: Call, work: Work) -> Begun {
        Begun::Load(Box::new(Self { work, call }))
    }

    /// Polls the origin, which without a load runs uncached. Gives `None` once it has ended. An
    /// answer comes in place of the origin's, after a panic or a time limit.
    pub fn poll(load: Option<&mut Self>, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Option<Answer>> {
        let Some(Self { work, call }) = load else { return origin(context).map(|()| None) };
        let instead = match work {
            Work::Load(load) => match load.poll(context, origin) {
                Poll::Ready(Ok(())) => return Poll::Ready(None),
                Poll::Ready(Err(panic)) => call.rescue_or_resume(panic),
                Poll::Pending => ready!(call.poll_deadline(context)),
            },
            Work::Shadow(check) => return check.enter(|| origin(context)).map(|()| None),
            Work::Verify(check, source) => {
                match catch_unwind(AssertUnwindSafe(|| check.enter(|| origin(context)))) {
                    Ok(Poll::Ready(())) => return Poll::Ready(None),
                    Ok(Poll::Pending) => ready!(call.poll_patience(context)),
                    Err(_reported_by_the_hook) => {}
                }
                Answer::Entry(Arc::clone(&check.entry), *source)
            }
        };
        Poll::Ready(Some(call.conclude(instead)))
    }

    pub fn succeed(self: Box<Self>, value: AnyValue) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let Self { work, mut call } = *self;
            let answer = match work {
                Work::Load(load) => store(load, value, &mut call).await,
                Work::Shadow(check) => {
                    check.compare(Ok(&*value));
                    return Answer::OwnValue(value);
                }
                Work::Verify(check, source) => {
                    check.compare(Ok(&*value));
                    Answer::Entry(Arc::clone(&check.entry), source)
                }
            };
            call.conclude(answer)
        })
    }

    /// Returns the old value, if that may be served in place of the error.
    pub fn fail(&mut self, error: &dyn Any) -> Option<Answer> {
        match &self.work {
            Work::Load(load) => {
                load.fail(error);
                self.call.conclude_with_own_error();
                self.call.rescue().map(|old| self.call.conclude(old))
            }
            Work::Shadow(check) => {
                check.compare(Err(error));
                None
            }
            Work::Verify(check, source) => {
                check.compare(Err(error));
                Some(Answer::Entry(Arc::clone(&check.entry), *source))
            }
        }
    }
}

async fn store(load: Load, value: AnyValue, call: &mut Call) -> Answer {
    let mut stored = match load.succeed(value) {
        Ok(stored) => pin!(stored),
        Err(panic) => return call.rescue_or_resume(panic),
    };
    poll_fn(|context| match stored.as_mut().poll(context) {
        Poll::Pending => call.poll_deadline(context),
        answer => answer,
    })
    .await
}
