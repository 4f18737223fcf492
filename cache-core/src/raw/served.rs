use crate::engine::Source;
use crate::local::Entry;
use crate::time::{Millis, Tick};

/// A value, with its age and where it came from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Served<V> {
    /// The value.
    pub value: V,
    /// How old it is.
    pub age: Millis,
    /// How much longer it is fresh. Negative once it is stale.
    pub fresh_for: Millis,
    /// Where it came from.
    pub source: Source,
}

impl<V> Served<V> {
    #[inline]
    pub(super) fn of(value: V, entry: &Entry, now: Tick, source: Source) -> Self {
        Self { value, age: now - entry.deadlines.born, fresh_for: entry.deadlines.fresh - now, source }
    }

    pub(super) fn uncached(value: V) -> Self {
        Self { value, age: 0, fresh_for: 0, source: Source::Unstored }
    }

    /// Changes the value and keeps the rest.
    #[inline]
    pub fn map<U>(self, change: impl FnOnce(V) -> U) -> Served<U> {
        Served { value: change(self.value), age: self.age, fresh_for: self.fresh_for, source: self.source }
    }
}

impl<V> Served<Option<V>> {
    /// `None` if the value is.
    #[inline]
    pub fn transpose(self) -> Option<Served<V>> {
        Some(Served { value: self.value?, age: self.age, fresh_for: self.fresh_for, source: self.source })
    }
}
