//! What a value depends on, beyond its own key and name and the tags from its arguments.

use std::sync::Arc;

use super::fence_set::Several;
use crate::key::{CodeFingerprint, Token};
use crate::remote::{Dependency, Effect};
use crate::runtime::Mutex;
use crate::time::Tick;

#[derive(Clone, Default)]
pub(crate) struct LateDependencies {
    pub own: Vec<Dependency>,
    /// Those that it has in common with the other keys of its batch.
    pub shared: Option<Arc<SharedSet>>,
    /// Of the cached calls that made the value.
    pub code: Vec<CodeFingerprint>,
    /// For a value from the store: the executable that ran that code.
    pub executable: Option<u64>,
}

impl LateDependencies {
    pub const NONE: &Self = &Self { own: Vec::new(), shared: None, code: Vec::new(), executable: None };

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.shared.is_none() && self.code.is_empty()
    }

    pub fn has_tags(&self) -> bool {
        self.own.iter().any(is_tag) || self.shared.as_ref().is_some_and(|set| set.tags > 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Dependency> {
        self.own.iter().chain(self.shared.iter().flat_map(|set| &set.dependencies))
    }
}

/// What a batch's loader depends on. Each key depends on all of it, so with a copy for each, the cost would grow with
/// the square of the batch.
pub(crate) struct SharedSet {
    /// Sorted.
    pub dependencies: Vec<Dependency>,
    pub tags: usize,
    pub(super) fences: Mutex<Option<Arc<Several>>>,
    /// The first key that is stored writes the set, and the others wait for that.
    pub written: tokio::sync::Mutex<Option<WrittenSet>>,
}

#[derive(Clone, Copy)]
pub(crate) struct WrittenSet {
    /// `None` if the store did not take it.
    pub id: Option<Token>,
    pub kept_until: Tick,
    /// What this pod was doing to one of the dependencies meanwhile.
    pub unanswered: Option<Effect>,
}

impl SharedSet {
    pub fn new(dependencies: impl IntoIterator<Item = Dependency>) -> Arc<Self> {
        let mut dependencies = Vec::from_iter(dependencies);
        dependencies.sort();
        let tags = dependencies.iter().filter(|dependency| is_tag(dependency)).count();
        Arc::new(Self { dependencies, tags, fences: Mutex::default(), written: tokio::sync::Mutex::default() })
    }

    pub fn contains(&self, dependency: &Dependency) -> bool {
        self.dependencies.binary_search(dependency).is_ok()
    }
}

fn is_tag(dependency: &Dependency) -> bool {
    matches!(dependency, Dependency::Tag(_))
}
