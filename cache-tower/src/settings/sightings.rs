//! Tells an entry that is asked for again from one that comes only once.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const CELLS: usize = 4_096;

/// Recent hashes, in a fixed space. A later one overwrites an earlier one in the same cell.
#[derive(Default)]
pub(crate) struct Sightings(OnceLock<Box<[AtomicU32]>>);

impl Sightings {
    /// Notes the hash, and says whether it had been noted before.
    pub fn is_repeat(&self, hash: u64) -> bool {
        let (cell, fingerprint) = self.place_of(hash);
        cell.swap(fingerprint, Relaxed) == fingerprint
    }

    pub fn has(&self, hash: u64) -> bool {
        let (cell, fingerprint) = self.place_of(hash);
        cell.load(Relaxed) == fingerprint
    }

    fn place_of(&self, hash: u64) -> (&AtomicU32, u32) {
        let cells = self.0.get_or_init(|| (0..CELLS).map(|_| AtomicU32::new(0)).collect());
        (&cells[hash as usize % CELLS], (hash >> 32) as u32)
    }
}
