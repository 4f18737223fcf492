//! The pod's memory.
//!
//! Hits are served from a lock-free index. Beside it a `quick_cache` holds the same entries and
//! decides which to evict. Both change together under one lock, so the index never serves what
//! was removed.

mod entry;
mod key;

use std::any::{Any, TypeId};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use foldhash::fast::RandomState;
use nohash_hasher::BuildNoHashHasher;
use papaya::Guard;
use parking_lot::Mutex;
use smallvec::SmallVec;

pub(crate) use self::entry::{Entry, State};
pub(crate) use self::key::{Key, KeyRef, Owner};
use crate::clock::Tick;
use crate::digest::Fingerprint;
use crate::window::Window;

/// What an entry costs beyond its key and value.
const OVERHEAD_BYTES: u64 = 400;

/// The index frees removed entries in batches. One this large does not wait for its batch.
const FREE_AT_ONCE_BYTES: u32 = 64 << 10;

/// The entries of one key: one per version and value type, so nearly always one.
type Variants = SmallVec<[Arc<Entry>; 1]>;

pub(crate) struct L1 {
    /// By a seeded hash of key and value type. A read compares both exactly, so two keys with one
    /// hash only take each other's place.
    index: papaya::HashMap<u64, Arc<Entry>, BuildNoHashHasher<u64>>,
    hashers: [RandomState; 3],
    /// Advances each time the cache has taken in its capacity.
    epoch: AtomicU32,
    keeper: CachePadded<Mutex<Keeper>>,
}

struct Keeper {
    entries: quick_cache::unsync::Cache<Fingerprint, Variants, Scale, RandomState, CollectEvicted>,
    scale: Scale,
    weight_this_epoch: u64,
}

impl L1 {
    pub fn new(max_entries: u64, max_bytes: u64) -> Self {
        // Just short of one entry more, since the keeper refuses an entry that would fill it.
        let one_more = max_entries.saturating_add(1);
        let scale = Scale { least: (max_bytes / one_more).max(1) };
        let capacity = max_bytes.min(scale.least.saturating_mul(one_more) - 1);
        let entries = quick_cache::unsync::Cache::with(capacity, scale, RandomState::default(), CollectEvicted);
        Self {
            index: papaya::HashMap::default(),
            hashers: Default::default(),
            epoch: AtomicU32::new(0),
            keeper: Mutex::new(Keeper { entries, scale, weight_this_epoch: 0 }).into(),
        }
    }

    /// Runs `read` on the entry with exactly this key and value type.
    #[inline(always)]
    pub fn read<V: Any, R>(&self, key: KeyRef<'_>, read: impl FnOnce(&Entry, &V) -> Option<R>) -> Option<R> {
        self.find(key, |_, entry, value| read(entry, value))
    }

    pub fn get<V: Any>(&self, key: &Key) -> Option<Arc<Entry>> {
        self.find::<V, _>(key.as_ref(), |entry, _, _| Some(Arc::clone(entry)))
    }

    /// Dereferences once, since the place of an unsized entry in its `Arc` has to be computed.
    #[inline(always)]
    fn find<V: Any, R>(&self, key: KeyRef<'_>, read: impl FnOnce(&Arc<Entry>, &Entry, &V) -> Option<R>) -> Option<R> {
        let (slot, guard) = (key.slot(TypeId::of::<V>(), &self.hashers), self.index.guard());
        let shared = self.index.get(&slot, &guard)?;
        let entry = Some(&**shared).filter(|entry| key.is(&entry.key))?;
        if entry.state.reported_epoch.load(Relaxed) != self.epoch.load(Relaxed) {
            self.report_use(entry);
        }
        read(shared, entry, entry.value.downcast_ref()?)
    }

    pub fn holds(&self, entry: &Arc<Entry>) -> bool {
        self.index.pin().get(&self.slot_of(entry)).is_some_and(|held| Arc::ptr_eq(held, entry))
    }

    fn slot_of(&self, entry: &Entry) -> u64 {
        entry.key.as_ref().slot(entry.value_type(), &self.hashers)
    }

    /// Never waits: if the lock is taken, the entry's next hit reports instead.
    #[cold]
    fn report_use(&self, entry: &Entry) {
        if let Some(keeper) = self.keeper.try_lock() {
            keeper.entries.get(&entry.digest);
            entry.state.reported_epoch.store(self.epoch.load(Relaxed), Relaxed);
        }
    }

    pub fn insert(&self, entry: Arc<Entry>) {
        // Declared before the lock, so that values are dropped after it is released.
        let (guard, mut evicted, slot) = (self.index.guard(), Variants::new(), self.slot_of(&entry));
        let mut keeper = self.keeper.lock();

        keeper.weight_this_epoch = keeper.weight_this_epoch.saturating_add(keeper.scale.weigh(&entry));
        if keeper.weight_this_epoch >= keeper.entries.capacity() {
            keeper.weight_this_epoch = 0;
            self.epoch.fetch_add(1, Relaxed);
        }

        let digest = entry.digest;
        let mut variants = keeper.entries.peek(&digest).cloned().unwrap_or_default();
        variants.retain(|other| !is_same_slot(other, &entry));
        self.index.insert(slot, Arc::clone(&entry), &guard);
        variants.push(entry);
        keeper.entries.insert_with_lifecycle(digest, variants, &mut evicted);

        // Replacing a list reports all of the old one as evicted, the variants that stay included.
        let kept = keeper.entries.peek(&digest).map_or(&[][..], |variants| variants);
        for gone in evicted.iter().filter(|gone| !kept.iter().any(|kept| is_same_slot(kept, gone))) {
            self.unindex(gone, &guard);
            gone.witness.name.counters.evictions.increment();
        }
        drop(keeper);
        free_large(&evicted, &guard);
    }

    /// Removes the variants of a key that `doomed` picks.
    pub fn remove(&self, digest: &Fingerprint, doomed: impl Fn(&Arc<Entry>) -> bool) {
        let (guard, mut removed) = (self.index.guard(), Variants::new());
        let mut keeper = self.keeper.lock();
        if let Some(mut variants) = keeper.entries.peek_mut(digest) {
            removed.extend(variants.iter().filter(|entry| doomed(entry)).cloned());
            variants.retain(|entry| !removed.iter().any(|gone| Arc::ptr_eq(gone, entry)));
        }
        keeper.entries.remove_if(digest, Variants::is_empty);
        removed.iter().for_each(|entry| self.unindex(entry, &guard));
        drop(keeper);
        free_large(&removed, &guard);
    }

    pub fn discard(&self, entry: &Arc<Entry>) {
        self.remove(&entry.digest, |other| Arc::ptr_eq(other, entry));
    }

    pub fn mark_stale(&self, digest: &Fingerprint, now: Tick) {
        for entry in self.keeper.lock().entries.peek(digest).into_iter().flatten() {
            entry.state.marked_at.lower_to(now);
        }
    }

    /// Frees the entries that can never be served again.
    pub async fn sweep(&self) {
        let (now, guard) = (Tick::now(), self.index.owned_guard());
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

    fn unindex(&self, entry: &Entry, guard: &impl Guard) {
        self.index.remove(&self.slot_of(entry), guard);
    }
}

fn free_large(removed: &Variants, guard: &impl Guard) {
    if removed.iter().any(|entry| entry.bytes >= FREE_AT_ONCE_BYTES) {
        guard.flush();
    }
}

fn is_same_slot(a: &Entry, b: &Entry) -> bool {
    a.key.as_ref().is(&b.key) && a.value_type() == b.value_type()
}

/// Every entry weighs at least about `max_bytes / max_entries`, so one capacity keeps both limits.
#[derive(Clone, Copy)]
struct Scale {
    least: u64,
}

impl Scale {
    fn weigh(self, entry: &Entry) -> u64 {
        self.least.max(OVERHEAD_BYTES + u64::from(entry.bytes))
    }
}

impl quick_cache::Weighter<Fingerprint, Variants> for Scale {
    fn weight(&self, _: &Fingerprint, variants: &Variants) -> u64 {
        variants.iter().map(|entry| self.weigh(entry)).sum()
    }
}

struct CollectEvicted;

impl quick_cache::Lifecycle<Fingerprint, Variants> for CollectEvicted {
    type RequestState = Variants;

    fn on_evict(&self, evicted: &mut Variants, _: Fingerprint, variants: Variants) {
        evicted.extend(variants);
    }
}
