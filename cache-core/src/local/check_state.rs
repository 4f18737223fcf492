//! How far `verify` has got with one entry. An entry has one check at a time, so that a hot key's checks
//! cannot stampede the origin.

use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

/// A hit was drawn. That call goes on to the engine, which has the origin.
const WANTED: u8 = 1;
const RUNNING: u8 = 2;
/// It has differed, and an invalidation may still come.
const SUSPECT: u8 = 4;

#[derive(Default)]
pub(crate) struct CheckState(AtomicU8);

impl CheckState {
    /// False while a check is under way.
    pub fn ask(&self) -> bool {
        self.0.load(Relaxed) <= WANTED && self.0.fetch_or(WANTED, Relaxed) <= WANTED
    }

    pub fn take_request(&self) -> bool {
        self.0.load(Relaxed) & WANTED != 0 && self.0.fetch_and(!WANTED, Relaxed) & WANTED != 0
    }

    /// False if another check is under way.
    pub fn try_begin(&self) -> bool {
        self.0.fetch_update(Relaxed, Relaxed, |state| (state <= WANTED).then_some(RUNNING)).is_ok()
    }

    pub fn end(&self) {
        self.0.fetch_and(!RUNNING, Relaxed);
    }

    /// False if it is suspect already.
    pub fn suspect(&self) -> bool {
        self.0.fetch_or(SUSPECT, Relaxed) & SUSPECT == 0
    }

    pub fn clear_suspicion(&self) {
        self.0.fetch_and(!SUSPECT, Relaxed);
    }
}
