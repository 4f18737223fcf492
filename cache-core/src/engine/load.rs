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
use super::flight::Flight;
use super::store::{Leader, Storing};
use crate::error::Error;
use crate::value::AnyValue;

/// Polls the origin, and keeps its result when it is ready.
pub(crate) type PollOrigin<'a> = &'a mut dyn FnMut(&mut Context<'_>) -> Poll<()>;

pub(super) type Panic = Box<dyn Any + Send>;

/// Dropping it before its end hands the key to a waiting caller.
pub(super) struct Load {
    leader: Leader,
    span: Span,
    /// `None` once the origin has ended.
    began: Option<Instant>,
    is_watched: bool,
}

impl Load {
    pub fn begin(leader: Leader) -> Self {
        let request = leader.request();
        request.counters().loads_started.increment();
        let id = &request.id;
        let span = tracing::info_span!("cache.load", name = &*id.name, digest = %id.digest, outcome = Empty);
        // A load that blocks in its first poll must still give back its lease or permit in time.
        let is_watched = leader.is_leased() || request.engine.permits.is_capped();
        if is_watched {
            leader.flight().watch();
        }
        Self { leader, span, began: Some(Instant::now()), is_watched }
    }

    pub fn flight(&self) -> &Arc<Flight> {
        self.leader.flight()
    }

    /// After a panic the flight has ended, and its other callers have been told.
    pub fn poll(&mut self, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Result<(), Panic>> {
        let liveness = self.flight().loader();
        liveness.answer(context.waker());
        let polled = self.run_users_code(|| origin(context));
        liveness.reset();
        match polled {
            Ok(Poll::Pending) => {
                if !std::mem::replace(&mut self.is_watched, true) {
                    self.flight().watch();
                }
                Poll::Pending
            }
            ended => {
                self.record_time();
                Poll::Ready(ended.map(drop))
            }
        }
    }

    /// Stores the value. The answer is ready once the store has replied.
    pub fn succeed(self, value: AnyValue) -> Result<impl Future<Output = Answer> + Send, Panic> {
        let prepared = self.run_users_code(|| self.leader.prepare(&*value))?;
        let storing: Storing = self.leader.store(value, prepared);
        Ok(async move {
            let (entry, source) = storing.finish().await;
            self.span.record("outcome", if source == Source::Loaded { "stored" } else { "unstored" });
            drop(self);
            Answer::Entry(entry, source)
        })
    }

    /// The error stays with its caller. The others get what its type allows.
    pub fn fail(&self, error: &dyn Any) {
        let options = &self.leader.request().options;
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
        let result = self.span.in_scope(|| catch_unwind(AssertUnwindSafe(|| self.leader.scope().enter(run))));
        if result.is_err() {
            self.span.record("outcome", "panicked");
            self.leader.fail(Error::Panicked.into(), true);
        }
        result
    }

    fn record_time(&mut self) {
        if let Some(began) = self.began.take() {
            let name = self.leader.request().name();
            let time = began.elapsed();
            name.counters.load_micros.add(time.as_micros() as u64);
            name.timings.record_load(time);
        }
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.record_time();
    }
}
