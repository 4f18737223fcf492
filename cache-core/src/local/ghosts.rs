//! The keys that last left the small queue unread, for [eviction](super::eviction).

use std::collections::VecDeque;

use foldhash::HashMap;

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

/// Half of a fingerprint is enough, since a false match only gives one entry a longer stay.
///
/// A table in which keys overwrite each other would be faster, but two keys of one loop would then keep each
/// other out for good.
#[derive(Default)]
pub(super) struct Ghosts {
    order: VecDeque<u32>,
    joined: HashMap<u32, Turn>,
}

impl Ghosts {
    /// When the key had joined the small queue.
    pub fn get(&self, key: Fingerprint) -> Option<Turn> {
        self.joined.get(&key.half()).copied()
    }

    pub fn add(&mut self, key: Fingerprint, joined: Turn, capacity: usize) {
        while self.order.len() >= capacity
            && let Some(oldest) = self.order.pop_front()
        {
            self.joined.remove(&oldest);
        }
        if self.joined.insert(key.half(), joined).is_none() {
            self.order.push_back(key.half());
        }
    }
}
