//! What a batch's loader depends on.
//!
//! Each key of the batch depends on all of it. With a copy for each key, the cost would grow with the square of the batch.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use super::log::{Changes, Log, Sequence};
use crate::key::{Fingerprint, Token};
use crate::remote::{Dependency, Effect};
use crate::time::Tick;

/// What a late tag or an inherited key takes in memory.
pub(super) const LATE_BYTES: usize = 128;

pub(crate) struct SharedSet {
    /// Sorted.
    pub dependencies: Vec<Dependency>,
    pub tags: usize,
    subjects: Box<[Fingerprint]>,
    known: Mutex<Known>,
    /// The allowance that the set takes its bytes from, or `None` if that had too few left.
    paid_from: OnceLock<Option<Arc<SetAllowance>>>,
    /// The first key that is stored writes the set, and the others wait for that.
    pub written: tokio::sync::Mutex<Option<WrittenSet>>,
}

/// What one entry has found out about the set, for all the others.
#[derive(Clone)]
struct Known {
    /// Nothing happened to the set between these two invalidations.
    unchanged: RangeInclusive<Sequence>,
    /// What happened after those, up to the invalidation `checked`.
    later: Changes,
    checked: Sequence,
}

#[derive(Clone, Copy)]
pub(crate) struct WrittenSet {
    /// `None` if the store did not take it.
    pub id: Option<Token>,
    pub kept_until: Tick,
    /// What this pod was doing to one of the dependencies meanwhile.
    pub unanswered: Option<Effect>,
}

/// The bytes that are left for the sets which outlast the entry that counted them against `max_bytes`.
pub(crate) struct SetAllowance(pub AtomicU64);

impl SharedSet {
    pub fn new(dependencies: impl IntoIterator<Item = Dependency>) -> Arc<Self> {
        let mut dependencies = Vec::from_iter(dependencies);
        dependencies.sort();
        Arc::new(Self {
            tags: dependencies.iter().filter(|dependency| dependency.is_tag()).count(),
            subjects: dependencies.iter().map(|dependency| dependency.digest().fingerprint()).collect(),
            dependencies,
            known: Mutex::new(Known { unchanged: 0..=0, later: Changes::NONE, checked: 0 }),
            paid_from: OnceLock::new(),
            written: tokio::sync::Mutex::default(),
        })
    }

    pub fn contains(&self, dependency: &Dependency) -> bool {
        self.dependencies.binary_search(dependency).is_ok()
    }

    pub(super) fn changes(&self, log: &Log, since: Sequence) -> Changes {
        let last = log.last();
        let known = Some(self.known.lock().clone()).filter(|known| known.unchanged.contains(&since));
        if let Some(known) = known.as_ref().filter(|known| known.checked >= last || known.later.is_removed) {
            return known.later;
        }
        let (start, unknown_from) = known.map_or(since..=since, |known| known.unchanged).into_inner();
        let changes = log.changes(self.subjects.iter().copied(), unknown_from);
        let unchanged = start..=if changes.is_none() { last } else { unknown_from };
        *self.known.lock() = Known { unchanged, later: changes, checked: last };
        changes
    }

    /// The first entry counts the set. It may leave memory before the others, so the set also takes its bytes from the
    /// allowance. If that has too few left, every entry counts the set.
    pub(super) fn weight_for_new_entry(&self, allowance: &Arc<SetAllowance>) -> usize {
        let mut is_first = false;
        let paid_from = self.paid_from.get_or_init(|| {
            is_first = true;
            let taken = allowance.0.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(self.weight() as u64));
            taken.is_ok().then(|| Arc::clone(allowance))
        });
        if is_first || paid_from.is_none() { self.weight() } else { 0 }
    }

    fn weight(&self) -> usize {
        self.dependencies.len() * LATE_BYTES
    }
}

impl Drop for SharedSet {
    fn drop(&mut self) {
        if let Some(Some(allowance)) = self.paid_from.get() {
            allowance.0.fetch_add(self.weight() as u64, Relaxed);
        }
    }
}
