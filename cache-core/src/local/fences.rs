//! Invalidation inside a pod, at a cost that does not depend on the entries.
//!
//! Each entry points to the fences of its name and its dependencies. An invalidation raises one fence,
//! and the entries behind it find out when they are next read.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use crossbeam_utils::CachePadded;
use foldhash::{HashMap, HashSet};

use super::fence::{Fence, Sequence};
use super::fence_slots::{Directory, FenceId, Slots};
use super::log::{Event, Log};
use crate::key::Fingerprint;
use crate::remote::Effect;
use crate::runtime::{Mutex, preemption_point};
use crate::time::Tick;

/// Set when any of an entry's many fences is raised, so that a hit need not read them all.
pub(super) type Alarm = Arc<AtomicBool>;

/// Clones share the fences.
#[derive(Clone, Default)]
pub(crate) struct Fences(Arc<Shared>);

#[derive(Default)]
struct Shared {
    /// Every hit reads this, so it is kept off the cache line that invalidations and misses write to.
    slots: CachePadded<Slots>,
    /// The number of the log's last event, for readers that take no lock.
    sequence: AtomicU64,
    table: Mutex<Table>,
    /// The bytes that are left for the fences which the keys of a batch share.
    reserve: AtomicU64,
}

/// One lock for all three, so an invalidation is either in the log when a fence is made, or raises it.
#[derive(Default)]
struct Table {
    directory: Directory,
    alarms: HashMap<Fingerprint, Vec<Weak<AtomicBool>>>,
    log: Log,
}

/// The invalidations of some dependencies that came before their fences were asked for.
#[derive(Default)]
pub(super) struct Missed {
    pub fence: Fence,
    pub first: Option<Sequence>,
}

impl Missed {
    /// For when it cannot be known what came after `since`.
    pub fn everything(since: Sequence) -> Self {
        let mut missed = Self::default();
        missed.add(since + 1, Effect::Remove, Tick::now());
        missed
    }

    fn add(&mut self, number: Sequence, effect: Effect, at: Tick) {
        self.first.get_or_insert(number);
        self.fence.raise(number, effect, at);
    }
}

impl Fences {
    /// The fences that entries share may outlast the entry that counts them. They can take this many bytes.
    pub fn with_reserve(bytes: u64) -> Self {
        Self(Arc::new(Shared { reserve: AtomicU64::new(bytes), ..Shared::default() }))
    }

    /// Says whether the reserve had room.
    pub(super) fn reserve(&self, bytes: usize) -> bool {
        self.0.reserve.fetch_update(SeqCst, SeqCst, |left| left.checked_sub(bytes as u64)).is_ok()
    }

    pub(super) fn give_back(&self, bytes: usize) {
        self.0.reserve.fetch_add(bytes as u64, SeqCst);
    }

    /// The number of the last invalidation.
    pub fn current(&self) -> Sequence {
        preemption_point();
        self.0.sequence.load(SeqCst)
    }

    /// Invalidates or marks whatever depends on the tag, key or name with this fingerprint. Returns the
    /// invalidation's number.
    pub fn raise(&self, subject: Fingerprint, effect: Effect) -> Sequence {
        let mut table = self.0.table.lock();
        let at = Tick::now();
        let number = table.log.add(Event { subject, effect, at });
        self.0.sequence.store(number, SeqCst);
        let Some(id) = table.directory.find(&self.0.slots, subject) else { return number };
        self.get(id).raise(number, effect, at);
        // An alarm stays set, so each is needed only once.
        for alarm in table.alarms.remove(&subject).iter().flatten().filter_map(Weak::upgrade) {
            alarm.store(true, SeqCst);
        }
        number
    }

    /// The fence of one dependency. It lives until each hold is [released](Self::release), which bounds the table.
    pub(super) fn hold(&self, subject: Fingerprint) -> FenceId {
        self.0.table.lock().directory.hold(&self.0.slots, subject)
    }

    /// One more hold on a fence that the caller holds.
    pub(super) fn hold_again(&self, id: FenceId) -> FenceId {
        self.0.slots.get(id).add_holder();
        id
    }

    pub(super) fn release(&self, id: FenceId) {
        if !self.0.slots.get(id).remove_holder() {
            return;
        }
        let mut table = self.0.table.lock();
        if let Some(subject) = table.directory.free_if_unheld(&self.0.slots, id) {
            table.alarms.remove(&subject);
        }
    }

    /// The caller must hold it.
    #[inline]
    pub(super) fn get(&self, id: FenceId) -> &Fence {
        &self.0.slots.get(id).fence
    }

    /// What the log has for the subjects of these fences.
    pub(super) fn missed(&self, fences: &[FenceId], since: Sequence) -> Missed {
        let mut missed = Missed::default();
        if fences.is_empty() || self.current() == since {
            return missed;
        }
        let wanted: HashSet<_> = fences.iter().map(|id| self.subject_of(*id)).collect();
        let table = self.0.table.lock();
        let Some(events) = table.log.since(since) else {
            // An entry that shares these fences may be from any time up to now.
            let mut missed = Missed::everything(since);
            missed.add(self.current(), Effect::Remove, Tick::now());
            return missed;
        };
        for (number, event) in events.filter(|(_, event)| wanted.contains(&event.subject)) {
            missed.add(number, event.effect, event.at);
        }
        missed
    }

    /// Makes an alarm that is set when one of these fences is next raised.
    pub(super) fn alarm_for(&self, fences: &[FenceId]) -> Alarm {
        let alarm = Alarm::default();
        let mut table = self.0.table.lock();
        for id in fences {
            let alarms = table.alarms.entry(self.subject_of(*id)).or_insert_with(|| Vec::with_capacity(1));
            // The alarms of entries that are gone are cleared out whenever the list would have to grow.
            if alarms.len() == alarms.capacity() {
                alarms.retain(|other| other.strong_count() > 0);
                alarms.reserve_exact(alarms.len() + 1);
            }
            alarms.push(Arc::downgrade(&alarm));
        }
        alarm
    }

    fn subject_of(&self, id: FenceId) -> Fingerprint {
        self.0.slots.get(id).subject()
    }
}

#[cfg(test)]
mod tests {
    use shuttle::thread;

    use super::*;
    use crate::runtime::scheduler::explore;

    #[test]
    fn a_tag_takes_memory_only_while_something_carries_it() {
        let fences = Fences::default();
        let kept = fences.hold(Fingerprint(0));
        for tag in (1..100_000).map(Fingerprint) {
            let passing = fences.hold(tag);
            drop(fences.alarm_for(&[passing, kept]));
            fences.release(passing);
            fences.raise(tag, Effect::Remove);
        }
        let table = fences.0.table.lock();
        assert_eq!(table.directory.len(), 1);
        assert_eq!(table.alarms.values().map(Vec::len).collect::<Vec<_>>(), [1]);
        assert!(!fences.get(kept).is_touched_since(0));
    }

    #[test]
    fn a_slot_forgets_the_tag_that_had_it_before() {
        let fences = Fences::default();
        let first = fences.hold(Fingerprint(1));
        fences.raise(Fingerprint(1), Effect::Remove);
        fences.raise(Fingerprint(1), Effect::MarkStale);
        fences.release(first);

        let second = fences.hold(Fingerprint(2));
        assert!(second == first, "the slot is used again");
        fences.raise(Fingerprint(1), Effect::Remove);
        assert!(!fences.get(second).is_touched_since(0));
        fences.raise(Fingerprint(2), Effect::MarkStale);
        assert!(!fences.get(second).is_invalidated_since(0));
    }

    #[test]
    fn a_held_fence_hears_its_tag_whoever_releases_it_meanwhile() {
        explore(3_000, || {
            let fences = Fences::default();
            let users = [1, 1, 2].map(|tag| {
                let fences = fences.clone();
                thread::spawn(move || {
                    for _ in 0..2 {
                        let id = fences.hold(Fingerprint(tag));
                        let since = fences.current();
                        fences.raise(Fingerprint(tag), Effect::Remove);
                        assert!(fences.get(id).is_invalidated_since(since));
                        assert!(fences.subject_of(id) == Fingerprint(tag));
                        fences.release(id);
                    }
                })
            });
            for user in users {
                user.join().unwrap();
            }
            assert_eq!(fences.0.table.lock().directory.len(), 0);
        });
    }
}
