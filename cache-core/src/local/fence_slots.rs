//! Where the fences of tags and other dependencies are kept.
//!
//! Most entries have a tag of their own. An allocation and a pointer for each would take more memory than the fence
//! itself, so fences lie side by side in pages, and are known by their number. A slot never moves, and is read
//! without a lock.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicU32, AtomicU64};

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::fence::Fence;
use crate::key::Fingerprint;

const SLOTS_PER_PAGE: usize = 256;

/// The number of a slot.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct FenceId(u32);

#[derive(Default)]
pub(super) struct Slot {
    pub fence: Fence,
    /// It changes only while the slot is free.
    subject: AtomicU64,
    /// The entries and flights that watch the fence.
    holders: AtomicU32,
}

impl Slot {
    pub fn subject(&self) -> Fingerprint {
        Fingerprint(self.subject.load(Relaxed))
    }

    /// Only a holder may call this, or else whoever has the [`Directory`].
    pub fn add_holder(&self) {
        self.holders.fetch_add(1, Relaxed);
    }

    /// Returns true for the last holder, which must then call [`Directory::free_if_unheld`].
    pub fn remove_holder(&self) -> bool {
        self.holders.fetch_sub(1, AcqRel) == 1
    }
}

#[derive(Default)]
pub(super) struct Slots(boxcar::Vec<Box<[Slot; SLOTS_PER_PAGE]>>);

impl Slots {
    #[inline]
    pub fn get(&self, FenceId(number): FenceId) -> &Slot {
        let number = number as usize;
        &self.0[number / SLOTS_PER_PAGE][number % SLOTS_PER_PAGE]
    }

    /// Returns the new slots.
    fn add_page(&self) -> impl Iterator<Item = FenceId> {
        let page = self.0.push(Box::new(std::array::from_fn(|_| Slot::default())));
        let numbers = page * SLOTS_PER_PAGE..(page + 1) * SLOTS_PER_PAGE;
        numbers.map(|number| FenceId(u32::try_from(number).expect("memory runs out before four billion fences")))
    }
}

/// Which slot has which subject's fence, and which slots are free.
#[derive(Default)]
pub(super) struct Directory {
    by_subject: HashTable<FenceId>,
    hasher: RandomState,
    free: Vec<FenceId>,
}

impl Directory {
    pub fn find(&self, slots: &Slots, subject: Fingerprint) -> Option<FenceId> {
        self.by_subject.find(self.hasher.hash_one(subject), |id| slots.get(*id).subject() == subject).copied()
    }

    /// Adds a holder to the subject's fence, which is made if there is none.
    pub fn hold(&mut self, slots: &Slots, subject: Fingerprint) -> FenceId {
        let id = self.find(slots, subject).unwrap_or_else(|| self.allocate(slots, subject));
        slots.get(id).add_holder();
        id
    }

    /// Since the last holder left, others may have taken the slot, or even freed it. Returns the subject whose
    /// fence this call has freed.
    pub fn free_if_unheld(&mut self, slots: &Slots, id: FenceId) -> Option<Fingerprint> {
        let slot = slots.get(id);
        if slot.holders.load(Acquire) > 0 {
            return None;
        }
        let subject = slot.subject();
        self.by_subject.find_entry(self.hasher.hash_one(subject), |other| *other == id).ok()?.remove();
        slot.fence.reset();
        self.free.push(id);
        Some(subject)
    }

    #[cfg(test)]
    pub fn len(&self) -> usize {
        self.by_subject.len()
    }

    fn allocate(&mut self, slots: &Slots, subject: Fingerprint) -> FenceId {
        if self.free.is_empty() {
            self.free.extend(slots.add_page());
        }
        let id = self.free.pop().expect("a new page has free slots");
        slots.get(id).subject.store(subject.0, Relaxed);
        let hash_of = |id: &FenceId| self.hasher.hash_one(slots.get(*id).subject());
        self.by_subject.insert_unique(hash_of(&id), id, hash_of);
        id
    }
}
