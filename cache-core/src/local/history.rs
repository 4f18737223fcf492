//! What last happened to recently used keys, for `explain` and the log.
//!
//! It is a table of fixed size, in which a key takes the row of whichever key was there before.

use crate::key::Fingerprint;
use crate::time::Tick;

/// The shards divide these among them.
pub(super) const ROWS: usize = 4_096;

/// A word in lower case, such as `expired`. `docs/operations.md` explains each.
pub(crate) type Reason = &'static str;

#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHistory {
    /// Why its value last left memory.
    pub removal: Option<Reason>,
    pub miss: Option<(Reason, Tick)>,
    pub unstored: Option<(Reason, Tick)>,
}

pub(crate) struct History {
    /// Empty until the first miss.
    rows: Vec<(Option<Fingerprint>, KeyHistory)>,
    /// A power of two.
    length: usize,
}

impl History {
    pub(super) fn new(length: usize) -> Self {
        Self { rows: Vec::new(), length }
    }

    pub fn of(&self, key: Fingerprint) -> KeyHistory {
        let row = self.rows.get(self.position(key)).filter(|(owner, _)| *owner == Some(key));
        row.map(|(_, history)| *history).unwrap_or_default()
    }

    pub fn note_removal(&mut self, key: Fingerprint, reason: Reason) {
        self.row(key).removal = Some(reason);
    }

    /// Without a `reason`, memory had no entry. Returns the reason that is noted.
    pub fn note_miss(&mut self, key: Fingerprint, reason: Option<Reason>, now: Tick) -> Reason {
        let history = self.row(key);
        let reason = reason.or(history.removal).unwrap_or("absent");
        history.miss = Some((reason, now));
        reason
    }

    pub fn note_unstored(&mut self, key: Fingerprint, reason: Reason) {
        self.row(key).unstored = Some((reason, Tick::now()));
    }

    fn row(&mut self, key: Fingerprint) -> &mut KeyHistory {
        if self.rows.is_empty() {
            self.rows.resize(self.length, Default::default());
        }
        let position = self.position(key);
        let row = &mut self.rows[position];
        if row.0 != Some(key) {
            *row = (Some(key), KeyHistory::default());
        }
        &mut row.1
    }

    fn position(&self, key: Fingerprint) -> usize {
        key.half() as usize & (self.length - 1)
    }
}
