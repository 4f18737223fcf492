//! How much memory holds, and how much it may.

use std::ops::{Add, Sub};

use super::entry::{Entry, OVERHEAD_BYTES};

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Size {
    pub entries: u64,
    pub bytes: u64,
}

#[derive(Clone, Copy)]
pub(super) enum Unit {
    Entries,
    Bytes,
}

impl Size {
    pub(super) fn of(entry: &Entry) -> Self {
        Self { entries: 1, bytes: entry.weight() }
    }

    /// For a limit: how many of the smallest entries fit.
    pub fn most_entries(self) -> u64 {
        self.entries.min(self.bytes / OVERHEAD_BYTES as u64)
    }

    pub(super) fn get(self, unit: Unit) -> u64 {
        match unit {
            Unit::Entries => self.entries,
            Unit::Bytes => self.bytes,
        }
    }

    pub(super) fn map(self, change: impl Fn(u64) -> u64) -> Self {
        Self { entries: change(self.entries), bytes: change(self.bytes) }
    }

    pub(super) fn fits_in(self, limit: Self) -> bool {
        self.entries <= limit.entries && self.bytes <= limit.bytes
    }
}

/// Sums wrap around, so that a difference can be negative and still be added to a total.
impl Add for Size {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { entries: self.entries.wrapping_add(other.entries), bytes: self.bytes.wrapping_add(other.bytes) }
    }
}

impl Sub for Size {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { entries: self.entries.wrapping_sub(other.entries), bytes: self.bytes.wrapping_sub(other.bytes) }
    }
}
