//! What the flights of one batch share.
//!
//! Each key of a batch takes the read path by itself. Their loads wait for each other, and then
//! run as one. They never wait for a key that waits for someone else's load, so overlapping
//! batches cannot deadlock.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};

use foldhash::HashSet;
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, watch};

use super::Job;
use super::flight::Flight;
use super::permits::Seat;
use crate::digest::Digest;

#[derive(Default)]
pub(crate) struct Convoy {
    /// How many keys may be about to load.
    on_their_way: watch::Sender<usize>,
    loading: Mutex<HashSet<Digest>>,
    is_leased: AtomicBool,
    pub(super) seat: Pool<Seat>,
    pub(super) place_in_queue: Pool<OwnedSemaphorePermit>,
    pub(super) background_slot: Pool<OwnedSemaphorePermit>,
}

impl Convoy {
    pub fn enrol(self: &Arc<Self>) -> Arc<Member> {
        let member = Member { convoy: Arc::clone(self), is_on_its_way: AtomicBool::new(false) };
        member.set_on_its_way(true);
        Arc::new(member)
    }

    /// Until every key is at its load, answered, or waiting for someone else.
    pub async fn assembled(&self) {
        // Keys that were woken along with this one get to say that they are on their way.
        tokio::task::yield_now().await;
        _ = self.on_their_way.subscribe().wait_for(|count| *count == 0).await;
    }

    /// Whether this runs as the load of one of its flights, and not as an uncached call.
    pub fn is_current(self: &Arc<Self>) -> bool {
        Flight::current().is_some_and(|flight| flight.convoy.as_ref().is_some_and(|own| Arc::ptr_eq(own, self)))
    }

    pub(super) fn note_load(&self, key: Digest, is_leased: bool) {
        self.loading.lock().insert(key);
        self.is_leased.fetch_or(is_leased, SeqCst);
    }

    pub(super) fn is_loading(&self, key: &Digest) -> bool {
        self.loading.lock().contains(key)
    }

    pub(super) fn is_leased(&self) -> bool {
        self.is_leased.load(SeqCst)
    }
}

/// One key of a batch.
pub(crate) struct Member {
    pub(super) convoy: Arc<Convoy>,
    is_on_its_way: AtomicBool,
}

impl Member {
    pub fn set_on_its_way(&self, is_on_its_way: bool) {
        if self.is_on_its_way.swap(is_on_its_way, SeqCst) != is_on_its_way {
            self.convoy.on_their_way.send_if_modified(|count| {
                *count = if is_on_its_way { *count + 1 } else { *count - 1 };
                *count == 0
            });
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.set_on_its_way(false);
    }
}

impl<V, E> Job<V, E> {
    /// While the guard lives, the batch loads without this key.
    pub(super) fn step_aside(&self) -> Option<impl Sized> {
        let member = self.member.as_deref()?;
        member.set_on_its_way(false);
        Some(scopeguard::guard(member, |member| member.set_on_its_way(true)))
    }
}

/// Something of which a batch takes one, and keeps it while any of its keys does.
pub(super) struct Pool<T> {
    held: Mutex<Weak<T>>,
    pub filled: Notify,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { held: Mutex::default(), filled: Notify::new() }
    }
}

pub(super) fn pooled<T>(pool: Option<&Pool<T>>, take: impl FnOnce() -> Option<T>) -> Option<Arc<T>> {
    let Some(pool) = pool else { return take().map(Arc::new) };
    let mut held = pool.held.lock();
    held.upgrade().or_else(|| {
        let taken = Arc::new(take()?);
        *held = Arc::downgrade(&taken);
        pool.filled.notify_waiters();
        Some(taken)
    })
}
