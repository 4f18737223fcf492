//! A caller's `soft_timeout` and `timeout`.

use std::pin::Pin;
use std::task::Context;

use tokio::time::{Sleep, sleep};

use super::request::Request;
use crate::time::duration;

pub(super) struct Deadline {
    soft: Pin<Box<Sleep>>,
    hard: Option<Pin<Box<Sleep>>>,
}

/// How much of its patience a caller has used.
pub(super) enum Passed {
    Nothing,
    /// It takes an old value, if there is one.
    Soft,
    /// It takes an old value or an error.
    Hard,
}

impl Deadline {
    /// Counts from now. `None` if the call has no time limit.
    pub fn start(request: &Request) -> Option<Self> {
        let policy = &request.policy;
        let timer = |limit| Box::pin(sleep(duration(limit)));
        let soft = policy.soft_timeout.into_iter().chain(policy.timeout).min()?;
        let hard = policy.timeout.filter(|_| request.options.takes_cache_errors);
        Some(Self { soft: timer(soft), hard: hard.map(timer) })
    }

    /// The task is woken when the answer changes.
    pub fn poll(&mut self, context: &mut Context<'_>) -> Passed {
        if self.hard.as_mut().is_some_and(|hard| hard.as_mut().poll(context).is_ready()) {
            Passed::Hard
        } else if self.soft.as_mut().poll(context).is_ready() {
            Passed::Soft
        } else {
            Passed::Nothing
        }
    }
}
