//! Limits on the memory that bodies take outside the cache.
//!
//! Two kinds count: bodies that are being recorded, and bodies that only a slow client still holds. A client
//! controls both, so neither may crowd out ordinary pages. Large bodies are refused first, and stream through at
//! their client's pace.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use bytes::Bytes;

/// A server's own buffer for one connection is about this large, so it makes no sense to guard against less.
pub(crate) const SMALL_BODY: usize = 256 << 10;

#[derive(Clone)]
pub(crate) struct Limits {
    pub max_body_bytes: usize,
    /// The layer and its clones share it.
    pub budget: Arc<Budget>,
}

pub(crate) struct Budget {
    limit: usize,
    recording: AtomicUsize,
    unread: AtomicUsize,
}

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, recording: AtomicUsize::new(0), unread: AtomicUsize::new(0) })
    }
}

/// The room of one body that is being recorded.
pub(super) struct Reservation {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Reservation {
    pub fn new(budget: &Arc<Budget>) -> Self {
        Self { budget: Arc::clone(budget), bytes: 0 }
    }

    /// Returns false, and reserves nothing more, if there is no room.
    pub fn grow_to(&mut self, bytes: usize, is_large: bool) -> bool {
        let Budget { limit, recording, unread } = &*self.budget;
        let unread = unread.load(Relaxed);
        let grow = |reserved: usize| {
            let others = reserved - self.bytes;
            // A large body leaves room for smaller ones, unless it is alone.
            let kept_free = if is_large && others + unread > 0 { unread + (4 * bytes).min(limit / 4) } else { 0 };
            (others + bytes + kept_free <= *limit).then_some(others + bytes)
        };
        let has_room = bytes <= self.bytes || recording.fetch_update(Relaxed, Relaxed, grow).is_ok();
        if has_room {
            self.bytes = self.bytes.max(bytes);
        }
        has_room
    }

    pub fn budget(&self) -> &Arc<Budget> {
        &self.budget
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.budget.recording.fetch_sub(self.bytes, Relaxed);
    }
}

/// Bytes that only a client's response still holds. They count until this is dropped.
pub(super) struct Unread {
    budget: Arc<Budget>,
    bytes: usize,
}

impl Unread {
    pub fn new(budget: &Arc<Budget>, bytes: usize) -> Self {
        budget.unread.fetch_add(bytes, Relaxed);
        Self { budget: Arc::clone(budget), bytes }
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        self.budget.unread.fetch_sub(self.bytes, Relaxed);
    }
}

/// The cache's hold on a large body. If responses still have the body when this is dropped, it counts as [`Unread`].
pub(super) struct Retention(Arc<LargeBody>);

struct LargeBody {
    data: Bytes,
    /// It is set when the body is first given to a client.
    budget: OnceLock<Arc<Budget>>,
    unread: OnceLock<Unread>,
}

struct Owner(Arc<LargeBody>);

impl AsRef<[u8]> for Owner {
    fn as_ref(&self) -> &[u8] {
        &self.0.data
    }
}

impl Retention {
    /// Returns the bytes to give to clients, too.
    pub fn of(data: Bytes) -> (Self, Bytes) {
        let body = Arc::new(LargeBody { data, budget: OnceLock::new(), unread: OnceLock::new() });
        (Self(Arc::clone(&body)), Bytes::from_owner(Owner(body)))
    }

    /// Whether clients may get the body. Once one has, more of them hold no more memory.
    pub fn admit(&self, budget: &Arc<Budget>) -> bool {
        if self.0.budget.get().is_none() && budget.unread.load(Relaxed) <= budget.limit {
            _ = self.0.budget.set(Arc::clone(budget));
        }
        self.0.budget.get().is_some()
    }
}

impl Drop for Retention {
    fn drop(&mut self) {
        if let Some(budget) = self.0.budget.get() {
            _ = self.0.unread.set(Unread::new(budget, self.0.data.len()));
        }
    }
}
