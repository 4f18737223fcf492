//! What last happened to recently used keys, for `explain` and the log.
//!
//! It is a table of fixed size, in which a key takes the row of whichever key was there before.

use std::sync::OnceLock;

use parking_lot::Mutex;

use crate::key::Fingerprint;
use crate::time::Tick;

const ROWS: usize = 4_096;

/// A word in lower case, such as `expired`. `docs/operations.md` explains each.
pub(crate) type Reason = &'static str;

#[derive(Clone, Copy, Default)]
pub(crate) struct KeyHistory {
    /// Why its value last left memory.
    pub removal: Option<Reason>,
    pub miss: Option<(Reason, Tick)>,
    pub unstored: Option<(Reason, Tick)>,
}

type Row = Mutex<(u64, KeyHistory)>;

#[derive(Default)]
pub(crate) struct History(OnceLock<Box<[Row]>>);

impl History {
    pub fn of(&self, key: Fingerprint) -> KeyHistory {
        let (owner, history) = *self.row(key).lock();
        if owner == key.0 { history } else { KeyHistory::default() }
    }

    pub fn note_removal(&self, key: Fingerprint, reason: Reason) {
        self.change(key, |history| history.removal = Some(reason));
    }

    /// Without a `reason`, memory had no entry. Returns the reason that is noted.
    pub fn note_miss(&self, key: Fingerprint, reason: Option<Reason>, now: Tick) -> Reason {
        self.change(key, |history| {
            let reason = reason.or(history.removal).unwrap_or("absent");
            history.miss = Some((reason, now));
            reason
        })
    }

    pub fn note_unstored(&self, key: Fingerprint, reason: Reason) {
        let now = Tick::now();
        self.change(key, |history| history.unstored = Some((reason, now)));
    }

    fn change<R>(&self, key: Fingerprint, change: impl FnOnce(&mut KeyHistory) -> R) -> R {
        let mut row = self.row(key).lock();
        if row.0 != key.0 {
            *row = (key.0, KeyHistory::default());
        }
        change(&mut row.1)
    }

    fn row(&self, key: Fingerprint) -> &Row {
        let rows = self.0.get_or_init(|| std::iter::repeat_with(Row::default).take(ROWS).collect());
        &rows[key.0 as usize % ROWS]
    }
}
