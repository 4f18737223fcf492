//! Limits on the memory that recording takes.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

#[derive(Clone)]
pub(crate) struct Limits {
    pub max_body_bytes: usize,
    /// How much more the layer and its clones may buffer, over all bodies together.
    pub free_bytes: Arc<AtomicUsize>,
}

/// One body's share of [`Limits::free_bytes`].
///
/// The recorder and the body's reader both hold it, so the bytes are given back only when both have
/// dropped their frames.
pub(super) struct Reservation {
    free_bytes: Arc<AtomicUsize>,
    reserved_bytes: AtomicUsize,
}

impl Reservation {
    pub fn new(limits: &Limits) -> Self {
        Self { free_bytes: Arc::clone(&limits.free_bytes), reserved_bytes: AtomicUsize::new(0) }
    }

    /// Returns false, and reserves nothing, if that many bytes are not free.
    pub fn try_grow(&self, bytes: usize) -> bool {
        if self.free_bytes.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).is_err() {
            return false;
        }
        self.reserved_bytes.fetch_add(bytes, Relaxed);
        true
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.free_bytes.fetch_add(*self.reserved_bytes.get_mut(), Relaxed);
    }
}
