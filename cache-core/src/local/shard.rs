//! One part of memory, under one lock: its entries, their eviction, and the flights of its keys.

use std::any::TypeId;
use std::sync::Arc;

use super::entry::Entry;
use super::eviction::{Eviction, Which};
use super::history::History;
use super::index::{Index, Place};
use super::key::{KeyHash, KeyHasher, KeyRef};
use super::size::{Size, Unit};

/// `F` is the engine's table of flights. With it under this lock, looking for an entry and starting its load are one step.
pub(crate) struct Shard<F> {
    index: Index,
    eviction: Eviction,
    pub history: History,
    pub flights: F,
}

impl<F: Default> Shard<F> {
    pub(super) fn new(hasher: KeyHasher, share: Size, history_rows: usize) -> Self {
        Self {
            index: Index::new(hasher),
            eviction: Eviction::new(share),
            history: History::new(history_rows),
            flights: F::default(),
        }
    }

    /// The entry with exactly this key and value type, whatever its state.
    #[inline]
    pub fn get(&self, hash: KeyHash, key: KeyRef<'_>, value_type: TypeId) -> Option<&Arc<Entry>> {
        self.index.get(hash, key, value_type)
    }

    /// Whether this very entry is here, and not one that has replaced it.
    pub fn holds(&self, hash: KeyHash, entry: &Arc<Entry>) -> bool {
        self.get(hash, entry.key().as_ref(), entry.value_type()).is_some_and(|held| Arc::ptr_eq(held, entry))
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.index.iter()
    }

    pub(super) fn size(&self) -> Size {
        self.eviction.size()
    }

    pub(super) fn queue_for(&mut self, entry: &Entry, lacking: Option<Unit>) -> Which {
        self.eviction.queue_for(&self.index, entry, lacking)
    }

    pub(super) fn add(&mut self, hash: KeyHash, entry: Arc<Entry>, queue: Which) {
        self.eviction.add(hash, &entry, queue);
        self.index.add(hash, entry);
    }

    /// Takes out the entry with this one's key and value type.
    pub(super) fn take_like(&mut self, hash: KeyHash, entry: &Entry) -> Option<Arc<Entry>> {
        let ticket = self.get(hash, entry.key().as_ref(), entry.value_type())?.ticket();
        self.take(Place { hash: hash.low(), ticket })
    }

    pub(super) fn evict(&mut self, unit: Unit) -> Option<Arc<Entry>> {
        let victim = self.eviction.choose_victim(&self.index, unit)?;
        self.take(victim)
    }

    fn take(&mut self, place: Place) -> Option<Arc<Entry>> {
        let entry = self.index.take(place)?;
        self.eviction.note_removed(&self.index, &entry);
        Some(entry)
    }
}
