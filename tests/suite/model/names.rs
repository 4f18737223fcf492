//! What the model caches.

use cache_core::Policy;

use crate::support::{ms, secs};

pub const KEYS: u8 = 3;
pub const LEASE: u64 = 1_000;

/// The shortest `load_limit` of any name.
pub const LOAD_LIMIT: u64 = 5_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Stale,
    Awaited,
    Unsynced,
    Local,
    /// Its load is a call of `Stale`.
    Outer,
    /// Its load queries the origin and then asks for other keys of its own name, whose loads may
    /// be asking for this one. It makes no use of their values.
    Cyclic,
}

impl Name {
    pub const ALL: [Self; 6] = [Self::Stale, Self::Awaited, Self::Unsynced, Self::Local, Self::Outer, Self::Cyclic];

    pub fn policy(self) -> Policy {
        let policy = Policy::new(secs(20)).lease(ms(LEASE)).load_limit(ms(self.load_limit()));
        match self {
            Self::Stale => policy.sync().ttl(secs(2)).jitter(secs(1)).refresh(secs(1)).stale(secs(20)),
            Self::Awaited => {
                policy.sync().ttl(secs(1)).stale_if_error(secs(30)).soft_timeout(ms(200)).error_ttl(ms(100))
            }
            Self::Unsynced => policy,
            Self::Local => policy.sync().local().stale(secs(10)),
            Self::Outer => policy.sync(),
            // Short-lived, so that its keys are often all missing at once.
            Self::Cyclic => policy.sync().ttl(ms(200)),
        }
    }

    /// A cycle that only its `load_limit` breaks must take longer than its calls are allowed.
    pub fn load_limit(self) -> u64 {
        if self == Self::Cyclic { 6 * LOAD_LIMIT } else { LOAD_LIMIT }
    }

    /// How many loads may be nested in each other under a call, its own included.
    pub fn depth(self) -> u64 {
        match self {
            Self::Outer => 2,
            Self::Cyclic => u64::from(KEYS) + 1,
            _ => 1,
        }
    }
}

/// A tag of the model. Entries get theirs from [`Tag::of`] alone, and the checks ask it too.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Key(u8),
    Group(u8),
}

impl Tag {
    pub fn of(key: u8) -> [Self; 2] {
        [Self::Key(key), Self::Group(key % 2)]
    }

    pub fn text(self) -> String {
        match self {
            Self::Key(key) => format!("key:{key}"),
            Self::Group(group) => format!("group:{group}"),
        }
    }
}
