//! The keys that last left the small queue unread, for [eviction](super::eviction).

use crate::key::Fingerprint;

/// A moment, counted in insertions. It wraps around.
#[derive(Clone, Copy, Default)]
pub(super) struct Turn(u32);

impl Turn {
    pub fn advance(&mut self) {
        self.0 = self.0.wrapping_add(1);
    }

    pub fn is_after(self, other: Self) -> bool {
        self.0.wrapping_sub(other.0).cast_signed() > 0
    }
}

/// Each key has one cell, and takes it from whichever key was there. A cell keeps only half of the fingerprint,
/// since a false match just gives one entry a longer stay.
#[derive(Default)]
pub(super) struct Ghosts(Vec<(u32, Turn)>);

impl Ghosts {
    /// When the key had joined the small queue.
    pub fn get(&self, key: Fingerprint) -> Option<Turn> {
        let (half, joined) = self.0.get(self.cell_of(key))?;
        (*half == key.0 as u32).then_some(*joined)
    }

    /// `entries` is how many the cache holds, which is about how many cells there are.
    pub fn add(&mut self, key: Fingerprint, joined: Turn, entries: usize) {
        if self.0.len() <= entries / 2 {
            self.0 = vec![Default::default(); entries.max(MIN_CELLS)];
        }
        let cell = self.cell_of(key);
        self.0[cell] = (key.0 as u32, joined);
    }

    fn cell_of(&self, key: Fingerprint) -> usize {
        (((key.0 >> 32) * self.0.len() as u64) >> 32) as usize
    }
}

/// In a tiny cache, keys would mostly take each other's cell.
const MIN_CELLS: usize = 256;
