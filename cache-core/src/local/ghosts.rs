//! The keys that last left the small queue unread, for [eviction](super::eviction).

use foldhash::HashMap;

use crate::key::Fingerprint;

/// Half of a fingerprint is enough, since a false match only gives one entry a longer stay.
///
/// A table in which keys overwrite each other would be faster, but two keys of one loop would then keep each
/// other out for good. So keys are forgotten a generation at a time, which takes no list of their order.
#[derive(Default)]
pub(super) struct Ghosts {
    newer: HashMap<u32, u32>,
    older: HashMap<u32, u32>,
}

impl Ghosts {
    /// The ticket with which the key had joined the small queue.
    pub fn get(&self, key: Fingerprint) -> Option<u32> {
        self.newer.get(&key.half()).or_else(|| self.older.get(&key.half())).copied()
    }

    /// It remembers between half of `capacity` and all of it.
    pub fn add(&mut self, key: Fingerprint, ticket: u32, capacity: usize) {
        if self.newer.len() >= capacity.div_ceil(2) {
            std::mem::swap(&mut self.newer, &mut self.older);
            self.newer.clear();
        }
        self.newer.insert(key.half(), ticket);
    }
}
