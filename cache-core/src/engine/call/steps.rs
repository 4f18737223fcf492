//! The one interpreter of a call's steps, for origins that borrow and for those that own what they use.

use std::any::Any;
use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::background::{self, Origin};
use super::read::{Call, Step};
use crate::engine::load::answer::{Answer, Source};
use crate::engine::load::run::{Load, PollOrigin};
use crate::engine::load::verify::Check;
use crate::engine::tags::context;
use crate::local::Entry;
use crate::value::AnyValue;

/// What a call's origin is run for.
pub(super) enum Work {
    Load(Load),
    /// The caller gets the origin's answer, which is compared with the cached value.
    Shadow(Box<Check>),
    /// An origin that borrows cannot run in the background. So the caller waits for it, and then gets the
    /// cached value, whatever the origin did.
    Verify(Box<Check>, Source),
    Uncached,
}

/// What a call whose origin owns what it uses can do in the background.
pub(super) struct Background<'a> {
    pub may_refresh: bool,
    /// Makes the origin. It is given the entry that the result will be compared with, if any.
    pub origin: &'a mut dyn FnMut(Option<&Entry>) -> Origin,
}

/// Gives the work that the call's origin has to do, or else the call's answer.
#[inline]
pub(super) fn interpret(call: &mut Call, step: Step, background: Option<Background<'_>>) -> Result<Work, Answer> {
    let answer = match (step, background) {
        (Step::Answer(answer), _) => answer,
        (Step::ServeAndRefresh(entry, source), background) => {
            if let Some(Background { may_refresh: true, origin }) = background {
                background::refresh(&call.caller, &entry, || origin(None));
            }
            Answer::Entry(entry, source)
        }
        (Step::ServeAndVerify(entry, source), Some(Background { origin, .. })) => {
            background::verify(&call.caller, &entry, || origin(Some(&entry)));
            Answer::Entry(entry, source)
        }
        (Step::ServeAndVerify(entry, source), None) => {
            call.note_outcome(source.outcome());
            let check = match context::load() {
                Some(_) => Check::sampled_inside_load(call.request(), &entry),
                None => Check::sampled(call.request(), &entry, None),
            };
            return check.map(|check| Work::Verify(Box::new(check), source)).ok_or(Answer::Entry(entry, source));
        }
        (Step::Shadow(entry), _) => {
            call.note_outcome("shadowed");
            return Ok(Work::Shadow(Box::new(Check::in_shadow(call.request(), entry))));
        }
        (Step::Load(leader), background) => {
            if background.is_none() {
                call.begin_borrowed_load();
            }
            return Ok(Work::Load(Load::begin(leader)));
        }
        (Step::RunUncached, _) => return Ok(Work::Uncached),
    };
    Err(call.conclude(answer))
}

impl Work {
    /// The cached value that the origin's answer will be compared with.
    pub fn checked(&self) -> Option<&Entry> {
        match self {
            Self::Shadow(check) | Self::Verify(check, _) => Some(&check.entry),
            Self::Load(_) | Self::Uncached => None,
        }
    }

    /// Polls the origin, and gives `None` once it has ended. After a panic or a time limit, an answer comes in place
    /// of the origin's.
    pub fn poll(&mut self, call: &mut Call, context: &mut Context<'_>, origin: PollOrigin<'_>) -> Poll<Option<Answer>> {
        let instead = match self {
            Self::Load(load) => match load.poll(context, origin) {
                Poll::Ready(Ok(())) => return Poll::Ready(None),
                Poll::Ready(Err(panic)) => call.rescue_or_resume(panic),
                Poll::Pending => ready!(call.poll_deadline(context)),
            },
            Self::Shadow(check) => return check.enter(|| origin(context)).map(|()| None),
            Self::Verify(check, source) => {
                match catch_unwind(AssertUnwindSafe(|| check.enter(|| origin(context)))) {
                    Ok(Poll::Ready(())) => return Poll::Ready(None),
                    Ok(Poll::Pending) => ready!(call.poll_patience(context)),
                    Err(_reported_by_the_hook) => {}
                }
                Answer::Entry(Arc::clone(&check.entry), *source)
            }
            Self::Uncached => return origin(context).map(|()| None),
        };
        Poll::Ready(Some(call.conclude(instead)))
    }

    pub async fn succeed(&self, call: &mut Call, value: AnyValue) -> Answer {
        let answer = match self {
            Self::Load(load) => {
                let mut stored = pin!(load.succeed(value));
                let poll = |context: &mut Context<'_>| match stored.as_mut().poll(context) {
                    Poll::Ready(answer) => Poll::Ready(answer.unwrap_or_else(|panic| call.rescue_or_resume(panic))),
                    Poll::Pending => call.poll_deadline(context),
                };
                poll_fn(poll).await
            }
            Self::Shadow(check) => {
                check.compare(Ok(&*value));
                return Answer::OwnValue(value);
            }
            Self::Verify(check, source) => {
                check.compare(Ok(&*value));
                Answer::Entry(Arc::clone(&check.entry), *source)
            }
            Self::Uncached => return Answer::OwnValue(value),
        };
        call.conclude(answer)
    }

    /// Returns the old value, if that may be served in place of the error.
    pub fn fail(&self, call: &mut Call, error: &dyn Any) -> Option<Answer> {
        match self {
            Self::Load(load) => {
                load.fail(error);
                call.note_outcome("failed");
                call.rescue().map(|old| call.conclude(old))
            }
            Self::Shadow(check) => {
                check.compare(Err(error));
                None
            }
            Self::Verify(check, source) => {
                check.compare(Err(error));
                Some(Answer::Entry(Arc::clone(&check.entry), *source))
            }
            Self::Uncached => None,
        }
    }
}
