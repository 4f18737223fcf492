//! Calls whose origin runs on the caller's task, and so may borrow.
//!
//! The engine runs until it needs the origin, and then returns a [`BorrowedRun`]. The typed shell polls the origin
//! through that, so only those few lines are compiled for each function.

use std::any::Any;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};

use super::read::Call;
use super::replace::{self, Confirmed, With};
use super::steps::{self, Work};
use crate::engine::load::answer::Answer;
use crate::engine::load::run::{Load, PollOrigin};
use crate::engine::request::description::Request;
use crate::value::AnyValue;

/// The error is the answer of a call that does not need its origin.
pub(crate) type Begun = Result<Box<BorrowedRun>, Answer>;

pub(crate) fn begin_read(request: Arc<Request>) -> BoxFuture<'static, Begun> {
    Box::pin(async move {
        let mut call = Call::new(request, None, false);
        let step = call.advance().await;
        Ok(Box::new(BorrowedRun { work: steps::interpret(&mut call, step, None)?, call, confirmed: None }))
    })
}

/// Invalidates the key, for a load that is to replace its value.
pub(crate) fn begin_refresh(request: Arc<Request>) -> BoxFuture<'static, Begun> {
    Box::pin(async move {
        let confirmed = request.engine.confirmation().wait().boxed().shared();
        let mut call = Call::new(request, None, false).without_deadline();
        let leader = replace::begin(&mut call, With::Load(confirmed.clone())).await;
        let leader = leader.map_err(|error| Answer::Failure(error.into()))?;
        let confirmed = leader.is_some().then_some(confirmed);
        let work = leader.map_or(Work::Uncached, |leader| Work::Load(Load::begin(leader)));
        Ok(Box::new(BorrowedRun { work, call, confirmed }))
    })
}

/// A run of the origin on its caller's task.
pub(crate) struct BorrowedRun {
    // The load is dropped first, so that warming sees what it has left.
    work: Work,
    call: Call,
    /// For a refresh.
    confirmed: Option<Confirmed>,
}

impl BorrowedRun {
    /// As [`Work::poll`].
    pub fn poll(&mut self, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Option<Answer>> {
        self.work.poll(&mut self.call, context, origin)
    }

    pub fn succeed(mut self: Box<Self>, value: AnyValue) -> BoxFuture<'static, Answer> {
        Box::pin(async move {
            let answer = self.work.succeed(&mut self.call, value).await;
            OptionFuture::from(self.confirmed.take()).await;
            answer
        })
    }

    /// As [`Work::fail`].
    pub fn fail(&mut self, error: &dyn Any) -> Option<Answer> {
        self.work.fail(&mut self.call, error)
    }
}
