//! Whose entries these are.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::key::Owner;
use crate::key::{CodeFingerprint, Digest};
use crate::value::Outline;

/// Which function's or which [`Named`](crate::Named)'s entries these are.
#[derive(Clone, Debug)]
pub struct Identity {
    pub(crate) name: Arc<str>,
    pub(super) version: Arc<str>,
    /// The hash of a function's tokens. It is zero for anything else, and where a version takes its place.
    tokens: u64,
    pub(crate) owner: Owner,
    /// Type arguments are in the key, so like-named value types cannot meet.
    pub(super) generic: bool,
    /// Whether the program can invalidate one of these entries by its key.
    pub(super) has_handle: bool,
}

impl Identity {
    pub(crate) fn named(name: &str) -> Self {
        Self::new(name, "", 0, false)
    }

    /// An empty `version` is none.
    pub(crate) fn new(name: &str, version: &str, tokens: u64, generic: bool) -> Self {
        type Owners = BTreeMap<([Arc<str>; 2], u64), Owner>;
        static OWNERS: parking_lot::Mutex<Owners> = parking_lot::Mutex::new(BTreeMap::new());
        let name = Arc::<str>::from(name);
        let tokens = if version.is_empty() { tokens } else { 0 };
        let version = Arc::<str>::from(version);
        let mut owners = OWNERS.lock();
        let next = Owner::try_from(owners.len()).expect("memory runs out before four billion names");
        let owner = *owners.entry(([Arc::clone(&name), Arc::clone(&version)], tokens)).or_insert(next);
        Self { name, version, tokens, owner, generic, has_handle: true }
    }

    pub(crate) fn with_handle(self, has_handle: bool) -> Self {
        Self { has_handle, ..self }
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// The same version under another name.
    pub(crate) fn renamed(&self, name: &str) -> Self {
        Self::new(name, &self.version, self.tokens, self.generic)
    }

    /// The same name with another version.
    pub(crate) fn versioned(&self, version: &str) -> Self {
        Self::new(&self.name, version, self.tokens, self.generic)
    }

    /// How it is worked out is part of the stored format.
    pub(crate) fn fingerprint(&self, value: &Outline) -> CodeFingerprint {
        let [tokens, value] = [self.tokens, value.hash].map(u64::to_le_bytes);
        let digest = Digest::of(&[self.name.as_bytes(), self.version.as_bytes(), &tokens, &value]);
        CodeFingerprint::new(digest.as_number(), !self.version.is_empty())
    }
}
