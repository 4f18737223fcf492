//! Which writers may return, given the roster and the answers so far.

use std::collections::VecDeque;

use foldhash::HashMap;
use tokio::sync::oneshot;

use crate::key::Token;
use crate::remote::Listed;
use crate::time::Tick;

/// A pod's tokens only grow. So a roll call whose number is at least a writer's came after that writer's notices.
#[derive(Default)]
pub(super) struct Attendance {
    /// In the order of their numbers.
    writers: VecDeque<Writer>,
    /// The number of the last roll call, whatever came of it.
    last_call: Option<Token>,
    /// The last roll call that brought a roster with no pod missing, and the other pods on that.
    roll: Option<(Token, Vec<Listed>)>,
    /// The greatest number that each pod has answered.
    answers: HashMap<Token, Token>,
}

struct Writer {
    number: Token,
    came_at: Tick,
    is_counted_as_slow: bool,
    release: oneshot::Sender<()>,
}

impl Attendance {
    /// The channel closes when the writer may return.
    pub fn add_writer(&mut self, number: Token, now: Tick) -> oneshot::Receiver<()> {
        let (release, released) = oneshot::channel();
        let place = self.writers.partition_point(|writer| writer.number <= number);
        self.writers.insert(place, Writer { number, came_at: now, is_counted_as_slow: false, release });
        // The answers to a roll call that went with its notices may have come first.
        self.release();
        released
    }

    /// Forgets the writers that have stopped waiting.
    pub fn has_writers(&mut self) -> bool {
        while self.writers.front().is_some_and(|writer| writer.release.is_closed()) {
            self.writers.pop_front();
        }
        !self.writers.is_empty()
    }

    pub fn last_call(&self) -> Option<Token> {
        self.last_call
    }

    pub fn has_writer_without_call(&self) -> bool {
        self.writers.back().is_some_and(|writer| Some(writer.number) > self.last_call)
    }

    pub fn has_writer_up_to(&self, number: Option<Token>) -> bool {
        self.writers.front().is_some_and(|writer| Some(writer.number) <= number)
    }

    pub fn note_call(&mut self, number: Token) {
        self.last_call = self.last_call.max(Some(number));
    }

    /// `others` are the other pods on a roster that lacks none.
    pub fn note_roster(&mut self, number: Token, others: impl Iterator<Item = Listed>) {
        if self.roll.as_ref().is_some_and(|(known, _)| *known >= number) {
            return;
        }
        let others = Vec::from_iter(others);
        self.answers = others.iter().filter_map(|pod| Some((pod.id, *self.answers.get(&pod.id)?))).collect();
        self.roll = Some((number, others));
        self.release();
    }

    /// Says whether that lets any writer return.
    pub fn note_answer(&mut self, pod: Token, number: Token) -> bool {
        let answered = self.answers.entry(pod).or_insert(number);
        *answered = number.max(*answered);
        self.release()
    }

    /// Calls `count` with each pod that holds up a writer who came before this moment, once for each such writer.
    pub fn count_slow(&mut self, moment: Tick, mut count: impl FnMut(&Listed)) {
        let Some((_, pods)) = &self.roll else { return };
        let slow = self.writers.iter_mut().take_while(|writer| writer.came_at <= moment);
        for writer in slow.filter(|writer| !writer.is_counted_as_slow) {
            writer.is_counted_as_slow = true;
            pods.iter().filter(|pod| self.answers.get(&pod.id) < Some(&writer.number)).for_each(&mut count);
        }
    }

    fn release(&mut self) -> bool {
        let (Some((called, pods)), Some(oldest)) = (&self.roll, self.writers.front()) else { return false };
        let mut confirmed = *called;
        for pod in pods {
            match self.answers.get(&pod.id) {
                Some(answered) if *answered >= oldest.number => confirmed = confirmed.min(*answered),
                _ => return false,
            }
        }
        let released = self.writers.partition_point(|writer| writer.number <= confirmed);
        self.writers.drain(..released);
        released > 0
    }
}
