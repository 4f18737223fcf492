//! What happened in a run, and the promises that it must keep.

use fastrand::Rng;

use super::names::{Name, Tag};
use super::pod::{MAX_DISCONNECTED, MAX_LOADS};
use super::waits::Waits;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Key(Name, u8),
    Set(Name, u8),
    Refresh(Name, u8),
    Tag(Tag),
    Name(Name),
    Namespace,
}

impl Scope {
    pub fn random(random: &mut Rng, name: Name, key: u8) -> Self {
        // An outer entry is only as new as its inner one, so it is invalidated along with it.
        match random.u8(if name == Name::Outer { 4..10 } else { 0..10 }) {
            0 => Self::Key(name, key),
            1 => Self::Set(name, key),
            2 => Self::Refresh(name, key),
            3 => Self::Name(name),
            4..7 => Self::Tag(Tag::Key(key)),
            7..9 => Self::Tag(Tag::Group(key % 2)),
            _ => Self::Namespace,
        }
    }

    /// One that needs no load and no row lock, so that it can be repeated at any rate.
    pub fn random_for_storm(random: &mut Rng, name: Name, key: u8) -> Self {
        if name != Name::Outer && random.bool() { Self::Key(name, key) } else { Self::Tag(Tag::Key(key)) }
    }

    fn covers(self, name: Name, key: u8) -> bool {
        match self {
            Self::Key(n, k) | Self::Set(n, k) | Self::Refresh(n, k) => (n, k) == (name, key),
            Self::Tag(tag) => Tag::of(key).contains(&tag),
            Self::Name(named) => named == name,
            Self::Namespace => true,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Read {
    pub pod: usize,
    pub name: Name,
    pub key: u8,
    pub began: Moment,
    pub ended: Moment,
    /// The key and version that the origin gave.
    pub value: (u8, u64),
}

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

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Life {
    pub started: Moment,
    /// Each change of the pod's fault.
    pub faults: Vec<(Moment, Option<Fault>)>,
    pub peak_loads: usize,
}

impl Life {
    fn faults_between(&self, from: Moment, to: Moment) -> impl Iterator<Item = Fault> {
        // A fault that ended in the same millisecond may not have been got over yet.
        let first = self.faults.partition_point(|(since, _)| since.at < from.at).saturating_sub(1);
        self.faults[first..].iter().take_while(move |(since, _)| *since <= to).filter_map(|(_, fault)| *fault)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct History {
    pub pods: Vec<Life>,
    pub reads: Vec<Read>,
    pub invalidations: Vec<Invalidation>,
    pub waits: Waits,
}

impl History {
    pub fn check(&self) {
        assert!(self.reads.len() > 50 && self.invalidations.len() > 5, "too little happened");
        assert!(self.pods.iter().all(|life| life.peak_loads <= MAX_LOADS), "a pod passed its cap on loads");
        for read in &self.reads {
            let (key, version) = read.value;
            assert_eq!(key, read.key, "{read:?} got another key's value");
            for invalidation in &self.invalidations {
                if invalidation.ended < read.began
                    && invalidation.scope.covers(read.name, key)
                    && version < invalidation.versions[usize::from(key)]
                    && let Some(why) = self.why_it_must_know(read, invalidation)
                {
                    panic!("{read:?}\nis older than {invalidation:?},\nthough {why}\n{:?}", self.pods[read.pod]);
                }
            }
        }
        self.waits.check(&self.pods);
    }

    fn why_it_must_know(&self, read: &Read, invalidation: &Invalidation) -> Option<&'static str> {
        let (life, since) = (&self.pods[read.pod], read.began.at - invalidation.ended.at);
        if read.pod == invalidation.pod {
            Some("the same pod made it")
        } else if !invalidation.is_confirmed {
            None
        } else if life.started > invalidation.ended {
            Some("the pod started later")
        } else if since > 0 && life.faults_between(invalidation.began, read.ended).next().is_none() {
            Some("the notice has arrived")
        } else if since >= 3_000 && life.faults_between(read.began, read.ended).all(Fault::spares_commands) {
            Some("3 s have passed and the pod reaches the store")
        } else if since >= MAX_DISCONNECTED + read.name.load_limit()
            && life.faults_between(read.began, read.ended).all(|fault| fault != Fault::HeldReplies)
        {
            Some("`max_disconnected` has passed")
        } else {
            None
        }
    }
}
