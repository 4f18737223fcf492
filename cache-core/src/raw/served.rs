use crate::engine::Source;
use crate::local::Entry;
use crate::time::{Millis, Tick, Window};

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
    /// Whether it is a stale hit. Unlike `fresh_for`, this counts marks.
    pub(super) is_stale: bool,
}

impl<V> Served<V> {
    #[inline]
    pub(super) fn of(value: V, entry: &Entry, now: Tick, source: Source) -> Self {
        let is_stale = source == Source::Memory && entry.window(now) >= Window::Stale;
        Self::with_staleness(value, entry, now, source, is_stale)
    }

    #[inline]
    pub(super) fn with_staleness(value: V, entry: &Entry, now: Tick, source: Source, is_stale: bool) -> Self {
        let deadlines = entry.deadlines();
        Self { value, age: now - deadlines.born, fresh_for: deadlines.fresh - now, source, is_stale }
    }

    pub(super) fn uncached(value: V) -> Self {
        Self { value, age: 0, fresh_for: 0, source: Source::LoadedUnstored, is_stale: false }
    }

    /// Changes the value and keeps the rest.
    #[inline]
    pub fn map<U>(self, change: impl FnOnce(V) -> U) -> Served<U> {
        let Self { value, age, fresh_for, source, is_stale } = self;
        Served { value: change(value), age, fresh_for, source, is_stale }
    }
}

impl<V> Served<Option<V>> {
    /// `None` if the value is.
    #[inline]
    pub fn transpose(self) -> Option<Served<V>> {
        let Self { value, age, fresh_for, source, is_stale } = self;
        Some(Served { value: value?, age, fresh_for, source, is_stale })
    }
}
