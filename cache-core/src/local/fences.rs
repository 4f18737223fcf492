//! Invalidation inside a pod, at a cost that does not depend on the entries.
//!
//! Each entry points to the fences of its name and its dependencies. An invalidation raises one fence,
//! and the entries behind it find out when they are next read.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::{HashMap, HashSet};

use super::fence::{Fence, Sequence};
use super::log::{Event, Log};
use crate::key::Fingerprint;
use crate::remote::Effect;
use crate::runtime::{Mutex, preemption_point};
use crate::time::Tick;

/// Set when any of an entry's many fences is raised, so that a hit need not read them all.
pub(super) type Alarm = Arc<AtomicBool>;

#[derive(Default)]
pub(crate) struct Fences {
    /// The number of the log's last event, for readers that take no lock.
    sequence: AtomicU64,
    table: Arc<Mutex<Table>>,
}

/// One lock for all three, so an invalidation is either in the log when a fence is made, or raises it.
#[derive(Default)]
struct Table {
    fences: HashMap<Fingerprint, Weak<SharedFence>>,
    alarms: HashMap<Fingerprint, Vec<Weak<AtomicBool>>>,
    log: Log,
}

/// The fence of one dependency. It lives as long as an entry or a flight has that, which bounds the table.
pub(super) struct SharedFence {
    pub fence: Fence,
    subject: Fingerprint,
    table: Arc<Mutex<Table>>,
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
    /// The number of the last invalidation.
    pub fn current(&self) -> Sequence {
        preemption_point();
        self.sequence.load(SeqCst)
    }

    /// Invalidates or marks whatever depends on the tag, key or name with this fingerprint. Returns the
    /// invalidation's number.
    pub fn raise(&self, subject: Fingerprint, effect: Effect) -> Sequence {
        let mut table = self.table.lock();
        let at = Tick::now();
        let number = table.log.add(Event { subject, effect, at });
        self.sequence.store(number, SeqCst);
        let Some(shared) = table.fences.get(&subject).and_then(Weak::upgrade) else { return number };
        shared.fence.raise(number, effect, at);
        // An alarm stays set, so each is needed only once.
        for alarm in table.alarms.remove(&subject).iter().flatten().filter_map(Weak::upgrade) {
            alarm.store(true, SeqCst);
        }
        // This may be the fence's last reference, and dropping that takes the lock.
        drop(table);
        number
    }

    pub(super) fn fence_of(&self, subject: Fingerprint) -> Arc<SharedFence> {
        let mut table = self.table.lock();
        let row = table.fences.entry(subject).or_default();
        row.upgrade().unwrap_or_else(|| {
            let table = Arc::clone(&self.table);
            let shared = Arc::new(SharedFence { fence: Fence::default(), subject, table });
            *row = Arc::downgrade(&shared);
            shared
        })
    }

    /// What the log has for the subjects of these fences.
    pub(super) fn missed(&self, fences: &[Arc<SharedFence>], since: Sequence) -> Missed {
        let mut missed = Missed::default();
        if fences.is_empty() || self.current() == since {
            return missed;
        }
        let wanted: HashSet<_> = fences.iter().map(|shared| shared.subject).collect();
        let table = self.table.lock();
        let Some(events) = table.log.since(since) else { return Missed::everything(since) };
        for (number, event) in events.filter(|(_, event)| wanted.contains(&event.subject)) {
            missed.add(number, event.effect, event.at);
        }
        missed
    }

    /// Makes an alarm that is set when one of these fences is next raised.
    pub(super) fn alarm_for(&self, fences: &[Arc<SharedFence>]) -> Alarm {
        let alarm = Alarm::default();
        let mut table = self.table.lock();
        for shared in fences {
            let alarms = table.alarms.entry(shared.subject).or_insert_with(|| Vec::with_capacity(1));
            // The alarms of entries that are gone are cleared out whenever the list would have to grow.
            if alarms.len() == alarms.capacity() {
                alarms.retain(|other| other.strong_count() > 0);
                alarms.reserve_exact(alarms.len() + 1);
            }
            alarms.push(Arc::downgrade(&alarm));
        }
        alarm
    }
}

impl Drop for SharedFence {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        // A new fence may have taken the row since the last reference to this one went.
        if table.fences.get(&self.subject).is_some_and(|fence| fence.strong_count() == 0) {
            table.fences.remove(&self.subject);
            table.alarms.remove(&self.subject);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_tag_takes_memory_only_while_something_carries_it() {
        let fences = Fences::default();
        let kept = fences.fence_of(Fingerprint(0));
        for tag in (1..100_000).map(Fingerprint) {
            drop(fences.alarm_for(&[fences.fence_of(tag), Arc::clone(&kept)]));
            fences.raise(tag, Effect::Remove);
        }
        let table = fences.table.lock();
        assert_eq!(table.fences.len(), 1);
        assert_eq!(table.alarms.values().map(Vec::len).collect::<Vec<_>>(), [1]);
        assert!(!kept.fence.is_touched_since(0));
    }
}
