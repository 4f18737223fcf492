//! What happened in a run, and the promises that it must keep.

use std::iter::successors;

use super::loads::Load;
use super::marks;
use super::names::{LEASE, Name};
use super::pod::{MAX_DISCONNECTED, MAX_LOADS};
use super::scopes::Scope;
use super::waits::Waits;

/// A pod trusts its memory for this long after it has last renewed its place on the roster.
pub const TRUST_WINDOW: u64 = 2_500;

/// The order of events, and their time in milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment {
    pub order: u64,
    pub at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Down,
    LostReplies,
    HeldReplies,
    CutSubscription,
    HeldNotices,
}

impl Fault {
    pub const ALL: [Self; 5] =
        [Self::Down, Self::LostReplies, Self::HeldReplies, Self::CutSubscription, Self::HeldNotices];

    fn spares_commands(self) -> bool {
        matches!(self, Self::CutSubscription | Self::HeldNotices)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub pod: usize,
    pub name: Name,
    pub key: u8,
    pub began: Moment,
    pub ended: Moment,
    /// The load whose value or error it got.
    pub load: usize,
}

/// Or a mark.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalidation {
    pub pod: usize,
    pub scope: Scope,
    /// The origin's version of each key when it began.
    pub versions: Vec<u64>,
    pub began: Moment,
    pub ended: Moment,
    pub is_confirmed: bool,
}

impl Invalidation {
    pub fn is_newer_than(&self, load: &Load) -> bool {
        load.version < self.versions[usize::from(load.key)]
    }

    /// The first of these nested loads that it outdates, if that outdates the outermost too.
    pub fn outdated_level(&self, loads: &[&Load]) -> Option<usize> {
        // An entry that does not inherit follows its inner one only by a tag that both have.
        if !loads[0].name.inherits() && !self.scope.covers(loads[0]) {
            return None;
        }
        loads.iter().position(|load| self.is_newer_than(load) && self.scope.covers(load))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Life {
    pub started: Moment,
    /// Each change of the pod's fault.
    pub faults: Vec<(Moment, Option<Fault>)>,
    pub peak_loads: usize,
}

impl Life {
    pub fn faults_between(&self, from: Moment, to: Moment) -> impl Iterator<Item = Fault> {
        // A fault that ended in the same millisecond may not have been got over yet.
        let first = self.faults.partition_point(|(since, _)| since.at < from.at).saturating_sub(1);
        self.faults[first..].iter().take_while(move |(since, _)| *since <= to).filter_map(|(_, fault)| *fault)
    }

    /// When the pod has heard what was sent between these moments, or knows that it has missed something.
    pub fn next_without_fault(&self, from: Moment, to: Moment) -> Option<u64> {
        if self.faults_between(from, to).next().is_none() {
            return Some(to.at);
        }
        let first = self.faults.partition_point(|(since, _)| *since <= to).saturating_sub(1);
        let (since, _) = self.faults[first..].iter().find(|(_, fault)| fault.is_none())?;
        Some(since.at.max(to.at))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub pods: Vec<Life>,
    pub loads: Vec<Load>,
    pub reads: Vec<Read>,
    pub invalidations: Vec<Invalidation>,
    pub flushes: Vec<Moment>,
    pub waits: Waits,
}

impl History {
    pub fn check(&self) {
        assert!(self.reads.len() > 50 && self.invalidations.len() > 5, "too little happened");
        assert!(self.pods.iter().all(|life| life.peak_loads <= MAX_LOADS), "a pod passed its cap on loads");
        for read in &self.reads {
            self.check_read(read);
        }
        self.waits.check(&self.pods);
    }

    /// The load that gave a read its answer, then the one that answered that load's call, and so on.
    pub fn loads_behind(&self, read: &Read) -> Vec<&Load> {
        successors(Some(&self.loads[read.load]), |load| Some(&self.loads[load.inner?.load])).collect()
    }

    fn check_read(&self, read: &Read) {
        let loads = self.loads_behind(read);
        assert_eq!((loads[0].name, loads[0].key), (read.name, read.key), "{read:?} got another entry's value");
        for invalidation in self.invalidations.iter().filter(|invalidation| invalidation.ended < read.began) {
            let Some(level) = invalidation.outdated_level(&loads) else { continue };
            let why = if invalidation.scope.is_mark() {
                let until = marks::served_until(self, read, &loads[..=level], invalidation);
                until.is_some_and(|until| read.began.at > until).then_some("its stale window has passed")
            } else {
                self.why_it_must_know(read, invalidation)
            };
            if let Some(why) = why {
                let life = &self.pods[read.pod];
                panic!("{read:?}\nof {loads:?}\nis older than {invalidation:?},\nthough {why}\n{life:?}");
            }
        }
    }

    /// A writer that first reads the roster after the store has lost it cannot know of a pod that is not subscribed.
    fn may_be_on_lost_roster(&self, read: &Read, invalidation: &Invalidation) -> bool {
        let (writer, reader) = (&self.pods[invalidation.pod], &self.pods[read.pod]);
        // The steps of a run let no task run between them, so a pod may meet its first fault before it has read anything.
        let has_read_by = |flush: &Moment| {
            let is_undisturbed = writer.faults.first().is_none_or(|(since, _)| since.at > writer.started.at);
            is_undisturbed && writer.started.at < flush.at
        };
        let is_recent = |flush: &&Moment| **flush < invalidation.ended && read.began.at < flush.at + TRUST_WINDOW;
        let is_unsubscribed = |fault| matches!(fault, Fault::Down | Fault::CutSubscription);
        let earliest = Moment { order: 0, at: read.began.at.saturating_sub(TRUST_WINDOW) };
        !self.flushes.iter().filter(is_recent).all(has_read_by)
            && reader.faults_between(earliest, read.began).any(is_unsubscribed)
    }

    fn why_it_must_know(&self, read: &Read, invalidation: &Invalidation) -> Option<&'static str> {
        let (life, since) = (&self.pods[read.pod], read.began.at - invalidation.ended.at);
        // In an outage a call may join a load that is running, or a flight whose callers are not polled.
        let has_joined_load = self.loads[read.load].ended > Some(read.began);
        // An entry that does not inherit counts as verified when it is built, however old its inner one was.
        let may_be_older = has_joined_load || read.name == Name::Outer;
        let beyond_limit = if may_be_older { read.name.load_limit() } else { LEASE };
        if read.pod == invalidation.pod {
            Some("the same pod made it")
        } else if !invalidation.is_confirmed {
            None
        } else if life.started > invalidation.ended {
            Some("the pod started later")
        } else if since > 0 && life.faults_between(invalidation.began, read.ended).next().is_none() {
            Some("the notice has arrived")
        } else if life.faults_between(read.began, read.ended).all(Fault::spares_commands)
            && !self.may_be_on_lost_roster(read, invalidation)
        {
            Some("the write has returned and the pod reaches the store")
        } else if since >= MAX_DISCONNECTED + beyond_limit
            && life.faults_between(read.began, read.ended).all(|fault| fault != Fault::HeldReplies)
        {
            Some("`max_disconnected` has passed")
        } else {
            None
        }
    }
}
