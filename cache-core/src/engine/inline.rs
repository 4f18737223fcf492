//! Calls whose origin runs on the caller's task, and so may borrow.
//!
//! The engine runs until it needs the origin, and then returns an [`InlineLoad`]. The typed shell
//! polls the origin through that, so only those few lines are compiled for each function.

use std::any::Any;
use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;

use super::call::{Answer, Call, Step};
use super::load::{Load, PollOrigin};
use super::replace;
use super::request::Request;
use super::store::Leader;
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
            Step::Load(leader) => InlineLoad::begin(call, leader),
            Step::RunUncached => Begun::RunUncached,
        }
    })
}

/// Invalidates the key, for a load that is to replace its value.
pub(crate) fn begin_refresh(request: Arc<Request>) -> BoxFuture<'static, Begun> {
    Box::pin(async move {
        match replace::begin(&request, replace::With::Load).await {
            Ok(Some((call, leader))) => InlineLoad::begin(call, leader),
            Ok(None) => Begun::RunUncached,
            Err(error) => Begun::Answered(Answer::Failure(error.into())),
        }
    })
}

pub(crate) struct InlineLoad {
    // The load is dropped first, so that warming sees what it has left.
    load: Load,
    call: Call,
}

impl InlineLoad {
    fn begin(call: Call, leader: Leader) -> Begun {
        Begun::Load(Box::new(Self { load: Load::begin(leader), call }))
    }

    /// Polls the origin, which without a load runs uncached. Gives `None` once it has ended. An
    /// answer comes in place of the origin's, after a panic or a time limit.
    pub fn poll(load: Option<&mut Self>, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Option<Answer>> {
        let Some(Self { load, call }) = load else { return origin(context).map(|()| None) };
        match load.poll(context, origin) {
            Poll::Ready(Ok(())) => Poll::Ready(None),
            Poll::Ready(Err(panic)) => Poll::Ready(Some(call.rescue_or_resume(panic))),
            Poll::Pending => call.poll_deadline(context).map(Some),
        }
    }

    pub fn succeed(self: Box<Self>, value: AnyValue) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let Self { load, mut call } = *self;
            let mut stored = match load.succeed(value) {
                Ok(stored) => pin!(stored),
                Err(panic) => return call.rescue_or_resume(panic),
            };
            poll_fn(|context| match stored.as_mut().poll(context) {
                Poll::Pending => call.poll_deadline(context),
                answer => answer,
            })
            .await
        })
    }

    /// Returns the old value, if that may be served in place of the error.
    pub fn fail(&self, error: &dyn Any) -> Option<Answer> {
        self.load.fail(error);
        self.call.rescue()
    }
}
