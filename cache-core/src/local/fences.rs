//! Invalidation of tags and names inside a pod, at a cost that does not depend on the entries.
//!
//! Each entry points to the fences of its name and its tags. An invalidation raises one fence, and
//! the entries behind it find out when they are next read.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashMap;

use super::fence::{Fence, Sequence};
use super::names::Name;
use crate::key::{Digest, Fingerprint};
use crate::remote::Effect;
use crate::runtime::{Mutex, preemption_point};
use crate::time::Tick;

/// What a tag's fence and its row in the table take, if no other entry shares them.
const TAG_BYTES: usize = 96;

type TagTable = Mutex<HashMap<Fingerprint, Weak<TagFence>>>;

#[derive(Default)]
pub(crate) struct Fences {
    sequence: AtomicU64,
    tags: Arc<TagTable>,
}

impl Fences {
    /// The number of the last invalidation.
    pub fn current(&self) -> Sequence {
        preemption_point();
        self.sequence.load(SeqCst)
    }

    /// The number for a new invalidation.
    pub fn next(&self) -> Sequence {
        preemption_point();
        self.sequence.fetch_add(1, SeqCst) + 1
    }

    /// Starts to watch a name and some tags.
    pub fn watch(&self, name: &Arc<Name>, tags: &[Digest]) -> FenceSet {
        let tags = match tags {
            [] => TagFences::AtMostOne(None),
            [tag] => TagFences::AtMostOne(Some(self.fence_of(tag))),
            _ => TagFences::Several(tags.iter().map(|tag| self.fence_of(tag)).collect()),
        };
        FenceSet { name: Arc::clone(name), tags, since: self.current() }
    }

    pub fn raise_tag(&self, tag: &Digest, effect: Effect) {
        let in_use = self.tags.lock().get(&tag.fingerprint()).and_then(Weak::upgrade);
        if let Some(tag) = in_use {
            tag.fence.raise(self.next(), effect);
        }
    }

    fn fence_of(&self, tag: &Digest) -> Arc<TagFence> {
        let tag = tag.fingerprint();
        let mut table = self.tags.lock();
        let row = table.entry(tag).or_default();
        row.upgrade().unwrap_or_else(|| {
            let fence = Arc::new(TagFence { fence: Fence::default(), tag, table: Arc::clone(&self.tags) });
            *row = Arc::downgrade(&fence);
            fence
        })
    }
}

/// Lives as long as an entry or a flight carries the tag, which bounds the table.
struct TagFence {
    fence: Fence,
    tag: Fingerprint,
    table: Arc<TagTable>,
}

impl Drop for TagFence {
    fn drop(&mut self) {
        let mut table = self.table.lock();
        // A new fence may have taken the row since the last reference to this one went.
        if table.get(&self.tag).is_some_and(|fence| fence.strong_count() == 0) {
            table.remove(&self.tag);
        }
    }
}

/// One tag is the usual case, and takes no allocation.
#[derive(Clone)]
enum TagFences {
    AtMostOne(Option<Arc<TagFence>>),
    Several(Arc<[Arc<TagFence>]>),
}

/// Tells whether a name or one of some tags was invalidated after a certain moment.
#[derive(Clone)]
pub(crate) struct FenceSet {
    name: Arc<Name>,
    tags: TagFences,
    since: Sequence,
}

impl FenceSet {
    #[inline]
    pub fn name(&self) -> &Name {
        &self.name
    }

    pub fn since(&self) -> Sequence {
        self.since
    }

    /// The same fences, from a later moment on.
    pub fn starting_at(&self, since: Sequence) -> Self {
        Self { since, ..self.clone() }
    }

    #[inline]
    pub fn is_untouched(&self) -> bool {
        !self.is_touched_since(self.since)
    }

    #[inline]
    pub fn is_touched_since(&self, since: Sequence) -> bool {
        self.name.fence.is_touched_since(since) || self.tags().iter().any(|tag| tag.fence.is_touched_since(since))
    }

    pub fn is_invalidated(&self) -> bool {
        self.fences().any(|fence| fence.is_invalidated_since(self.since))
    }

    /// When a tag was marked as stale, or [`Tick::NEVER`].
    pub fn marked_at(&self) -> Tick {
        self.fences().map(|fence| fence.marked_since(self.since)).min().unwrap_or(Tick::NEVER)
    }

    pub fn weight(&self) -> usize {
        self.tags().len() * TAG_BYTES
    }

    #[inline]
    fn tags(&self) -> &[Arc<TagFence>] {
        match &self.tags {
            TagFences::AtMostOne(tag) => tag.as_slice(),
            TagFences::Several(tags) => tags,
        }
    }

    fn fences(&self) -> impl Iterator<Item = &Fence> {
        std::iter::once(&self.name.fence).chain(self.tags().iter().map(|tag| &tag.fence))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::local::{Identity, Names};

    #[test]
    fn a_tag_takes_memory_only_while_something_carries_it() {
        let fences = Fences::default();
        let name = Names::default().declare(&Identity::new("n", "", false));
        let kept = fences.watch(&name, &[Digest::of(&[b"kept"])]);
        for number in 0..100_000_u32 {
            let tag = Digest::of(&[&number.to_le_bytes()]);
            drop(fences.watch(&name, &[tag]));
            fences.raise_tag(&tag, Effect::Remove);
        }
        assert_eq!(fences.tags.lock().len(), 1);
        assert!(kept.is_untouched());
    }
}
