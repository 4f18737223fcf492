//! The keys that this process has read lately, which eviction spares.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Mutex, PoisonError};

/// A key is remembered until at least this many others have been read. That is more than one entry may cite.
const REMEMBERED_READS: usize = 1_024;

#[derive(Debug, Default)]
pub(crate) struct RecentReads {
    hashes: Mutex<Generations>,
    hasher: RandomState,
}

/// When the newer set is full, it replaces the older one.
#[derive(Debug, Default)]
struct Generations {
    newer: HashSet<u64>,
    older: HashSet<u64>,
}

impl RecentReads {
    pub fn note(&self, key: &str) {
        let hash = self.hasher.hash_one(key);
        let mut hashes = self.hashes.lock().unwrap_or_else(PoisonError::into_inner);
        if hashes.newer.len() == REMEMBERED_READS {
            hashes.older = std::mem::take(&mut hashes.newer);
        }
        hashes.newer.insert(hash);
    }

    pub fn has(&self, key: &str) -> bool {
        let hash = self.hasher.hash_one(key);
        let hashes = self.hashes.lock().unwrap_or_else(PoisonError::into_inner);
        hashes.newer.contains(&hash) || hashes.older.contains(&hash)
    }
}
