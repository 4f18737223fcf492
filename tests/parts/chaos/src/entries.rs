//! What the pods cache, and which invalidations reach it.

use serde::{Deserialize, Serialize};

pub const KEYS: u8 = 64;
const GROUP_SIZE: u8 = 4;

/// A row gets another author after this many writes.
pub const WRITES_PER_AUTHOR: u64 = 8;

pub fn group_of(key: u8) -> u8 {
    key / GROUP_SIZE
}

pub fn author_of(key: u8, version: u64) -> u64 {
    (u64::from(key) + version / WRITES_PER_AUTHOR) % u64::from(KEYS)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Name {
    /// Expires all the time, and refreshes in the background.
    Brief,
    /// Would serve an old value for long, were an invalidation to miss it. So would those below.
    Lasting,
    /// Names its author with `depends_on`, at any point of its load.
    Late,
    /// Gets its author from `tags_with`.
    Valued,
    /// Inherits from one of the three above.
    Section,
    /// Inherits from `Section`.
    Page,
}

impl Name {
    pub const ALL: [Self; 6] = [Self::Brief, Self::Lasting, Self::Late, Self::Valued, Self::Section, Self::Page];
    pub const INHERITED: [Self; 4] = [Self::Lasting, Self::Late, Self::Valued, Self::Section];

    /// The name that its load calls, with the same key.
    pub fn inner(self, key: u8) -> Option<Self> {
        match self {
            Self::Section => Some([Self::Lasting, Self::Late, Self::Valued][usize::from(key % 3)]),
            Self::Page => Some(Self::Section),
            _ => None,
        }
    }

    pub fn has_early_tags(self) -> bool {
        matches!(self, Self::Brief | Self::Lasting)
    }

    pub fn has_late_tag(self) -> bool {
        matches!(self, Self::Late | Self::Valued)
    }

    pub fn inherits(self) -> bool {
        matches!(self, Self::Section | Self::Page)
    }
}

/// What one load read from the origin.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Part {
    pub name: Name,
    pub key: u8,
    pub version: u64,
}

/// An entry's own part, and then those of the entries that it inherits from.
pub type Value = Vec<Part>;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Scope {
    Key(Name, u8),
    KeyTag(u8),
    GroupTag(u8),
    AuthorTag(u64),
    Name(Name),
    Namespace,
}

impl Scope {
    pub fn covers(self, part: &Part) -> bool {
        match self {
            Self::Key(name, key) => name == part.name && key == part.key,
            Self::KeyTag(key) => part.name.has_early_tags() && key == part.key,
            Self::GroupTag(group) => part.name.has_early_tags() && group == group_of(part.key),
            Self::AuthorTag(author) => part.name.has_late_tag() && author == author_of(part.key, part.version),
            Self::Name(name) => name == part.name,
            Self::Namespace => true,
        }
    }
}
