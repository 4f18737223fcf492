//! Invalidation of tags and names inside a pod, at a cost that does not depend on the entries.
//!
//! Invalidations are numbered. A fence holds the number of the last one that hit its tag or name,
//! and a witness holds the number that was current when a flight began. Entries inherit their
//! flight's witness.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;
use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::clock::{AtomicTick, Tick};
use crate::digest::{Digest, Fingerprint};
use crate::names::Name;
use crate::notice::Effect;

pub(crate) struct Fence {
    /// The last invalidation or mark.
    touched: AtomicU64,
    invalidated: AtomicU64,
    marked_at: AtomicTick,
}

impl Default for Fence {
    fn default() -> Self {
        Self { touched: 0.into(), invalidated: 0.into(), marked_at: AtomicTick::new(Tick::NEVER) }
    }
}

type TagTable = Mutex<HashMap<Fingerprint, Weak<TagFence>>>;

/// Lives as long as an entry or a flight carries the tag, which bounds the table.
struct TagFence {
    fence: Fence,
    tag: Fingerprint,
    table: Arc<TagTable>,
}

impl Drop for TagFence {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        // A new fence may have taken the place since the last reference to this one went.
        if table.get(&self.tag).is_some_and(|fence| fence.strong_count() == 0) {
            table.remove(&self.tag);
        }
    }
}

#[derive(Default)]
pub(crate) struct Fences {
    sequence: AtomicU64,
    tags: Arc<TagTable>,
}

impl Fences {
    pub fn witness(&self, name: &Arc<Name>, tags: &[Digest]) -> Witness {
        let tags = tags.iter().map(|tag| self.fence_of(tag.fingerprint())).collect();
        Witness { name: Arc::clone(name), tags, began: self.sequence.load(SeqCst) }
    }

    fn fence_of(&self, tag: Fingerprint) -> Arc<TagFence> {
        let mut table = self.tags.lock();
        let slot = table.entry(tag).or_default();
        slot.upgrade().unwrap_or_else(|| {
            let fence = Arc::new(TagFence { fence: Fence::default(), tag, table: Arc::clone(&self.tags) });
            *slot = Arc::downgrade(&fence);
            fence
        })
    }

    pub fn raise_tag(&self, tag: &Digest, effect: Effect) {
        let in_use = self.tags.lock().get(&tag.fingerprint()).and_then(Weak::upgrade);
        if let Some(tag) = in_use {
            self.raise(&tag.fence, effect);
        }
    }

    pub fn raise(&self, fence: &Fence, effect: Effect) {
        let number = self.sequence.fetch_add(1, SeqCst) + 1;
        match effect {
            Effect::Remove => _ = fence.invalidated.fetch_max(number, SeqCst),
            Effect::MarkStale => fence.marked_at.set(Tick::now()),
        }
        fence.touched.fetch_max(number, SeqCst);
    }
}

/// Tells whether a name or one of some tags was invalidated after a certain moment.
#[derive(Clone)]
pub(crate) struct Witness {
    pub name: Arc<Name>,
    tags: SmallVec<[Arc<TagFence>; 2]>,
    began: u64,
}

impl Witness {
    #[inline]
    fn fences(&self) -> impl Iterator<Item = &Fence> {
        std::iter::once(&self.name.fence).chain(self.tags.iter().map(|tag| &tag.fence))
    }

    #[inline]
    pub fn is_untouched(&self) -> bool {
        let is_untouched = |fence: &Fence| fence.touched.load(SeqCst) <= self.began;
        is_untouched(&self.name.fence) && self.tags.iter().all(|tag| is_untouched(&tag.fence))
    }

    pub fn is_invalidated(&self) -> bool {
        self.fences().any(|fence| fence.invalidated.load(SeqCst) > self.began)
    }

    /// When a tag was marked as stale, or [`Tick::NEVER`].
    pub fn marked_at(&self) -> Tick {
        let touched = self.fences().filter(|fence| fence.touched.load(SeqCst) > self.began);
        touched.map(|fence| fence.marked_at.get()).min().unwrap_or(Tick::NEVER)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::names::{Identity, Names};
    use crate::tag::digest_of;

    #[test]
    fn a_tag_takes_memory_only_while_something_carries_it() {
        let (fences, variant) =
            (Fences::default(), Names::default().variant::<u8>(&Identity::new("n", "", false), None));
        let kept = fences.witness(&variant.name, &[digest_of("kept")]);
        for number in 0..100_000 {
            let tag = digest_of(&number.to_string());
            drop(fences.witness(&variant.name, &[tag]));
            fences.raise_tag(&tag, Effect::Remove);
        }
        assert_eq!(fences.tags.lock().len(), 1);
        assert!(kept.is_untouched());
    }
}
