//! What the relay has read and not yet sent.

use std::collections::VecDeque;

use super::sender::NOTICES_AT_ONCE;
use crate::remote::Notice;

/// Past this the relay reads no further until it has sent some.
const MAX_NOTICES: usize = 200_000;

/// Stretches of the log, each with the position at its end. The oldest is first.
pub(super) struct Backlog<P>(VecDeque<(P, VecDeque<Notice>)>);

impl<P> Backlog<P> {
    pub fn new() -> Self {
        Self(VecDeque::new())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn is_full(&self) -> bool {
        self.0.iter().map(|(_, notices)| notices.len()).sum::<usize>() > MAX_NOTICES
    }

    pub fn end(&self) -> Option<&P> {
        self.0.back().map(|(position, _)| position)
    }

    pub fn push(&mut self, position: P, notices: Vec<Notice>) {
        self.0.push_back((position, notices.into()));
    }

    /// Takes some of the newest, so that a small write does not queue behind a large one, and some of the oldest.
    pub fn take_batch(&mut self) -> Vec<Notice> {
        let mut batch = Vec::new();
        if let Some((_, newest)) = self.0.back_mut() {
            batch.extend(newest.drain(..newest.len().min(NOTICES_AT_ONCE)));
        }
        let limit = batch.len() + NOTICES_AT_ONCE;
        for (_, notices) in &mut self.0 {
            batch.extend(notices.drain(..notices.len().min(limit - batch.len())));
        }
        batch
    }

    /// Removes the stretches up to the first that has notices left, and returns where they end.
    pub fn take_finished(&mut self) -> Option<P> {
        let finished = self.0.iter().take_while(|(_, notices)| notices.is_empty()).count();
        self.0.drain(..finished).next_back().map(|(position, _)| position)
    }
}
