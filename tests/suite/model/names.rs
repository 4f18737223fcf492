//! What the model caches.

use cache_core::Policy;

use crate::support::{ms, secs};

pub const KEYS: u8 = 3;
pub const LEASE: u64 = 1_000;

/// The shortest `load_limit` of any name.
pub const LOAD_LIMIT: u64 = 5_000;

const AUTHORS: u64 = 4;

/// What a load takes from the data, such as a row's author, changes after this many writes.
const WRITES_PER_CHANGE: u64 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Name {
    Stale,
    Awaited,
    Unsynced,
    Local,
    /// Its load is a call of `Stale`, from which it does not inherit.
    Outer,
    /// Its load queries the origin and then asks for other keys of its own name, whose loads may
    /// be asking for this one. It makes no use of their values.
    Cyclic,
    /// Its load names the row's author with `depends_on`, also when it fails.
    Late,
    /// The same, and it stays in its pod and remembers errors.
    LateLocal,
    /// It gets its author's tag from `tags_with`.
    Valued,
    /// It inherits from a call of one of [`Name::IN_SECTIONS`].
    Section,
    /// It inherits from a call of `Section`.
    Page,
}

impl Name {
    const IN_SECTIONS: [Self; 5] = [Self::Late, Self::Awaited, Self::Valued, Self::LateLocal, Self::Stale];

    pub fn policy(self) -> Policy {
        let policy = Policy::new(secs(20)).lease(ms(LEASE)).load_limit(ms(self.load_limit()));
        let window = ms(self.stale_window());
        match self {
            Self::Stale => policy.sync().ttl(secs(2)).jitter(secs(1)).refresh(secs(1)).stale(window),
            Self::Awaited => policy.sync().ttl(secs(1)).stale_if_error(window).soft_timeout(ms(200)).error_ttl(ms(100)),
            Self::Unsynced => policy,
            Self::Local => policy.sync().local().stale(window),
            Self::Outer => policy.sync().no_inherit(),
            // Short-lived, so that its keys are often all missing at once.
            Self::Cyclic => policy.sync().ttl(ms(200)).no_inherit(),
            Self::Late => policy.sync().stale(window),
            Self::LateLocal => policy.sync().local().stale(window).error_ttl(secs(8)),
            Self::Valued => policy.sync().stale_if_error(window),
            Self::Section => policy.sync(),
            Self::Page => policy.sync().stale(window),
        }
    }

    /// How long after its lifetime a value may be served, if only in place of an error.
    pub fn stale_window(self) -> u64 {
        match self {
            Self::Stale => 20_000,
            Self::Awaited => 30_000,
            Self::Local => 10_000,
            // Short, so that many of them pass in a run.
            Self::Late | Self::LateLocal | Self::Valued | Self::Page => 600,
            Self::Unsynced | Self::Outer | Self::Cyclic | Self::Section => 0,
        }
    }

    /// A cycle that only its `load_limit` breaks must take longer than its calls are allowed.
    pub fn load_limit(self) -> u64 {
        if self == Self::Cyclic { 6 * LOAD_LIMIT } else { LOAD_LIMIT }
    }

    /// How many loads may be nested in each other under a call, its own included.
    pub fn depth(self) -> u64 {
        match self {
            Self::Outer | Self::Section => 2,
            Self::Page => 3,
            Self::Cyclic => u64::from(KEYS) + 1,
            _ => 1,
        }
    }

    /// The name that its load calls with the same key, when the row has this version.
    pub fn inner(self, key: u8, version: u64) -> Option<Self> {
        match self {
            Self::Outer => Some(Self::Stale),
            Self::Section => Some(Self::IN_SECTIONS[turn(key, version) as usize % Self::IN_SECTIONS.len()]),
            Self::Page => Some(Self::Section),
            _ => None,
        }
    }

    pub fn inherits(self) -> bool {
        matches!(self, Self::Section | Self::Page)
    }

    pub fn is_local(self) -> bool {
        matches!(self, Self::Local | Self::LateLocal)
    }

    pub fn calls_depends_on(self) -> bool {
        matches!(self, Self::Late | Self::LateLocal)
    }

    pub fn has_author(self) -> bool {
        self.calls_depends_on() || self == Self::Valued
    }

    /// Entries get the tags of their key from here alone, and the checks ask it too.
    pub fn early_tags(self, key: u8) -> Vec<Tag> {
        match self {
            Self::Valued | Self::Section | Self::Page => Vec::new(),
            _ => vec![Tag::Key(key), Tag::Group(key % 2)],
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tag {
    Key(u8),
    Group(u8),
    /// Only the data tells which one an entry has.
    Author(u64),
}

impl Tag {
    pub fn author_of(key: u8, version: u64) -> Self {
        Self::Author(turn(key, version) % AUTHORS)
    }

    pub fn text(self) -> String {
        match self {
            Self::Key(key) => format!("key:{key}"),
            Self::Group(group) => format!("group:{group}"),
            Self::Author(author) => format!("author:{author}"),
        }
    }
}

fn turn(key: u8, version: u64) -> u64 {
    u64::from(key) + version / WRITES_PER_CHANGE
}
