//! What a write invalidates or marks.

use std::iter::successors;

use fastrand::Rng;

use super::loads::Load;
use super::names::{Name, Tag};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Key(Name, u8),
    Set(Name, u8),
    Refresh(Name, u8),
    Tag(Tag),
    Name(Name),
    Namespace,
    MarkKey(Name, u8),
    MarkTag(Tag),
}

impl Scope {
    pub fn is_mark(self) -> bool {
        matches!(self, Self::MarkKey(..) | Self::MarkTag(_))
    }

    /// Whether it names the load's own key, name or tags. What the load inherits does not count.
    pub fn covers(self, load: &Load) -> bool {
        match self {
            Self::Key(name, key) | Self::Set(name, key) | Self::Refresh(name, key) | Self::MarkKey(name, key) => {
                (name, key) == (load.name, load.key)
            }
            Self::Tag(tag) | Self::MarkTag(tag) => load.tags.contains(&tag),
            Self::Name(name) => name == load.name,
            Self::Namespace => true,
        }
    }
}

/// The entry that a write aims at, and the tag by which it would.
#[derive(Clone, Copy)]
pub struct Target {
    name: Name,
    key: u8,
    tag: Tag,
}

impl Target {
    /// The entry itself, or one that it is built from while the row has this version.
    pub fn within(random: &mut Rng, name: Name, key: u8, version: u64) -> Self {
        let nested = Vec::from_iter(successors(Some(name), |name| name.inner(key, version)));
        let innermost = nested[nested.len() - 1];
        let name = if random.bool() { innermost } else { random.choice(nested).unwrap() };
        let tag = match random.u8(..5) {
            0..4 if innermost.has_author() => Tag::author_of(key, version),
            0..3 => Tag::Key(key),
            _ => Tag::Group(key % 2),
        };
        Self { name, key, tag }
    }

    pub fn invalidation(self, random: &mut Rng) -> Scope {
        let Self { name, key, tag } = self;
        match random.u8(..12) {
            0..2 => Scope::Key(name, key),
            2 => Scope::Set(name, key),
            3 => Scope::Refresh(name, key),
            4 => Scope::Name(name),
            5..11 => Scope::Tag(tag),
            _ => Scope::Namespace,
        }
    }

    /// One that needs no load and no row lock, so that it can be repeated at any rate.
    pub fn invalidation_for_storm(self, random: &mut Rng) -> Scope {
        if random.bool() { Scope::Key(self.name, self.key) } else { Scope::Tag(self.tag) }
    }

    pub fn mark(self, random: &mut Rng) -> Scope {
        if random.bool() { Scope::MarkKey(self.name, self.key) } else { Scope::MarkTag(self.tag) }
    }
}
