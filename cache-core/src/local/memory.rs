//! The entries that a pod holds.
//!
//! Hits are served from a lock-free index. Beside it, [`Eviction`] holds the same entries and
//! decides which leave. Both change together under one lock, so the index never serves what was
//! removed.

use std::any::{Any, TypeId};
use std::sync::Arc;

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use nohash_hasher::BuildNoHashHasher;
use papaya::{Guard, LocalGuard};
use smallvec::SmallVec;

use super::entry::Entry;
use super::eviction::{Eviction, Limits};
use super::history::History;
use super::key::{Key, KeyRef};
use super::removal::{RemovalCause, RemovalListener, cause_of_death};
use crate::key::Fingerprint;
use crate::runtime::{Mutex, preemption_point};
use crate::time::{Tick, Window};
use crate::value::Failure;

/// The index frees removed entries in batches. One this large does not wait for its batch.
const FREE_AT_ONCE_BYTES: u64 = 64 << 10;

type Removed = SmallVec<[Arc<Entry>; 2]>;

pub(crate) struct Memory {
    /// By a seeded hash of key and value type. A read compares both exactly, so two keys with one
    /// hash only take each other's place.
    index: papaya::HashMap<u64, Arc<Entry>, BuildNoHashHasher<u64>>,
    hashers: [RandomState; 3],
    max_bytes: u64,
    eviction: CachePadded<Mutex<Eviction>>,
    listener: Option<RemovalListener>,
    pub history: History,
}

impl Memory {
    pub fn new(limits: Limits, listener: Option<RemovalListener>) -> Self {
        Self {
            index: papaya::HashMap::default(),
            hashers: Default::default(),
            max_bytes: limits.bytes,
            eviction: Mutex::new(Eviction::new(limits)).into(),
            listener,
            history: History::default(),
        }
    }

    /// Runs `read` on the entry with exactly this key and value type.
    #[inline(always)]
    pub fn read<V: Any, R>(&self, key: KeyRef<'_>, read: impl FnOnce(&Entry, &V) -> Option<R>) -> Option<R> {
        self.read_as(key, TypeId::of::<V>(), |entry| read(entry, entry.value().downcast_ref()?))
    }

    /// The same, except that the entry may have another value type with the same hash.
    #[inline(always)]
    pub fn read_as<R>(&self, key: KeyRef<'_>, value_type: TypeId, read: impl FnOnce(&Entry) -> Option<R>) -> Option<R> {
        let slot = key.slot(value_type, &self.hashers);
        let guard = self.guard();
        read(self.find(key, slot, &guard)?)
    }

    /// Inlined into a large caller, this is compiled to stores and loads that stall the processor.
    #[inline(never)]
    fn guard(&self) -> LocalGuard<'_> {
        self.index.guard()
    }

    #[inline(always)]
    fn find<'guard>(&self, key: KeyRef<'_>, slot: u64, guard: &'guard LocalGuard<'_>) -> Option<&'guard Entry> {
        let entry = self.index.get(&slot, guard)?;
        if !key.is(&entry.key) {
            return None;
        }
        preemption_point();
        entry.note_use();
        Some(entry)
    }

    pub fn get(&self, key: &Key, value_type: TypeId) -> Option<Arc<Entry>> {
        preemption_point();
        let key = key.as_ref();
        let slot = key.slot(value_type, &self.hashers);
        let index = self.index.pin();
        index.get(&slot).filter(|entry| key.is(&entry.key) && entry.value_type() == value_type).cloned()
    }

    pub fn holds(&self, entry: &Arc<Entry>) -> bool {
        self.index.pin().get(&self.slot_of(entry)).is_some_and(|held| Arc::ptr_eq(held, entry))
    }

    /// Adds an entry, unless the one that it would replace was asked for after a later invalidation.
    pub fn insert(&self, entry: Arc<Entry>) {
        let fits = entry.weight() <= self.max_bytes;
        if !fits {
            entry.name().note_uncacheable("the entry alone is larger than `max_bytes`");
            self.history.note_unstored(entry.fingerprint, "past-limit");
        }
        let slot = self.slot_of(&entry);
        let guard = self.index.guard();
        let mut removed = Removed::new();
        let mut eviction = self.eviction.lock();
        let replaced = self.index.get(&slot, &guard).cloned();
        if replaced.as_ref().is_some_and(|replaced| replaced.fences.since() > entry.fences.since()) {
            return;
        }
        if fits {
            eviction.insert(Arc::clone(&entry), replaced.as_ref(), |evicted| removed.push(evicted));
            for evicted in &removed {
                self.index.remove(&self.slot_of(evicted), &guard);
                evicted.name().counters.evictions.increment();
            }
            self.index.insert(slot, entry, &guard);
        } else if let Some(replaced) = &replaced {
            eviction.remove(replaced);
            self.index.remove(&slot, &guard);
        }
        drop(eviction);
        self.report(&removed, RemovalCause::Evicted);
        self.report(replaced.as_slice(), RemovalCause::Replaced);
        removed.extend(replaced);
        free_if_large(&removed, &guard);
    }

    /// Removes a key's entries, of every version and value type.
    pub fn remove_key(&self, key: Fingerprint) {
        self.remove(key, |_| true);
    }

    /// Removes this very entry, and not one that has replaced it.
    pub fn discard(&self, entry: &Arc<Entry>) {
        self.remove(entry.fingerprint, |other| Arc::ptr_eq(other, entry));
    }

    pub fn mark_stale(&self, key: Fingerprint) {
        let now = Tick::now();
        for entry in self.eviction.lock().variants(key) {
            entry.mark_stale(now);
        }
    }

    /// Frees the entries that can never be served again.
    pub async fn sweep(&self) {
        let now = Tick::now();
        let guard = self.index.owned_guard();
        for entry in self.index.values(&guard) {
            if entry.window(now) == Window::Expired {
                self.discard(entry);
            }
            tokio::task::consume_budget().await;
        }
        drop(guard);
        self.index.guard().flush();
    }

    pub fn len(&self) -> usize {
        self.index.len()
    }

    fn remove(&self, key: Fingerprint, is_chosen: impl Fn(&Arc<Entry>) -> bool) {
        let guard = self.index.guard();
        let mut eviction = self.eviction.lock();
        let removed: Removed = eviction.variants(key).filter(|entry| is_chosen(entry)).cloned().collect();
        for entry in &removed {
            eviction.remove(entry);
            self.index.remove(&self.slot_of(entry), &guard);
        }
        drop(eviction);
        self.report(&removed, RemovalCause::Invalidated);
        free_if_large(&removed, &guard);
    }

    /// `cause` holds only for the entries that were still alive.
    fn report(&self, removed: &[Arc<Entry>], cause: RemovalCause) {
        for entry in removed.iter().filter(|entry| !entry.value().is::<Failure>()) {
            let cause = cause_of_death(entry).unwrap_or(cause);
            self.history.note_removal(entry.fingerprint, cause.reason());
            if let Some(listener) = &self.listener {
                listener.notify(entry, cause);
            }
        }
    }

    fn slot_of(&self, entry: &Entry) -> u64 {
        entry.key.as_ref().slot(entry.value_type(), &self.hashers)
    }
}

fn free_if_large(removed: &Removed, guard: &impl Guard) {
    if removed.iter().any(|entry| entry.weight() >= FREE_AT_ONCE_BYTES) {
        guard.flush();
    }
}
