//! How long a value lives, when it decides that itself.

use std::time::Duration;

use crate::engine::Request;
use crate::time::{self, Millis, TEN_YEARS, duration};

/// Where each of a value's windows ends, counted from the moment it is stored. [`Policy`](crate::Policy)
/// describes the windows. A time that is negative has passed already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Lifetime {
    /// How old the value is already.
    pub age: Millis,
    /// From here on a call starts a background load.
    pub refresh_at: Millis,
    /// The end of the lifetime.
    pub fresh_until: Millis,
    /// Until here the value is served while a background load runs.
    pub stale_until: Millis,
    /// Until here it is served if a load fails.
    pub stale_if_error_until: Millis,
    /// Until here it is not served, and the next load gets it from [`Load::previous`](super::Load::previous).
    pub kept_until: Millis,
}

impl Lifetime {
    /// Fresh for this long, then gone. Set the fields for further windows.
    pub fn fresh_for(ttl: Millis) -> Self {
        Self::from_windows(time::Lifetime::exactly(ttl))
    }

    /// Where the last window ends. A value is stored only if that is above zero.
    pub fn end(&self) -> Millis {
        self.windows().end()
    }

    fn from_windows(windows: time::Lifetime) -> Self {
        let time::Lifetime { born, refresh, fresh, stale, if_error, kept } = windows;
        Self {
            age: -born,
            refresh_at: refresh,
            fresh_until: fresh,
            stale_until: stale,
            stale_if_error_until: if_error,
            kept_until: kept,
        }
    }

    /// Bounds each time, so that no sum of them overflows.
    pub(super) fn windows(self) -> time::Lifetime {
        let windows = time::Lifetime {
            born: -self.age.max(0),
            refresh: self.refresh_at.min(self.fresh_until),
            fresh: self.fresh_until,
            stale: self.stale_until,
            if_error: self.stale_if_error_until,
            kept: self.kept_until,
        };
        windows.map(|ms| ms.clamp(-TEN_YEARS, 3 * TEN_YEARS))
    }
}

/// The durations of a call's [`Policy`](crate::Policy), after the cache's overrides.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Terms {
    /// The policy's `ttl`.
    pub ttl: Millis,
    /// This key's share of the jitter.
    pub jitter: Millis,
    /// The policy's `negative_ttl`.
    pub negative_ttl: Option<Millis>,
    /// The policy's `refresh`.
    pub refresh: Option<Millis>,
    /// The length of the `stale` window.
    pub stale: Millis,
    /// The length of the `stale_if_error` window.
    pub stale_if_error: Millis,
    /// The policy's `load_limit`.
    pub load_limit: Duration,
    /// What all these give a value that has no lifetime of its own.
    pub lifetime: Lifetime,
}

impl Terms {
    pub(super) fn of(request: &Request) -> Self {
        let policy = &request.policy;
        let key = &request.id.digest;
        Self {
            ttl: policy.ttl,
            jitter: policy.jitter_for(key),
            negative_ttl: policy.negative_ttl,
            refresh: policy.refresh,
            stale: policy.stale,
            stale_if_error: policy.stale_if_error,
            load_limit: duration(policy.load_limit),
            lifetime: Lifetime::from_windows(policy.lifetime(policy.ttl, key)),
        }
    }
}
