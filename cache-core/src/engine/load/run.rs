//! One run of the origin.
//!
//! The engine cannot hold the origin's future, which may borrow and need not be `Send`. So whoever
//! has it polls it through a [`Load`], and hands back the result.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::task::{Context, Poll};

use tokio::time::Instant;
use tracing::Span;
use tracing::field::Empty;

use super::answer::{Answer, Source};
use super::leader::Leader;
use crate::admission::Ending;
use crate::engine::flight::shared::Flight;
use crate::error::Error;
use crate::value::AnyValue;

/// Polls the origin, and keeps its result when it is ready.
pub(crate) type PollOrigin<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

pub(crate) type Panic = Box<dyn Any + Send>;

/// Dropping it before its end hands the key to a waiting caller.
pub(crate) struct Load {
    leader: Leader,
    span: Span,
    /// `None` once the origin has ended.
    began: Option<Instant>,
}

impl Load {
    pub fn begin(leader: Leader) -> Self {
        let request = &leader.request;
        request.counters().loads_started.increment();
        if let Some(turn) = leader.flight.turn() {
            turn.begin();
        }
        let id = &request.id;
        let span = tracing::info_span!("cache.load", name = &*id.name, digest = %id.digest, outcome = Empty);
        Self { leader, span, began: Some(Instant::now()) }
    }

    pub fn flight(&self) -> &Arc<Flight> {
        &self.leader.flight
    }

    pub fn is_running(&self) -> bool {
        self.began.is_some()
    }

    /// After a panic the flight has ended, and its other callers have been told.
    pub fn poll(&mut self, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Result<(), Panic>> {
        let waker = context.waker();
        let mut poll = || match self.run_users_code(|| origin(&mut Context::from_waker(waker))) {
            Ok(polled) => polled.map(Ok),
            Err(panic) => Poll::Ready(Err(panic)),
        };
        let ended = std::task::ready!(self.flight().loader.answering(waker, &mut poll));
        self.record_time();
        Poll::Ready(ended)
    }

    /// Stores the value, and waits until the store has replied.
    pub async fn succeed(&self, value: AnyValue) -> Result<Answer, Panic> {
        self.end_turn(Ending::Succeeded);
        let prepared = self.run_users_code(|| self.leader.prepare(&*value))?;
        let answer = self.leader.answer_with(self.leader.store(value, prepared)).await;
        self.span
            .record("outcome", if matches!(answer, Answer::Entry(_, Source::Loaded)) { "stored" } else { "unstored" });
        Ok(answer)
    }

    /// The error stays with its caller. The others get what its type allows.
    pub fn fail(&self, error: &dyn Any) {
        self.end_turn(Ending::Failed);
        let options = &self.leader.request.options;
        let cloned = options.clone_error.as_ref().and_then(|clone| clone.call(error));
        let failure = cloned.unwrap_or_else(|| (options.error.share)(error));
        let is_definite = || options.evict_on.as_ref().is_some_and(|evict_on| evict_on.call(error));
        if self.flight().has_had_old() && is_definite() {
            self.span.record("outcome", "evicted");
            self.leader.evict(failure);
        } else {
            self.span.record("outcome", "failed");
            let filter = options.error_ttl_if.as_ref().filter(|(error_type, _)| *error_type == error.type_id());
            let may_remember = filter.is_none_or(|(_, accepts)| accepts.call(error));
            self.leader.fail(failure, may_remember);
        }
    }

    fn run_users_code<R>(&self, run: impl FnOnce() -> R) -> Result<R, Panic> {
        let result = self.span.in_scope(|| catch_unwind(AssertUnwindSafe(|| self.leader.enter(run))));
        if result.is_err() {
            self.end_turn(Ending::Failed);
            self.span.record("outcome", "panicked");
            self.leader.fail(Error::Panicked.into(), true);
        }
        result
    }

    #[inline]
    fn end_turn(&self, ending: Ending) {
        if let Some(claim) = &self.flight().permit {
            claim.end_turn(ending);
        }
    }

    fn record_time(&mut self) {
        if let Some(began) = self.began.take() {
            let name = self.leader.request.name();
            let time = began.elapsed();
            name.counters.load_micros.add(time.as_micros() as u64);
            name.timings.record_load(time);
            name.gate.note_time(time);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.record_time();
    }
}
