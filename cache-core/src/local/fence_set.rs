//! The fences of one flight or entry.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::fence::{Fence, Sequence};
use super::fences::{Alarm, Fences, Missed, SharedFence};
use super::names::Name;
use crate::key::Digest;
use crate::remote::Dependency;
use crate::runtime::preemption_point;
use crate::time::Tick;

/// What a fence and its row in the table take, if no other entry shares them.
const FENCE_BYTES: usize = 112;

/// The same with a place in the lists of [`Several`], and an alarm.
const LISTED_FENCE_BYTES: usize = 256;

/// A hit reads this many fences itself. An entry with more gets an alarm.
const MOST_FENCES_READ: usize = 4;

/// Tells whether a name or one of some dependencies was invalidated after a certain moment.
#[derive(Clone)]
pub(crate) struct FenceSet {
    name: Arc<Name>,
    members: Members,
    since: Sequence,
}

/// One tag from the arguments is the usual case, and takes no allocation.
#[derive(Clone)]
enum Members {
    AtMostOne(Option<Arc<SharedFence>>),
    Several(Arc<Several>),
}

#[derive(Default)]
struct Several {
    fences: Vec<Arc<SharedFence>>,
    late: Vec<Dependency>,
    missed: Missed,
    alarm: Option<Alarm>,
    is_incomplete: bool,
}

impl FenceSet {
    /// Starts to watch a name, and the tags that are known before a load.
    pub fn new(fences: &Fences, name: &Arc<Name>, tags: &[Digest]) -> Self {
        let fence_of = |tag: &Digest| fences.fence_of(tag.fingerprint());
        let members = match tags {
            [] | [_] => Members::AtMostOne(tags.first().map(fence_of)),
            _ => Members::Several(Arc::new(Several {
                fences: tags.iter().map(fence_of).collect(),
                ..Several::default()
            })),
        };
        Self { name: Arc::clone(name), members, since: fences.current() }
    }

    /// For an entry: these fences and those of its late dependencies, all as if watched from `since`.
    pub fn with_late(&self, fences: &Fences, late: &[Dependency], since: Sequence) -> Self {
        if late.is_empty() && self.shared().len() <= MOST_FENCES_READ {
            return Self { since, ..self.clone() };
        }
        let mut all = Vec::from_iter(late.iter().map(|dependency| fences.fence_of(dependency.digest().fingerprint())));
        // After the fences are made, so that no invalidation falls between the log and them.
        let missed = fences.missed(&all, since);
        all.extend_from_slice(self.shared());
        let mut several = Several { fences: all, late: late.to_vec(), missed, ..Several::default() };
        if several.fences.len() > MOST_FENCES_READ {
            let alarm = fences.alarm_for(&several.fences);
            // The alarm hears only what comes from now on.
            alarm.fetch_or(several.is_touched_since(since), SeqCst);
            several.alarm = Some(alarm);
        }
        self.with_members(several, since)
    }

    /// For a value whose dependencies are not all known. It counts as invalidated.
    pub fn incomplete(&self, since: Sequence) -> Self {
        self.with_members(
            Several { missed: Missed::everything(since), is_incomplete: true, ..Several::default() },
            since,
        )
    }

    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn since(&self) -> Sequence {
        self.since
    }

    /// The late dependencies, or `None` if they are not all known.
    pub fn late(&self) -> Option<&[Dependency]> {
        match self.several() {
            Some(several) if several.is_incomplete => None,
            Some(several) => Some(&several.late),
            None => Some(&[]),
        }
    }

    /// Whether it has a tag, or has inherited anything.
    pub fn has_dependencies(&self) -> bool {
        !matches!(self.members, Members::AtMostOne(None))
    }

    /// The first invalidation of a late dependency that came before its fence was watched.
    pub fn first_missed(&self) -> Option<Sequence> {
        self.several()?.missed.first
    }

    #[inline]
    pub fn is_untouched(&self) -> bool {
        !self.is_touched_since(self.since)
    }

    /// `since` must not be before this set's own.
    #[inline]
    pub fn is_touched_since(&self, since: Sequence) -> bool {
        self.name.fence.is_touched_since(since)
            || match &self.members {
                Members::AtMostOne(None) => false,
                Members::AtMostOne(Some(shared)) => shared.fence.is_touched_since(since),
                Members::Several(several) => several.is_touched_since(since),
            }
    }

    pub fn is_invalidated(&self) -> bool {
        !self.is_untouched() && self.fences().any(|fence| fence.is_invalidated_since(self.since))
    }

    /// The time of the first mark, or [`Tick::NEVER`].
    pub fn marked_at(&self) -> Tick {
        if self.is_untouched() {
            return Tick::NEVER;
        }
        self.fences().map(|fence| fence.marked_since(self.since)).min().unwrap_or(Tick::NEVER)
    }

    pub fn weight(&self) -> usize {
        self.shared().len() * if self.several().is_some() { LISTED_FENCE_BYTES } else { FENCE_BYTES }
    }

    fn with_members(&self, several: Several, since: Sequence) -> Self {
        Self { name: Arc::clone(&self.name), members: Members::Several(Arc::new(several)), since }
    }

    fn several(&self) -> Option<&Several> {
        match &self.members {
            Members::AtMostOne(_) => None,
            Members::Several(several) => Some(several),
        }
    }

    fn shared(&self) -> &[Arc<SharedFence>] {
        match &self.members {
            Members::AtMostOne(shared) => shared.as_slice(),
            Members::Several(several) => &several.fences,
        }
    }

    fn fences(&self) -> impl Iterator<Item = &Fence> {
        let missed = self.several().map(|several| &several.missed.fence);
        [&self.name.fence].into_iter().chain(missed).chain(self.shared().iter().map(|shared| &shared.fence))
    }
}

impl Several {
    fn is_touched_since(&self, since: Sequence) -> bool {
        preemption_point();
        if self.alarm.as_ref().is_some_and(|alarm| !alarm.load(SeqCst)) {
            return false;
        }
        self.missed.fence.is_touched_since(since)
            || self.fences.iter().any(|shared| shared.fence.is_touched_since(since))
    }
}
