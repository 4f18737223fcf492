//! The life of an entry, as pure functions of time.

use serde::{Deserialize, Serialize};

use super::clock::{Millis, Tick};

/// When a value was stored, and where each of its windows ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Windows<T> {
    pub born: T,
    pub refresh: T,
    pub fresh: T,
    pub stale: T,
    pub if_error: T,
    pub kept: T,
}

/// Counted from now, which is how lifetimes travel between clocks.
pub(crate) type Lifetime = Windows<Millis>;

/// On this pod's clock.
pub(crate) type Deadlines = Windows<Tick>;

/// The window that an entry is in, from youngest to oldest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Window {
    Fresh,
    /// Still fresh, and due for a background load.
    Due,
    Stale,
    /// Served only if a load fails or takes too long.
    IfError,
    /// Never served. The next load may use it, as a layer does to revalidate.
    Kept,
    Expired,
}

impl<T: Copy + Ord> Windows<T> {
    pub(crate) fn at(&self, now: T) -> Window {
        if now < self.refresh {
            Window::Fresh
        } else if now < self.fresh {
            Window::Due
        } else if now < self.stale {
            Window::Stale
        } else if now < self.if_error {
            Window::IfError
        } else if now < self.kept {
            Window::Kept
        } else {
            Window::Expired
        }
    }

    pub fn end(&self) -> T {
        self.fresh.max(self.stale).max(self.if_error).max(self.kept)
    }

    #[inline]
    pub fn map<U>(self, f: impl Fn(T) -> U) -> Windows<U> {
        let Self { born, refresh, fresh, stale, if_error, kept } = self;
        Windows {
            born: f(born),
            refresh: f(refresh),
            fresh: f(fresh),
            stale: f(stale),
            if_error: f(if_error),
            kept: f(kept),
        }
    }
}

impl Lifetime {
    /// Fresh for `ttl`, then gone.
    pub fn exactly(ttl: Millis) -> Self {
        Self { born: 0, refresh: ttl, fresh: ttl, stale: ttl, if_error: ttl, kept: 0 }
    }

    pub(crate) fn starting(self, start: Tick) -> Deadlines {
        self.map(|ms| start + ms)
    }

    /// With no window longer than that of `limit`, which counts from the value's birth.
    pub fn within(self, limit: Self) -> Self {
        let fresh = self.fresh.min(self.born + limit.fresh);
        Self {
            refresh: self.refresh.min(self.born + limit.refresh),
            fresh,
            stale: self.stale.min(fresh + limit.stale - limit.fresh),
            if_error: self.if_error.min(fresh + limit.if_error - limit.fresh),
            ..self
        }
    }

    /// As [`Deadlines::marked_stale`], for a mark that came this long ago.
    pub fn marked_stale(self, ago: Millis) -> Self {
        let now = Tick::now();
        self.starting(now).marked_stale(now + -ago).map(|deadline| deadline - now)
    }
}

impl Deadlines {
    /// As if the lifetime had ended at `mark`: the stale windows start there.
    pub fn marked_stale(self, mark: Tick) -> Self {
        if mark >= self.fresh {
            return self;
        }
        let cut = mark - self.fresh;
        Self {
            refresh: self.refresh.min(mark),
            fresh: mark,
            stale: self.stale + cut,
            if_error: self.if_error + cut,
            ..self
        }
    }
}

/// How long background loads of a key pause after this many failures in a row.
pub(crate) fn backoff(failures: u32) -> Millis {
    (FIRST_BACKOFF << failures.saturating_sub(1).min(16)).min(LONGEST_BACKOFF)
}

pub(crate) const FIRST_BACKOFF: Millis = 250;
pub(crate) const LONGEST_BACKOFF: Millis = 16_000;
