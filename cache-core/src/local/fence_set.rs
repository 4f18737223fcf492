//! The fences of one flight or entry.

use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use super::fence::{Fence, Sequence};
use super::fence_slots::FenceId;
use super::fences::{Alarm, Missed};
use super::late::{LateDependencies, SharedSet};
use super::names::Name;
use crate::key::Digest;
use crate::remote::Dependency;
use crate::runtime::preemption_point;
use crate::time::Tick;

/// What a fence and its row in the table take once it has been raised, if no other entry shares them.
const FENCE_BYTES: usize = 112;

/// The same with a place in the lists of [`Several`], and an alarm.
const LISTED_FENCE_BYTES: usize = 256;

/// A hit reads this many fences itself. An entry with more gets an alarm.
const MOST_FENCES_READ: usize = 4;

/// Tells whether a name or one of some dependencies was invalidated after a certain moment.
#[derive(Clone)]
pub(crate) struct FenceSet {
    members: Members,
    since: Sequence,
}

/// One tag from the arguments is the usual case, and takes no allocation.
enum Members {
    None(Arc<Name>),
    One(Arc<Name>, FenceId),
    Several(Arc<Several>),
}

pub(super) struct Several {
    name: Arc<Name>,
    fences: Vec<FenceId>,
    late: LateDependencies,
    /// The fences of the [`SharedSet`], if there is one.
    shared: Option<Arc<Several>>,
    /// What those count against this entry.
    shared_weight: usize,
    /// For the fences of a shared set: they have the room that [`Fences::reserve`](super::Fences::reserve) gives.
    has_room: bool,
    since: Sequence,
    missed: Missed,
    alarm: Option<Alarm>,
    is_incomplete: bool,
}

impl FenceSet {
    /// Starts to watch a name, and the tags that are known before a load.
    pub fn new(name: &Arc<Name>, tags: &[Digest]) -> Self {
        let hold = |tag: &Digest| name.dependencies.hold(tag.fingerprint());
        let members = match tags {
            [] => Members::None(Arc::clone(name)),
            [tag] => Members::One(Arc::clone(name), hold(tag)),
            _ => Members::Several(Arc::new(Several::new(name, tags.iter().map(hold).collect(), 0))),
        };
        Self { members, since: name.dependencies.current() }
    }

    /// For an entry: these fences and those of its late dependencies, all as if watched from `since`.
    pub fn with_late(&self, late: &LateDependencies, since: Sequence) -> Self {
        if late.is_empty() && self.held().len() <= MOST_FENCES_READ {
            return Self { members: self.members.clone(), since };
        }
        let mut several = Several::watching(self.members.name(), &late.own, self.held(), since);
        several.late = late.clone();
        if let Some(set) = &late.shared {
            several.share(set);
        }
        Self { members: Members::Several(Arc::new(several)), since }
    }

    /// For a value whose dependencies are not all known. It counts as invalidated.
    pub fn incomplete(&self, since: Sequence) -> Self {
        let mut several = Several::new(self.members.name(), Vec::new(), since);
        several.missed = Missed::everything(since);
        several.is_incomplete = true;
        Self { members: Members::Several(Arc::new(several)), since }
    }

    #[inline]
    pub fn name(&self) -> &Name {
        self.members.name()
    }

    pub fn since(&self) -> Sequence {
        self.since
    }

    /// The late dependencies, or `None` if they are not all known.
    pub fn late(&self) -> Option<&LateDependencies> {
        match self.several() {
            Some(several) if several.is_incomplete => None,
            Some(several) => Some(&several.late),
            None => Some(LateDependencies::NONE),
        }
    }

    /// Whether it has a tag, or has inherited anything.
    pub fn has_dependencies(&self) -> bool {
        !matches!(self.members, Members::None(_))
    }

    /// Whether it has a tag, inherited or not.
    pub fn has_tags(&self) -> bool {
        self.late().is_none_or(|late| self.held().len() > late.own.len() || late.has_tags())
    }

    /// The first invalidation of a late dependency that came before its fence was watched.
    pub fn first_missed(&self) -> Option<Sequence> {
        self.several()?.missed.first
    }

    #[inline(always)]
    pub fn is_untouched(&self) -> bool {
        !self.is_touched_since(self.since)
    }

    /// `since` must not be before this set's own.
    #[inline(always)]
    pub fn is_touched_since(&self, since: Sequence) -> bool {
        match &self.members {
            Members::None(name) => name.fence.is_touched_since(since),
            Members::One(name, id) => {
                name.fence.is_touched_since(since) || name.dependencies.get(*id).is_touched_since(since)
            }
            Members::Several(several) => several.name.fence.is_touched_since(since) || several.is_touched_since(since),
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
        self.several().map_or(self.held().len() * FENCE_BYTES, |several| several.weight() + several.shared_weight)
    }

    fn several(&self) -> Option<&Several> {
        match &self.members {
            Members::None(_) | Members::One(..) => None,
            Members::Several(several) => Some(several),
        }
    }

    fn held(&self) -> &[FenceId] {
        match &self.members {
            Members::None(_) => &[],
            Members::One(_, id) => std::slice::from_ref(id),
            Members::Several(several) => &several.fences,
        }
    }

    fn fences(&self) -> impl Iterator<Item = &Fence> {
        let name = self.name();
        let shared = self.several().and_then(|several| several.shared.as_deref());
        let missed = self.several().into_iter().chain(shared).map(|several| &several.missed.fence);
        let held = self.held().iter().chain(shared.into_iter().flat_map(|shared| &shared.fences));
        [&name.fence].into_iter().chain(missed).chain(held.map(|id| name.dependencies.get(*id)))
    }
}

impl Members {
    #[inline]
    fn name(&self) -> &Arc<Name> {
        match self {
            Self::None(name) | Self::One(name, _) => name,
            Self::Several(several) => &several.name,
        }
    }
}

impl Clone for Members {
    fn clone(&self) -> Self {
        match self {
            Self::None(name) => Self::None(Arc::clone(name)),
            Self::One(name, id) => Self::One(Arc::clone(name), name.dependencies.hold_again(*id)),
            Self::Several(several) => Self::Several(Arc::clone(several)),
        }
    }
}

impl Drop for Members {
    fn drop(&mut self) {
        if let Self::One(name, id) = self {
            name.dependencies.release(*id);
        }
    }
}

impl Several {
    /// It takes over a hold on each of `fences`.
    fn new(name: &Arc<Name>, fences: Vec<FenceId>, since: Sequence) -> Self {
        Self {
            name: Arc::clone(name),
            fences,
            late: LateDependencies::default(),
            shared: None,
            shared_weight: 0,
            has_room: false,
            since,
            missed: Missed::default(),
            alarm: None,
            is_incomplete: false,
        }
    }

    /// `early` have been held since before `since`, and the fences of `late` are made now.
    fn watching(name: &Arc<Name>, late: &[Dependency], early: &[FenceId], since: Sequence) -> Self {
        let fences = &name.dependencies;
        let held = late.iter().map(|dependency| fences.hold(dependency.digest().fingerprint()));
        let mut several = Self::new(name, held.collect(), since);
        // After the fences are made, so that no invalidation falls between the log and them.
        several.missed = fences.missed(&several.fences, since);
        several.fences.extend(early.iter().map(|id| fences.hold_again(*id)));
        if several.fences.len() > MOST_FENCES_READ {
            let alarm = fences.alarm_for(&several.fences);
            // The alarm hears only what comes from now on.
            alarm.fetch_or(several.is_touched_since(since), SeqCst);
            several.alarm = Some(alarm);
        }
        several
    }

    /// Takes the fences that another key of the batch has made for the set, if they will do, and otherwise makes them.
    fn share(&mut self, set: &SharedSet) {
        let since = self.since;
        // Fences whose alarm was set off before this entry's time would slow each of its hits.
        let will_do = |shared: &&Arc<Self>| {
            shared.since <= since && (!shared.is_touched_since(shared.since) || shared.is_touched_since(since))
        };
        let mut last_made = set.fences.lock();
        let reused = last_made.as_ref().filter(will_do).cloned();
        // The first entry counts the set against `max_bytes`. It may leave before the others, so the set also takes
        // room from a reserve, and each entry counts a set that finds none.
        let is_counted = reused.as_ref().is_some_and(|shared| shared.has_room);
        let shared = reused.unwrap_or_else(|| {
            let mut shared = Self::watching(&self.name, &set.dependencies, &[], since);
            shared.has_room = self.name.dependencies.reserve(shared.weight());
            Arc::clone(last_made.insert(Arc::new(shared)))
        });
        self.shared_weight = if is_counted { 0 } else { shared.weight() };
        if shared.is_touched_since(since) {
            // It is not known when, so it may have been the first.
            self.missed.first = Some(since + 1);
        }
        self.shared = Some(shared);
    }

    fn weight(&self) -> usize {
        self.fences.len() * LISTED_FENCE_BYTES
    }

    #[inline(never)]
    fn is_touched_since(&self, since: Sequence) -> bool {
        preemption_point();
        if self.shared.as_ref().is_some_and(|shared| shared.is_touched_since(since)) {
            return true;
        }
        if self.alarm.as_ref().is_some_and(|alarm| !alarm.load(SeqCst)) {
            return false;
        }
        self.missed.fence.is_touched_since(since)
            || self.fences.iter().any(|id| self.name.dependencies.get(*id).is_touched_since(since))
    }
}

impl Drop for Several {
    fn drop(&mut self) {
        if self.has_room {
            self.name.dependencies.give_back(self.weight());
        }
        for id in &self.fences {
            self.name.dependencies.release(*id);
        }
    }
}
