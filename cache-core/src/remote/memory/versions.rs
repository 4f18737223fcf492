//! The versions of tags, keys and names in the store in memory.

use std::collections::BTreeMap;

use crate::key::Token;
use crate::remote::{Change, Citation, Dependency, Effect, Version};
use crate::time::{MarkHistory, Tick};

#[derive(Default)]
pub(super) struct Versions(BTreeMap<Dependency, (Version, MarkHistory)>);

impl Versions {
    /// Makes the version if it is missing.
    pub fn cite(&mut self, dependency: Dependency) -> Citation {
        let new = || (Version { token: Token::new(), marks: 0 }, MarkHistory::default());
        let (version, _) = self.0.entry(dependency.clone()).or_insert_with(new);
        Citation { dependency, version: *version }
    }

    pub fn changes(&self, citations: &[Citation]) -> Change {
        let change = |cited: &Citation| match self.0.get(&cited.dependency) {
            Some((version, _)) if *version == cited.version => Change::None,
            Some((version, marks)) if version.token == cited.version.token => {
                Change::Marked { ago: Tick::now() - marks.first_after(cited.version.marks) }
            }
            _ => Change::Invalidated,
        };
        citations.iter().map(change).max().unwrap_or(Change::None)
    }

    pub fn invalidate(&mut self, dependency: &Dependency, effect: Effect) {
        match (effect, self.0.get_mut(dependency)) {
            (Effect::MarkStale, Some((version, marks))) => {
                version.marks += 1;
                marks.add(version.marks, Tick::now());
            }
            _ => _ = self.0.remove(dependency),
        }
    }

    pub fn remove_names(&mut self) {
        self.0.retain(|dependency, _| !matches!(dependency, Dependency::Name(_)));
    }
}
