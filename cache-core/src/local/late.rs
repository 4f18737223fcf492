//! What a value depends on, beyond its own key and name and the tags from its arguments.

use crate::key::CodeFingerprint;
use crate::remote::Dependency;

#[derive(Clone, Default)]
pub(crate) struct LateDependencies {
    pub own: Vec<Dependency>,
    /// Of the cached calls that made the value.
    pub code: Vec<CodeFingerprint>,
}

impl LateDependencies {
    pub const NONE: &Self = &Self { own: Vec::new(), code: Vec::new() };

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.code.is_empty()
    }

    pub fn has_tags(&self) -> bool {
        self.iter().any(|dependency| matches!(dependency, Dependency::Tag(_)))
    }

    pub fn iter(&self) -> impl Iterator<Item = &Dependency> {
        self.own.iter()
    }
}
