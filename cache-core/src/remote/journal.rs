//! The invalidations that this pod has made or heard, kept in case the store loses them.
//!
//! A failover or a restored copy takes the store back in time. Its client then works out which [`Position`] of the
//! journal the store has gone back to, and the pod repeats what came after that.

use std::collections::VecDeque;

use foldhash::HashMap;
use parking_lot::Mutex;

use super::notice::{Effect, Notice};
use crate::time::Tick;

/// The journal has at least this many different invalidations, and at most twice as many.
const KEPT_NOTICES: usize = 7_000;
const KEPT_GAPS: usize = 64;

/// How many entries the journal has had.
pub(crate) type Position = u64;

#[derive(Default)]
pub(crate) struct Journal(Mutex<Entries>);

#[derive(Default)]
struct Entries {
    last: Position,
    /// Repeating an invalidation once makes up for every time that it was lost, so only its latest time is kept.
    notices: HashMap<Notice, Stamp>,
    /// The points at which the pod may have missed notices, oldest first.
    gaps: VecDeque<Stamp>,
    /// The newest entry that was dropped to make room.
    forgotten: Option<Stamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Stamp {
    position: Position,
    at: Tick,
}

impl Journal {
    /// Call it only after the invalidations have taken effect in the store.
    pub fn record<'a>(&self, notices: impl IntoIterator<Item = &'a Notice>) {
        let mut entries = self.0.lock();
        for notice in notices {
            let stamp = entries.next_stamp();
            entries.notices.insert(notice.clone(), stamp);
            if entries.notices.len() == 2 * KEPT_NOTICES {
                entries.forget_older_half();
            }
        }
    }

    pub fn record_gap(&self) {
        let mut entries = self.0.lock();
        let stamp = entries.next_stamp();
        entries.gaps.push_back(stamp);
        if entries.gaps.len() > KEPT_GAPS {
            entries.forgotten = entries.gaps.pop_front().max(entries.forgotten);
        }
    }

    pub fn position(&self) -> Position {
        self.0.lock().last
    }

    /// A position that comes before every entry from this moment on.
    #[cfg(feature = "redis")]
    pub fn position_before(&self, moment: Tick) -> Position {
        let entries = self.0.lock();
        let stamps = entries.notices.values().chain(&entries.gaps).chain(&entries.forgotten);
        stamps.filter(|stamp| stamp.at >= moment).map(|stamp| stamp.position - 1).min().unwrap_or(entries.last)
    }

    /// What to repeat for a store that once had everything up to `had`, and is now known to have it up to `has`.
    ///
    /// What lies between the two is certainly lost, and what follows may be. If the journal cannot say what that
    /// was, the answer is the whole namespace.
    pub fn to_repeat(&self, has: Position, had: Position) -> Vec<Notice> {
        let entries = self.0.lock();
        // A later gap does not count. The fault itself causes one, and so does every ordinary reconnect.
        let has_missed_some = entries.gaps.iter().any(|gap| has < gap.position && gap.position <= had);
        if has_missed_some || entries.forgotten.is_some_and(|forgotten| forgotten.position > has) {
            return vec![Notice::Namespace(Effect::Remove)];
        }
        // A mark that is made again starts its stale window again, though the first may have ended long ago.
        let again = |(notice, stamp): (&Notice, &Stamp)| {
            if stamp.position <= had { notice.as_removal() } else { notice.clone() }
        };
        entries.notices.iter().filter(|(_, stamp)| stamp.position > has).map(again).collect()
    }
}

impl Entries {
    fn next_stamp(&mut self) -> Stamp {
        self.last += 1;
        Stamp { position: self.last, at: Tick::now() }
    }

    fn forget_older_half(&mut self) {
        let mut stamps = Vec::from_iter(self.notices.values().copied());
        let (_, &mut newest_to_go, _) = stamps.select_nth_unstable(KEPT_NOTICES - 1);
        self.notices.retain(|_, stamp| *stamp > newest_to_go);
        self.forgotten = self.forgotten.max(Some(newest_to_go));
    }
}

/// Tells the log what a store that has certainly gone back in time costs.
pub(crate) fn warn_of_rewind(repeated: &[Notice]) {
    if repeated.contains(&Notice::Namespace(Effect::Remove)) {
        tracing::warn!("the store has gone back in time, so the namespace is invalidated");
    } else if !repeated.is_empty() {
        let invalidations = repeated.len();
        tracing::warn!(invalidations, "the store has gone back in time, so the invalidations since then are repeated");
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::key::Digest;

    const EVERYTHING: [Notice; 1] = [Notice::Namespace(Effect::Remove)];

    fn tag(number: usize, effect: Effect) -> Notice {
        Notice::Tag(Digest::of(&[&number.to_le_bytes()]), effect)
    }

    #[test]
    fn a_lost_mark_is_repeated_as_a_removal_and_a_doubtful_one_as_it_was() {
        let journal = Journal::default();
        journal.record(&[tag(1, Effect::Remove), tag(2, Effect::MarkStale)]);
        assert_eq!(journal.to_repeat(1, 2), [tag(2, Effect::Remove)]);
        assert_eq!(journal.to_repeat(1, 1), [tag(2, Effect::MarkStale)]);
        assert_eq!(journal.to_repeat(2, 2), []);
    }

    #[test]
    fn a_gap_counts_only_if_the_store_has_gone_back_across_it() {
        let journal = Journal::default();
        journal.record_gap();
        assert_eq!(journal.to_repeat(0, 1), EVERYTHING);
        assert_eq!((journal.to_repeat(0, 0), journal.to_repeat(1, 1)), (vec![], vec![]));
    }

    #[test]
    fn the_journal_is_bounded_and_knows_how_far_it_reaches() {
        let journal = Journal::default();
        journal.record(&vec![tag(0, Effect::Remove); 3 * KEPT_NOTICES]);
        assert_eq!(journal.to_repeat(0, 0), [tag(0, Effect::Remove)], "one tag takes one place");

        let start = journal.position();
        journal.record(&Vec::from_iter((0..2 * KEPT_NOTICES).map(|number| tag(number, Effect::Remove))));
        let (reach, end) = (start + KEPT_NOTICES as u64, journal.position());
        assert_eq!(journal.0.lock().notices.len(), KEPT_NOTICES);
        assert_eq!(journal.to_repeat(reach, end).len(), KEPT_NOTICES);
        assert_eq!(journal.to_repeat(reach - 1, end), EVERYTHING);
    }
}
