//! A caller's `soft_timeout` and `timeout`, and its patience with a value that is in doubt.

use std::pin::Pin;
use std::task::Context;

use tokio::time::{Sleep, sleep};

use crate::engine::request::description::Request;
use crate::time::{Millis, duration};

type Timer = Option<Pin<Box<Sleep>>>;

#[derive(Default)]
pub(crate) struct Deadline {
    doubt: Timer,
    soft: Timer,
    hard: Timer,
}

/// How much of its patience a caller has used.
pub(crate) enum Passed {
    Nothing,
    /// It takes an old value that it would have been served, had that not been in doubt.
    Doubt,
    /// It takes an old value, if there is one.
    Soft,
    /// It takes an old value or an error.
    Hard,
}

impl Deadline {
    /// Counts from now. `None` if the call has no time limit.
    pub fn start(request: &Request) -> Option<Self> {
        let policy = &request.policy;
        let soft = policy.soft_timeout.into_iter().chain(policy.timeout).min()?;
        let hard = policy.timeout.filter(|_| request.options.takes_cache_errors);
        Some(Self { doubt: None, soft: timer(soft), hard: hard.and_then(timer) })
    }

    pub fn has_doubt(&self) -> bool {
        self.doubt.is_some()
    }

    /// Counts from now.
    pub fn set_doubt(&mut self, patience: Millis) {
        self.doubt = timer(patience);
    }

    /// The task is woken when the answer changes.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Passed {
        let mut has_passed =
            |timer: &mut Timer| timer.as_mut().is_some_and(|timer| timer.as_mut().poll(context).is_ready());
        if has_passed(&mut self.hard) {
            Passed::Hard
        } else if has_passed(&mut self.soft) {
            Passed::Soft
        } else if has_passed(&mut self.doubt) {
            Passed::Doubt
        } else {
            Passed::Nothing
        }
    }
}

fn timer(limit: Millis) -> Timer {
    Some(Box::pin(sleep(duration(limit))))
}
