//! Finds a shard's entries by their keys.

use std::any::TypeId;
use std::sync::Arc;

use hashbrown::HashTable;

use super::entry::Entry;
use super::key::{KeyHash, KeyHasher, KeyRef, spread};

/// Names an entry of the index in 8 bytes, and does not keep it alive.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub hash: u32,
    /// No two entries of a shard have the same.
    pub ticket: u32,
}

pub(super) struct Index {
    entries: HashTable<Arc<Entry>>,
    hasher: KeyHasher,
}

impl Index {
    pub fn new(hasher: KeyHasher) -> Self {
        Self { entries: HashTable::new(), hasher }
    }

    #[inline]
    pub fn get(&self, hash: KeyHash, key: KeyRef<'_>, value_type: TypeId) -> Option<&Arc<Entry>> {
        self.entries.find(hash.in_shard(), |entry| key.is(entry.key()) && entry.value_type() == value_type)
    }

    /// `None` if the entry has left, or has been given another ticket.
    pub fn at(&self, place: Place) -> Option<&Arc<Entry>> {
        self.entries.find(spread(place.hash), |entry| entry.ticket() == place.ticket)
    }

    /// The key must have no entry of this type.
    pub fn add(&mut self, hash: KeyHash, entry: Arc<Entry>) {
        self.entries.insert_unique(hash.in_shard(), entry, |other| self.hasher.hash(other.key().as_ref()).in_shard());
    }

    pub fn take(&mut self, place: Place) -> Option<Arc<Entry>> {
        let found = self.entries.find_entry(spread(place.hash), |entry| entry.ticket() == place.ticket);
        Some(found.ok()?.remove().0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.entries.iter()
    }
}
