use crate::invalidation::{Tag, digest_of};
use crate::key::Digest;

/// The entries that [`Fleet::purge`](super::Fleet::purge) or [`Fleet::mark_stale`](super::Fleet::mark_stale) is for.
///
/// A URL is a tag, which `cache_tower::url_tag` gives.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target(pub(super) Selection);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Selection {
    Tags(Vec<Digest>),
    Name(String),
    All,
}

impl Target {
    /// Those that carry any of these tags.
    pub fn tags(tags: impl IntoIterator<Item: Tag>) -> Self {
        Self(Selection::Tags(tags.into_iter().map(|tag| digest_of(&tag)).collect()))
    }

    /// Those of one function, layer or [`Named`](crate::Named). The end of a function's path will do, if no other has it.
    pub fn name(name: impl Into<String>) -> Self {
        Self(Selection::Name(name.into()))
    }

    /// All in the namespace.
    pub fn all() -> Self {
        Self(Selection::All)
    }
}
