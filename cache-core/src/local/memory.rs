//! The entries that a pod holds, in [shards](super::shard).
//!
//! The limits are the whole cache's. A shard may hold more than its share while there is room. Once there is none, the
//! shards that are past their share give way.

use std::any::{Any, TypeId};
use std::ops::Deref;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crossbeam_utils::CachePadded;
use smallvec::SmallVec;

use super::entry::Entry;
use super::eviction::Which;
use super::history::{self, History};
use super::hot::HotEntries;
use super::key::{KeyHash, KeyHasher, KeyRef};
use super::removal::{RemovalCause, RemovalListener, cause_of_death};
use super::shard::Shard;
use super::size::{Size, Unit};
use super::status::{HOT, MOST_USES, REMOVED};
use crate::runtime::RwLock;
use crate::time::{Tick, Window};
use crate::value::Failure;

const MAX_SHARDS: u64 = 64;

/// Eviction chooses within a shard, so it would choose badly in a smaller one.
const LEAST_SHARE: Size = Size { entries: 1_024, bytes: 4 << 20 };

/// A shard that is within one part in this many of its share makes room itself, which spares it a second lock.
const SHARE_TOLERANCE: u64 = 16;

pub(crate) struct Memory<F> {
    /// Their count is a power of two.
    shards: Box<[CachePadded<RwLock<Shard<F>>>]>,
    hot: HotEntries,
    hasher: KeyHasher,
    limits: Size,
    /// The entries and the bytes of all shards. A shard adds its changes before it is unlocked.
    used: CachePadded<[AtomicU64; 2]>,
    listener: Option<RemovalListener>,
}

impl<F: Default> Memory<F> {
    pub fn new(limits: Size, listener: Option<RemovalListener>) -> Self {
        let fitting = (limits.entries / LEAST_SHARE.entries).min(limits.bytes / LEAST_SHARE.bytes);
        let count = 1 << fitting.clamp(1, MAX_SHARDS).ilog2();
        let hasher = KeyHasher::default();
        let shard = |_| Shard::new(hasher.clone(), limits.map(|limit| limit / count), history::ROWS / count as usize);
        let shards = (0..count).map(shard).map(RwLock::new).map(CachePadded::new).collect();
        Self { shards, hot: HotEntries::default(), hasher, limits, used: CachePadded::default(), listener }
    }

    #[inline(always)]
    pub fn hash(&self, key: KeyRef<'_>) -> KeyHash {
        self.hasher.hash(key)
    }

    /// For a hit: finds the entry with exactly this key and value type, and counts it as used. `read` runs under none of
    /// the locks that anyone waits for.
    #[inline(always)]
    pub fn find<V: Any + Send + Sync, R>(&self, key: KeyRef<'_>, read: impl FnOnce(&Entry, &V) -> R) -> Option<R> {
        let hash = self.hash(key);
        let (slot, in_shard) = (self.hot.get(hash, key), &mut None);
        let hot = slot.as_ref().and_then(|slot| slot.as_deref()).and_then(|entry| Some((entry, entry.get()?)));
        let (entry, value) = match hot {
            Some((entry, value)) => {
                note_use(entry);
                (entry, value)
            }
            None => {
                let entry = &**in_shard.insert(self.find_in_shard(hash, &key, TypeId::of::<V>())?);
                (entry, entry.get()?)
            }
        };
        Some(read(entry, value))
    }

    #[inline(never)]
    fn find_in_shard(&self, hash: KeyHash, key: &KeyRef<'_>, value_type: TypeId) -> Option<Arc<Entry>> {
        // The use is noted first, so that the processor fetches both ends of the entry at once.
        let take = |entry: &Arc<Entry>| (note_use(entry), Arc::clone(entry));
        let (is_popular, entry) = self.read(hash, |shard| shard.get(hash, *key, value_type).map(take))?;
        if is_popular {
            self.hot.offer(hash, &entry);
        }
        Some(entry)
    }

    /// `read` runs under the shard's lock, so it must not run the user's code.
    #[inline]
    pub fn read<R>(&self, hash: KeyHash, read: impl FnOnce(&Shard<F>) -> R) -> R {
        read(&self.shards[self.position(hash)].read())
    }

    /// `edit` runs under the shard's lock, so it must not run the user's code.
    #[inline]
    pub fn edit<R>(&self, hash: KeyHash, edit: impl FnOnce(&mut Editor<'_, F>) -> R) -> R {
        let position = self.position(hash);
        let (result, added) = self.edit_shard(position, |shard| (edit(shard), shard.added));
        if added.entries > 0 && !self.used().fits_in(self.limits) {
            self.make_room_elsewhere(position, added);
        }
        result
    }

    pub fn holds(&self, entry: &Arc<Entry>) -> bool {
        let hash = self.hash(entry.key().as_ref());
        self.read(hash, |shard| shard.holds(hash, entry))
    }

    /// Removes this very entry, and not one that has replaced it.
    pub fn discard(&self, entry: &Arc<Entry>) {
        let hash = self.hash(entry.key().as_ref());
        self.edit(hash, |shard| {
            if shard.holds(hash, entry)
                && let Some(entry) = shard.shard.take_like(hash, entry)
            {
                shard.note_removed(entry, RemovalCause::Invalidated);
            }
        });
    }

    pub fn shard_count(&self) -> usize {
        self.shards.len()
    }

    pub fn flights_of<R>(&self, shard: usize, read: impl FnOnce(&F) -> R) -> R {
        read(&self.shards[shard].read().flights)
    }

    /// Checks a shard's entries against the log, and frees those that can never be served again.
    pub fn sweep(&self, shard: usize) {
        let now = Tick::now();
        let is_dead = |entry: &&Arc<Entry>| entry.window(now) == Window::Expired;
        let dead = Vec::from_iter(self.shards[shard].read().entries().filter(is_dead).cloned());
        dead.into_iter().for_each(|entry| self.discard(&entry));
        if shard + 1 == self.shards.len() {
            self.hot.sweep();
        }
    }

    pub fn len(&self) -> usize {
        self.used().entries as usize
    }

    #[inline]
    fn position(&self, hash: KeyHash) -> usize {
        hash.high() & (self.shards.len() - 1)
    }

    fn used(&self) -> Size {
        let [entries, bytes] = self.used.each_ref().map(|used| used.load(Relaxed));
        Size { entries, bytes }
    }

    /// What each shard may hold, if all are to make room for this much.
    fn share_beside(&self, added: Size) -> Size {
        (self.limits - added).map(|limit| limit >> self.shards.len().trailing_zeros())
    }

    #[inline]
    fn edit_shard<R>(&self, position: usize, edit: impl FnOnce(&mut Editor<'_, F>) -> R) -> R {
        // It is declared before the lock, so the entries are freed after the lock is released.
        let mut removed = SmallVec::new();
        let mut shard = self.shards[position].write();
        let before = shard.size();
        let result = edit(&mut Editor {
            memory: self,
            shard: &mut shard,
            before,
            added: Size::default(),
            removed: &mut removed,
        });
        let Size { entries, bytes } = shard.size() - before;
        for (used, change) in self.used.iter().zip([entries, bytes]).filter(|(_, change)| *change != 0) {
            used.fetch_add(change, Relaxed);
        }
        result
    }

    #[cold]
    fn make_room_elsewhere(&self, own: usize, added: Size) {
        let share = self.share_beside(added);
        let others = (1..self.shards.len()).map(|step| (own + step) % self.shards.len());
        for position in others.take_while(|_| !self.used().fits_in(self.limits)) {
            self.edit_shard(position, |shard| shard.make_room(Size::default(), share));
        }
    }
}

/// Says whether the entry had been used as often as is counted. Two threads may count as one, which eviction can bear.
#[inline(always)]
fn note_use(entry: &Entry) -> bool {
    let uses = entry.status().get().uses();
    if uses < MOST_USES {
        entry.status().set_uses(uses + 1);
    }
    uses == MOST_USES
}

/// A shard that is locked for writing.
pub(crate) struct Editor<'a, F> {
    memory: &'a Memory<F>,
    shard: &'a mut Shard<F>,
    /// The shard's size when it was locked.
    before: Size,
    /// The size of the entry that was last added.
    added: Size,
    removed: &'a mut SmallVec<[Arc<Entry>; 2]>,
}

impl<F> Deref for Editor<'_, F> {
    type Target = Shard<F>;

    fn deref(&self) -> &Shard<F> {
        self.shard
    }
}

impl<F: Default> Editor<'_, F> {
    pub fn flights_mut(&mut self) -> &mut F {
        &mut self.shard.flights
    }

    pub fn history_mut(&mut self) -> &mut History {
        &mut self.shard.history
    }

    /// Adds an entry, in place of any with the same key and value type.
    pub fn insert(&mut self, hash: KeyHash, entry: Arc<Entry>) {
        let size = Size::of(&entry);
        let earlier_queue = self.shard.take_like(hash, &entry).map(|replaced| {
            entry.status().set_uses(replaced.status().get().uses());
            let queue = Which::of(replaced.ticket());
            self.note_removed(replaced, RemovalCause::Replaced);
            queue
        });
        if !size.fits_in(self.memory.limits) {
            entry.name().note_uncacheable("the entry alone is larger than `max_bytes`");
            return self.shard.history.note_unstored(entry.fingerprint(), "past-limit");
        }
        let lacking = self.lacking(size).next();
        let queue = earlier_queue.unwrap_or_else(|| self.shard.queue_for(&entry, lacking));
        if lacking.is_some() {
            self.make_room(size, self.memory.share_beside(size).map(|share| share - share / SHARE_TOLERANCE));
        }
        self.shard.add(hash, entry, queue);
        self.added = size;
    }

    /// Evicts until memory has room for `wanted`, or until the shard is down to `share`.
    fn make_room(&mut self, wanted: Size, share: Size) {
        loop {
            let unit = self.lacking(wanted).find(|unit| self.shard.size().get(*unit) > share.get(*unit));
            let Some(evicted) = unit.and_then(|unit| self.shard.evict(unit)) else { return };
            evicted.name().counters.evictions.increment();
            self.note_removed(evicted, RemovalCause::Evicted);
        }
    }

    /// The units in which memory has no room for this much.
    fn lacking(&self, wanted: Size) -> impl Iterator<Item = Unit> + use<F> {
        let (needed, limits) = (self.memory.used() + self.shard.size() - self.before + wanted, self.memory.limits);
        [Unit::Entries, Unit::Bytes].into_iter().filter(move |unit| needed.get(*unit) > limits.get(*unit))
    }

    /// `cause` holds only if the entry was still alive.
    fn note_removed(&mut self, entry: Arc<Entry>, cause: RemovalCause) {
        if entry.status().set(REMOVED).has_any(HOT) {
            self.memory.hot.release(self.memory.hash(entry.key().as_ref()));
        }
        if entry.value_type() != TypeId::of::<Failure>() {
            let cause = cause_of_death(&entry).unwrap_or(cause);
            self.shard.history.note_removal(entry.fingerprint(), cause.reason());
            if let Some(listener) = &self.memory.listener {
                listener.notify(&entry, cause);
            }
        }
        self.removed.push(entry);
    }
}
