//! What an entry can depend on, and the versions by which the store tells that it is unchanged.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::notice::{Effect, KeyId, Notice};
use crate::key::{Digest, Token};
use crate::time::Millis;

/// Something whose invalidation reaches an entry. Keys and names are inherited from cached calls.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Dependency {
    Tag(Digest),
    Key(Arc<KeyId>),
    Name(Arc<str>),
}

impl Dependency {
    /// No two dependencies have the same, even of different kinds.
    pub fn digest(&self) -> Digest {
        match self {
            Self::Tag(tag) => *tag,
            Self::Key(key) => key.digest,
            Self::Name(name) => Digest::of(&[b"name", name.as_bytes()]),
        }
    }

    pub fn is_tag(&self) -> bool {
        matches!(self, Self::Tag(_))
    }

    /// The notice that has this effect on it.
    pub fn notice(&self, effect: Effect) -> Notice {
        match self {
            Self::Tag(tag) => Notice::Tag(*tag, effect),
            Self::Key(key) => Notice::Key(KeyId::clone(key), effect),
            Self::Name(name) => Notice::Name(Arc::clone(name), effect),
        }
    }
}

/// A dependency's state in the store. An invalidation deletes it, and the next one has a new token.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Version {
    pub token: Token,
    /// How often it has been marked as stale.
    pub marks: u64,
}

/// A dependency, with the version that it had when an entry was stored.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Citation {
    pub dependency: Dependency,
    pub version: Version,
}

/// What has happened to some dependencies since they were cited. The worse compares as greater.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Change {
    None,
    /// The first mark came this long ago, or later.
    Marked {
        ago: Millis,
    },
    Invalidated,
}
