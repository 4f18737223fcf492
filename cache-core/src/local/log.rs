//! The pod's recent invalidations, which tell whether an entry or a load has been overtaken.
//!
//! A pod numbers the invalidations that it applies. Each has one *subject*: a name, a key or a tag, known by its
//! fingerprint. An invalidation visits no entry. Instead an entry keeps the number up to which it has been checked,
//! and asks the log about its subjects when that number is no longer the last.
//!
//! The stripes answer most of those questions without a lock. They are only a filter: two subjects can share a stripe,
//! and then the exact record decides.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crossbeam_utils::CachePadded;
use foldhash::HashMap;
use smallvec::SmallVec;

use crate::key::Fingerprint;
use crate::remote::Effect;
use crate::runtime::{RwLock, preemption_point};
use crate::time::Tick;

const MAX_STRIPES: u64 = 16_384;

/// The number of an invalidation in this pod.
pub(crate) type Sequence = u64;

/// What has happened to some subjects after a certain invalidation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Changes {
    /// The first invalidation or mark.
    pub first: Sequence,
    pub is_removed: bool,
    /// When the first mark came, or [`Tick::NEVER`]. It means nothing after a removal.
    pub marked_at: Tick,
}

impl Changes {
    pub const NONE: Self = Self { first: Sequence::MAX, is_removed: false, marked_at: Tick::NEVER };

    /// For when it cannot be known what came after `since`.
    pub fn unknown(since: Sequence) -> Self {
        Self { first: since + 1, is_removed: true, marked_at: Tick::NEVER }
    }

    /// With a mark that the log does not have.
    pub fn with_mark(self, at: Tick) -> Self {
        self.and(Self { first: 0, is_removed: false, marked_at: at })
    }

    pub fn is_none(self) -> bool {
        self.first == Sequence::MAX
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            first: self.first.min(other.first),
            is_removed: self.is_removed || other.is_removed,
            marked_at: self.marked_at.min(other.marked_at),
        }
    }
}

/// How far some subjects have been checked, and what was found.
#[derive(Clone, Copy)]
pub(crate) struct Checked {
    pub up_to: Sequence,
    pub changes: Changes,
}

impl Checked {
    /// For something that is asked for after this invalidation.
    pub fn clean(up_to: Sequence) -> Self {
        Self { up_to, changes: Changes::NONE }
    }
}

pub(crate) struct Log {
    /// Every hit reads it, so it has a cache line to itself.
    last: CachePadded<AtomicU64>,
    /// Each has the number of the last invalidation of any of its subjects. Their count is a power of two.
    stripes: Box<[AtomicU64]>,
    /// How many invalidations back the log always reaches.
    reach: u64,
    recent: CachePadded<RwLock<Recent>>,
}

#[derive(Default)]
struct Recent {
    records: HashMap<Fingerprint, Record>,
    /// The invalidations up to this one are no longer in the records.
    forgotten: Sequence,
}

#[derive(Default)]
struct Record {
    last_removal: Sequence,
    /// The removals and the marks, oldest first.
    events: SmallVec<[(Sequence, Tick); 1]>,
}

impl Log {
    /// `entries` is about how many the cache can hold.
    pub fn new(reach: u64, entries: u64) -> Self {
        let stripes = entries.clamp(1, MAX_STRIPES).next_power_of_two();
        let stripes = (0..stripes).map(|_| AtomicU64::new(0)).collect();
        Self { last: CachePadded::default(), stripes, reach, recent: CachePadded::default() }
    }

    /// The number of the last invalidation.
    #[inline]
    pub fn last(&self) -> Sequence {
        preemption_point();
        self.last.load(SeqCst)
    }

    /// What is checked at least once in this many invalidations never needs one that the log has forgotten.
    pub fn check_interval(&self) -> u64 {
        self.reach / 2
    }

    /// Returns the invalidation's number.
    pub fn add(&self, subject: Fingerprint, effect: Effect) -> Sequence {
        self.record(&mut self.recent.write(), subject, effect)
    }

    /// Adds an invalidation that does not apply to the load which makes it. The load is checked up to the one
    /// before, and then skips this one.
    pub fn add_sparing(
        &self,
        subject: Fingerprint,
        effect: Effect,
        spared: impl Iterator<Item = Fingerprint>,
        checked: &mut Checked,
    ) -> Sequence {
        let mut recent = self.recent.write();
        checked.changes = checked.changes.and(recent.changes(self.suspects(spared, checked.up_to), checked.up_to));
        checked.up_to = self.record(&mut recent, subject, effect);
        checked.up_to
    }

    /// Covers at least every invalidation that [`last`](Self::last) has shown before this call.
    pub fn changes(&self, subjects: impl Iterator<Item = Fingerprint>, since: Sequence) -> Changes {
        if self.last() == since {
            return Changes::NONE;
        }
        let mut suspects = self.suspects(subjects, since).peekable();
        if suspects.peek().is_none() { Changes::NONE } else { self.recent.read().changes(suspects, since) }
    }

    fn suspects(
        &self,
        subjects: impl Iterator<Item = Fingerprint>,
        since: Sequence,
    ) -> impl Iterator<Item = Fingerprint> {
        subjects.filter(move |subject| self.stripe(*subject).load(SeqCst) > since)
    }

    fn stripe(&self, subject: Fingerprint) -> &AtomicU64 {
        preemption_point();
        &self.stripes[subject.half() as usize & (self.stripes.len() - 1)]
    }

    fn record(&self, recent: &mut Recent, subject: Fingerprint, effect: Effect) -> Sequence {
        let number = self.last() + 1;
        let record = recent.records.entry(subject).or_default();
        record.events.push((number, Tick::now()));
        if effect == Effect::Remove {
            record.last_removal = number;
        }
        self.stripe(subject).store(number, SeqCst);
        preemption_point();
        // This comes last, so that whoever reads the number also finds the invalidation.
        self.last.store(number, SeqCst);
        if number - recent.forgotten >= self.reach + self.check_interval() {
            recent.forget_up_to(number - self.reach);
        }
        number
    }
}

impl Recent {
    fn changes(&self, suspects: impl Iterator<Item = Fingerprint>, since: Sequence) -> Changes {
        let mut changes = Changes::NONE;
        for subject in suspects {
            if since < self.forgotten {
                return Changes::unknown(since);
            }
            let Some(Record { last_removal, events }) = self.records.get(&subject) else { continue };
            if let Some(&(first, at)) = events.get(events.partition_point(|(number, _)| *number <= since)) {
                changes = changes.and(Changes { first, is_removed: *last_removal > since, marked_at: at });
            }
        }
        changes
    }

    fn forget_up_to(&mut self, forgotten: Sequence) {
        self.forgotten = forgotten;
        // A new table has no room that earlier subjects have left behind.
        let records = std::mem::take(&mut self.records).into_iter().filter_map(|(subject, mut record)| {
            let kept = &record.events[record.events.partition_point(|(number, _)| *number <= forgotten)..];
            record.events = SmallVec::from_slice(kept);
            (!record.events.is_empty()).then_some((subject, record))
        });
        self.records = records.collect();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Few stripes and a short reach make subjects share stripes, and make the log forget.
    #[test]
    fn the_log_agrees_with_a_list_of_all_invalidations_or_says_that_it_cannot_know() {
        const REACH: u64 = 16;
        let mut random = fastrand::Rng::with_seed(1);
        let (log, mut all) = (Log::new(REACH, 4), Vec::new());
        let mut unknown = 0;
        for _ in 0..5_000 {
            let [subject, asked] = [(); 2].map(|()| Fingerprint::of(random.u64(1..24)));
            let effect = if random.bool() { Effect::Remove } else { Effect::MarkStale };
            all.push((log.add(subject, effect), subject, effect));

            let since = log.last().saturating_sub(random.u64(..2 * REACH));
            let mut later = all[since as usize..].iter().filter(|(_, subject, _)| *subject == asked);
            let first = later.clone().next().map_or(Sequence::MAX, |(number, ..)| *number);
            let is_removed = later.any(|(.., effect)| *effect == Effect::Remove);
            let found = log.changes([asked].into_iter(), since);
            if (found.first, found.is_removed) != (first, is_removed) {
                assert!(found == Changes::unknown(since) && log.last() - since > REACH, "{found:?}");
                unknown += 1;
            }
            let kept: usize = log.recent.read().records.values().map(|record| record.events.len()).sum();
            assert!(kept as u64 <= REACH + log.check_interval());
        }
        assert!(unknown > 0, "the log never forgot");
    }
}
