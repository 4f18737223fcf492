use std::time::Duration;

use super::clock::{Millis, millis};
use super::share::Share;
use super::window::Lifetime;
use crate::key::Digest;

/// How long entries live and how their loads are shared.
///
/// | Age | A call gets | The origin |
/// |---|---|---|
/// | below `refresh` | the value | idle |
/// | `refresh` to `ttl` + jitter | the value | one background load |
/// | up to `stale` past that | the old value, at once | one background load |
/// | up to `stale_if_error` past that same point | the new value; the old one if the load fails or a time limit passes | one load, awaited |
/// | older, absent or invalidated | the new value or the error | one load, awaited |
///
/// Durations are rounded up to a millisecond, and one above ten years counts as ten years. A
/// window of zero is no window. With a `ttl` of zero a value is past its lifetime at once: it gets no
/// jitter, and is stored only if it has a stale window.
///
/// ```
/// use std::time::Duration;
/// use cache_core::Policy;
///
/// let policy = Policy::new(Duration::from_secs(45))
///     .sync()
///     .jitter(Duration::from_secs(15))
///     .stale(Duration::from_secs(15 * 60));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[must_use]
pub struct Policy {
    pub(crate) ttl: Millis,
    pub(crate) jitter: Millis,
    pub(crate) random_jitter: bool,
    pub(crate) refresh: Option<Millis>,
    pub(crate) stale: Millis,
    pub(crate) stale_if_error: Millis,
    pub(crate) negative_ttl: Option<Millis>,
    pub(crate) error_ttl: Millis,
    pub(crate) idle: Millis,
    pub(crate) sync: bool,
    pub(crate) local: bool,
    pub(crate) shadow: bool,
    pub(crate) verify: Share,
    /// `None` leaves it to the cache.
    pub(crate) inherit: Option<bool>,
    pub(crate) timeout: Option<Millis>,
    pub(crate) soft_timeout: Option<Millis>,
    pub(crate) lease: Millis,
    pub(crate) load_limit: Millis,
}

/// A duration that a configuration file can set.
#[derive(Debug)]
pub(super) struct Setting {
    pub name: &'static str,
    pub set: fn(Policy, Duration) -> Policy,
    pub needs_declaring: Declaring,
}

/// When a function's attribute must have the option, for a file to override it.
#[derive(Debug)]
pub(super) enum Declaring {
    Never,
    UnlessZero,
    Always,
}

macro_rules! settings {
    ($($name:ident: $declaring:ident),*) => {
        [$(Setting { name: stringify!($name), set: Policy::$name, needs_declaring: Declaring::$declaring }),*]
    };
}

pub(super) static SETTINGS: &[Setting] = &settings! {
    ttl: Always, jitter: Never, random_jitter: Never, refresh: UnlessZero, stale: UnlessZero, stale_if_error: UnlessZero,
    negative_ttl: Never, error_ttl: UnlessZero, timeout: Always, soft_timeout: Always, lease: Never, load_limit: Never,
    idle: Never
};

/// A shorter lease could not be renewed in time.
pub(crate) const SHORTEST_LEASE: Millis = 100;

impl Policy {
    /// Values are fresh for `ttl`.
    pub fn new(ttl: Duration) -> Self {
        Self {
            ttl: millis(ttl),
            jitter: 0,
            random_jitter: false,
            refresh: None,
            stale: 0,
            stale_if_error: 0,
            negative_ttl: None,
            error_ttl: 0,
            idle: 0,
            sync: false,
            local: false,
            shadow: false,
            verify: Share::NONE,
            inherit: None,
            timeout: None,
            soft_timeout: None,
            lease: 3_000,
            load_limit: 60_000,
        }
    }

    /// Replaces the `ttl`.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self { ttl: millis(ttl), ..self }
    }

    /// Callers wait for the load in progress, in this pod and, with Redis, in any pod.
    /// Without this, a miss never waits and runs its own load.
    pub fn sync(self) -> Self {
        Self { sync: true, ..self }
    }

    /// Values never leave the pod. Invalidations still reach them.
    pub fn local(self) -> Self {
        Self { local: true, ..self }
    }

    /// Checks this share of fresh hits against the origin, in the background: 0.01 is one in a hundred.
    ///
    /// A difference counts if nothing has invalidated the entry 3 s later. It is then counted in
    /// [`Counts::differences`](crate::Counts::differences) and logged, and the entry is invalidated on every pod.
    /// A share above 1 counts as 1.
    pub fn verify(self, share: f64) -> Self {
        Self { verify: Share::nearest(share), ..self }
    }

    /// Answers every call from the origin. Values are still stored and invalidated, and each would-be hit is
    /// compared as by [`verify`](Self::verify). So the counters show what caching would do.
    pub fn shadow(self) -> Self {
        Self { shadow: true, ..self }
    }

    /// Without the options that would give a caller anything but its own origin's answer.
    pub(crate) fn in_shadow(self) -> Self {
        Self { shadow: true, sync: false, error_ttl: 0, timeout: None, soft_timeout: None, ..self }
    }

    /// Whatever invalidates or marks a cached call inside the load, by tag, key or name, does so to
    /// this entry too. Lifetimes are not inherited. That is the default, unless the cache's
    /// [`inherit`](crate::CacheBuilder::inherit) is false.
    pub fn inherit(self) -> Self {
        Self { inherit: Some(true), ..self }
    }

    /// These entries do not [`inherit`](Self::inherit). They outlive the invalidations of the cached calls that made
    /// them, and changes to those calls' code.
    pub fn no_inherit(self) -> Self {
        Self { inherit: Some(false), ..self }
    }

    /// Adds 0 to `jitter` to the lifetime. The amount comes from the key, so it is the same on
    /// every pod and every write.
    pub fn jitter(self, jitter: Duration) -> Self {
        Self { jitter: millis(jitter), random_jitter: false, ..self }
    }

    /// Like [`jitter`](Self::jitter), which it replaces, but drawn anew on each write.
    pub fn random_jitter(self, jitter: Duration) -> Self {
        Self { jitter: millis(jitter), random_jitter: true, ..self }
    }

    /// From this age on, a call starts a background load while the value is still fresh. Zero turns that off.
    pub fn refresh(self, age: Duration) -> Self {
        Self { refresh: Some(millis(age)).filter(|age| *age > 0), ..self }
    }

    /// For this long past its lifetime, the old value is served while a background load runs.
    pub fn stale(self, window: Duration) -> Self {
        Self { stale: millis(window), ..self }
    }

    /// For this long past its lifetime, the old value is served if the load fails or a time
    /// limit passes.
    pub fn stale_if_error(self, window: Duration) -> Self {
        Self { stale_if_error: millis(window), ..self }
    }

    /// The whole lifetime of a `None`: it gets no jitter and no stale window.
    pub fn negative_ttl(self, ttl: Duration) -> Self {
        Self { negative_ttl: Some(millis(ttl)), ..self }
    }

    /// For this long after a failed load, this pod does not load the key for a caller. Callers
    /// get the old value if `stale_if_error` allows, else the same error.
    pub fn error_ttl(self, ttl: Duration) -> Self {
        Self { error_ttl: millis(ttl), ..self }
    }

    /// An entry leaves this pod's memory when nobody here has read it for this long, or up to a sixteenth
    /// longer. The store keeps it for its lifetime.
    pub fn idle(self, limit: Duration) -> Self {
        Self { idle: millis(limit), ..self }
    }

    /// The longest a caller waits. Then it gets the old value if `stale_if_error` allows, else
    /// [`Error::Timeout`](crate::Error::Timeout). The load goes on and fills the cache.
    pub fn timeout(self, wait: Duration) -> Self {
        Self { timeout: Some(millis(wait)), ..self }
    }

    /// Like [`timeout`](Self::timeout), but applies only when there is an old value to give.
    pub fn soft_timeout(self, wait: Duration) -> Self {
        Self { soft_timeout: Some(millis(wait)), ..self }
    }

    /// How long a pod that died, or a caller that is no longer polled, keeps a key from the others:
    /// 3 s by default, at least 100 ms. It is renewed while the load runs.
    pub fn lease(self, lease: Duration) -> Self {
        Self { lease: millis(lease).max(SHORTEST_LEASE), ..self }
    }

    /// How long a load may hold its key: 60 s by default, at least 1 ms. Past that it stores
    /// nothing and another may start. It is dropped unless its caller still waits for it.
    pub fn load_limit(self, limit: Duration) -> Self {
        Self { load_limit: millis(limit).max(1), ..self }
    }

    pub(crate) fn jitter_for(&self, key: &Digest) -> Millis {
        let draw = if self.random_jitter { fastrand::u64(..) } else { key.as_number() };
        (draw % (self.jitter.unsigned_abs() + 1)).cast_signed()
    }

    /// The windows of a key's value, given its `ttl`.
    pub(crate) fn lifetime(&self, ttl: Millis, key: &Digest) -> Lifetime {
        self.lifetime_with_jitter(ttl, self.jitter_for(key))
    }

    pub(crate) fn lifetime_with_jitter(&self, ttl: Millis, jitter: Millis) -> Lifetime {
        let fresh = if ttl > 0 { ttl + jitter } else { 0 };
        Lifetime {
            born: 0,
            kept: 0,
            refresh: self.refresh.map_or(fresh, |age| age.min(fresh)),
            fresh,
            stale: fresh + self.stale,
            if_error: fresh + self.stale_if_error,
        }
    }
}
