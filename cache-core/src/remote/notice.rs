//! An invalidation.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::key::Digest;

/// One key in the store, where its values and its lease are.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct KeyId {
    pub name: Arc<str>,
    pub digest: Digest,
}

impl KeyId {
    /// The digest leaves out the entry's version, so that an invalidation from either release removes both.
    pub fn new(name: &Arc<str>, components: &[u8]) -> Self {
        Self { name: Arc::clone(name), digest: Digest::of(&[b"key", name.as_bytes(), components]) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Effect {
    Remove,
    MarkStale,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Notice {
    Key(KeyId, Effect),
    Tag(Digest, Effect),
    Name(Arc<str>, Effect),
    Namespace(Effect),
}

impl Notice {
    /// The invalidation that removes what this one covers.
    pub fn as_removal(&self) -> Self {
        let mut removal = self.clone();
        let (Self::Key(_, effect) | Self::Tag(_, effect) | Self::Name(_, effect) | Self::Namespace(effect)) =
            &mut removal;
        *effect = Effect::Remove;
        removal
    }
}

impl Effect {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Remove => "remove",
            Self::MarkStale => "stale",
        }
    }
}
