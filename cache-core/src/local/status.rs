//! All that changes in an ordinary entry, in one word, so that a hit reads it in one step.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use super::log::Sequence;
use crate::runtime::preemption_point;

/// One of its subjects was invalidated.
pub(super) const INVALIDATED: u64 = 1;
pub(super) const MARKED: u64 = 1 << 1;
/// It has left the index, though a thread's table of hot entries may still have it.
pub(super) const REMOVED: u64 = 1 << 2;
/// Its policy has `idle`, `verify` or shadow mode, so a hit has more to do.
pub(super) const HAS_OPTIONS: u64 = 1 << 3;
/// It has been in a thread's table of hot entries.
pub(super) const HOT: u64 = 1 << 4;

/// Hits are counted only this far, so a hot entry is not written to.
pub(super) const MOST_USES: u64 = 3;
const USES_SHIFT: u32 = 5;
const USES: u64 = MOST_USES << USES_SHIFT;

/// The number of the last invalidation that the entry has been checked against lies above the flags.
const CHECKED_SHIFT: u32 = 8;
const BELOW_CHECKED: u64 = (1 << CHECKED_SHIFT) - 1;

#[derive(Clone, Copy)]
pub(super) struct Status(u64);

impl Status {
    #[inline]
    pub fn has_any(self, flags: u64) -> bool {
        self.0 & flags != 0
    }

    #[inline]
    pub fn checked_up_to(self) -> Sequence {
        self.0 >> CHECKED_SHIFT
    }

    #[inline]
    pub fn uses(self) -> u64 {
        (self.0 & USES) >> USES_SHIFT
    }
}

pub(super) struct AtomicStatus(AtomicU64);

impl AtomicStatus {
    pub fn new(checked_up_to: Sequence, flags: u64) -> Self {
        Self(AtomicU64::new(checked_up_to << CHECKED_SHIFT | flags))
    }

    #[inline]
    pub fn get(&self) -> Status {
        preemption_point();
        Status(self.0.load(SeqCst))
    }

    /// Returns the status before.
    pub fn set(&self, flags: u64) -> Status {
        preemption_point();
        Status(self.0.fetch_or(flags, SeqCst))
    }

    /// Sets the number and the flags in one step, so that no reader takes the entry for checked without the result.
    pub fn note_checked(&self, up_to: Sequence, flags: u64) -> Status {
        self.update(|word| word.max(up_to << CHECKED_SHIFT) & !BELOW_CHECKED | word & BELOW_CHECKED | flags)
    }

    pub fn set_uses(&self, uses: u64) {
        self.update(|word| word & !USES | uses << USES_SHIFT);
    }

    fn update(&self, change: impl Fn(u64) -> u64) -> Status {
        preemption_point();
        let (Ok(before) | Err(before)) = self.0.fetch_update(SeqCst, SeqCst, |word| Some(change(word)));
        Status(change(before))
    }
}
