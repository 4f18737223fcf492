//! Each thread's own table of the entries that it reads most.
//!
//! A hit that goes through a shard writes to the shard's lock and to the entry's reference count, and every core
//! that reads the entry would contend for those. A hit that is found here writes only to its own thread's table.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use thread_local::ThreadLocal;
use try_lock::{Locked, TryLock};

use super::entry::Entry;
use super::key::{KeyHash, KeyRef};
use super::status::{HOT, REMOVED};

const SLOTS: usize = 4_096;

/// An entry takes a slot that is in use only once in this many tries, so that a hotter one keeps it most of the time.
const TRIES_PER_REPLACEMENT: u32 = 16;

#[derive(Default)]
pub(super) struct HotEntries(ThreadLocal<Table>);

struct Table {
    slots: Box<[Slot]>,
    tries: AtomicU32,
}

#[derive(Default)]
struct Slot {
    /// Spares a look at the entry when the slot has another key.
    hash: AtomicU32,
    /// Nobody waits for this lock, so a value's `Clone` may run under it. Other threads take it only to empty the slot.
    entry: TryLock<Option<Arc<Entry>>>,
}

impl HotEntries {
    /// The slot stays locked until the result is dropped, and is not empty.
    #[inline(always)]
    pub fn get(&self, hash: KeyHash, key: KeyRef<'_>) -> Option<Locked<'_, Option<Arc<Entry>>>> {
        let slot = self.0.get()?.slot(hash);
        if slot.hash.load(Relaxed) != hash.low() {
            return None;
        }
        let locked = slot.entry.try_lock()?;
        let entry = locked.as_ref()?;
        (key.is(entry.key()) && !is_removed(entry)).then_some(locked)
    }

    /// For an entry that has been read several times, and was not found here.
    pub fn offer(&self, hash: KeyHash, entry: &Arc<Entry>) {
        let table = self.0.get_or(Table::new);
        let slot = table.slot(hash);
        let tries = table.tries.load(Relaxed).wrapping_add(1);
        table.tries.store(tries, Relaxed);
        let is_taken = ![0, hash.low()].contains(&slot.hash.load(Relaxed));
        if is_taken && !tries.is_multiple_of(TRIES_PER_REPLACEMENT) {
            return;
        }
        let Some(mut locked) = slot.entry.try_lock() else { return };
        if !entry.status().set(HOT).has_any(REMOVED) {
            slot.hash.store(hash.low(), Relaxed);
            *locked = Some(Arc::clone(entry));
        }
    }

    /// Lets go of a removed entry in every thread, so that an idle one does not keep its value alive.
    pub fn release(&self, hash: KeyHash) {
        self.0.iter().for_each(|table| table.slot(hash).empty_if_removed());
    }

    /// The same for all that [`release`](Self::release) has missed, because their thread was reading them.
    pub fn sweep(&self) {
        self.0.iter().flat_map(|table| table.slots.iter()).for_each(Slot::empty_if_removed);
    }
}

impl Table {
    fn new() -> Self {
        Self { slots: (0..SLOTS).map(|_| Slot::default()).collect(), tries: AtomicU32::new(0) }
    }

    #[inline(always)]
    fn slot(&self, hash: KeyHash) -> &Slot {
        &self.slots[hash.low() as usize % SLOTS]
    }
}

impl Slot {
    fn empty_if_removed(&self) {
        if let Some(mut locked) = self.entry.try_lock()
            && locked.take_if(|entry| is_removed(entry)).is_some()
        {
            self.hash.store(0, Relaxed);
        }
    }
}

#[inline(always)]
fn is_removed(entry: &Entry) -> bool {
    entry.status().get().has_any(REMOVED)
}
