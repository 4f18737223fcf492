//! What a pod remembers of the log, so that it can make up for what the store loses by going back in time.
//!
//! An invalidation's last step is a batch in the log. So a copy of the store that has a batch also has every
//! invalidation that ended before it, and lacks at most those that the pod has read since.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;

use crate::key::Token;
use crate::remote::journal::{Journal, Position, warn_of_rewind};
use crate::remote::{Effect, Notice};

/// About as many as a reader finds before it stops turning pages.
const KEPT_BATCHES: usize = 8_192;

/// The part of the log that the pod has read.
#[derive(Default)]
pub(super) struct History {
    pub journal: Journal,
    /// Each batch, with the journal's position after it. The oldest is first.
    batches: VecDeque<(Token, Position)>,
}

impl History {
    /// Call it when the journal has the batch's invalidations.
    pub fn note_batch(&mut self, id: Token) {
        if self.batches.len() == KEPT_BATCHES {
            self.batches.pop_front();
        }
        self.batches.push_back((id, self.journal.position()));
    }

    pub fn batches(&self) -> HashMap<Token, Position> {
        self.batches.iter().copied().collect()
    }

    /// What to repeat for a store whose log has lost all that came after `position`, or with `None` still more.
    pub fn lost_after(&self, position: Option<Position>) -> Vec<Notice> {
        let lost = match position {
            Some(position) => self.journal.to_repeat(position, self.batches.back().map_or(0, |(_, last)| *last)),
            None => vec![Notice::Namespace(Effect::Remove)],
        };
        warn_of_rewind(&lost);
        lost
    }
}

/// This pod's own invalidations whose ends it has not yet read in the log. If the store loses one of those, the
/// log looks as if nothing had happened.
#[derive(Default)]
pub(super) struct Unread(Mutex<HashMap<Token, Own>>);

struct Own {
    notices: Vec<Notice>,
    /// A token from after the end was appended.
    appended: Option<Token>,
}

impl Unread {
    /// Runs `append`, which appends the end of this invalidation.
    pub async fn appending<T>(&self, id: Token, notices: &[Notice], append: impl Future<Output = T>) -> T {
        self.0.lock().insert(id, Own { notices: notices.to_vec(), appended: None });
        let _appended = scopeguard::guard((), |()| {
            if let Some(own) = self.0.lock().get_mut(&id) {
                own.appended = Some(Token::new());
            }
        });
        append.await
    }

    pub fn note_read(&self, id: Token) {
        self.0.lock().remove(&id);
    }

    /// Takes those that a poll must have found, given a token from before it began.
    pub fn take_missed_by(&self, poll: Token) -> Vec<Notice> {
        let mut unread = self.0.lock();
        let missed = unread.extract_if(|_, own| own.appended.is_some_and(|appended| appended < poll));
        missed.flat_map(|(_, own)| own.notices).collect()
    }
}
