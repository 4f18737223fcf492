//! What a load has been built from so far: its late tags, and what it inherits from cached calls.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::engine::request::description::Request;
use crate::invalidation::{MAX_TAGS, TOO_MANY_TAGS, Tags};
use crate::key::{CodeFingerprint, Digest, Facet};
use crate::local::{LateDependencies, SharedSet, VerifiedAt};
use crate::remote::{Dependency, KeyId};
use crate::time::Tick;

/// Inherited keys are counted apart, so that an entry with the most tags can still be inherited from.
const MAX_KEYS: usize = 4_096;

/// With no more dependencies than this, each key of a batch has its own copy, which spares a reader a round trip.
const MOST_COPIED: usize = 16;

const TOO_MANY_KEYS: &str = "the entry inherits from more than 4,096 keys";
const INCOMPLETE_INPUT: &str = "the entry inherits from one whose dependencies are not all known";
pub(crate) const UNWATCHED: &str = "the entry depends on a table whose writes are not logged";
pub(crate) const UNKNOWN_READS: &str = "the entry depends on a query whose reads are not known";
const LACKS_FACET: &str = "its load uses a database, a role or a setting that its key lacks; make that `Db` an argument that is not \
                           skipped, or the key of a `keyed` layer";
pub(crate) const OTHER_CACHE: &str = "the entry inherits from a call on another `Cache`, and cannot follow that";

#[derive(Clone, Default)]
pub(crate) struct Inputs {
    dependencies: BTreeSet<Dependency>,
    /// In the inputs of one key of a batch, this takes the place of the loader's dependencies.
    shared: Option<Arc<SharedSet>>,
    /// What the keys of a batch have been given as `shared`, until the loader adds a dependency.
    given: Option<Arc<SharedSet>>,
    /// The sets whose dependencies are all here, since each key of an inner batch brings the same one.
    merged: Vec<Arc<SharedSet>>,
    code: BTreeSet<CodeFingerprint>,
    tags: usize,
    keys: usize,
    /// Why the dependencies are not all known. Nothing more is collected then.
    problem: Option<&'static str>,
    /// The load has inherited from a stale value, so its own is stale from the start.
    is_stale: bool,
    /// The tags of marked values that the load was given. Its own is stale if it has one of them.
    marked_tags: BTreeSet<Digest>,
    /// The earliest time at which an inherited entry was verified.
    verified_at: Option<Tick>,
    /// What the key must have.
    facets: BTreeSet<Facet>,
    /// The result is right for this load's caller alone, whatever the key has.
    is_private: bool,
}

/// What a value depends on, beyond its own key and name and the tags from its arguments.
pub(crate) struct Late {
    /// Or why they are not all known.
    pub dependencies: Result<LateDependencies, &'static str>,
    pub is_stale: bool,
    /// The result may differ for another caller with the same key.
    pub is_private: bool,
    verified_at: Option<Tick>,
}

impl Late {
    pub fn none() -> Self {
        Self { dependencies: Ok(LateDependencies::default()), is_stale: false, is_private: false, verified_at: None }
    }

    /// A value is no better verified than those that it inherits from. Otherwise each level would be
    /// served for another `max_disconnected` in an outage.
    pub fn limit(&self, own: VerifiedAt) -> VerifiedAt {
        VerifiedAt { at: self.verified_at.map_or(own.at, |at| at.min(own.at)), ..own }
    }
}

impl Inputs {
    pub fn add(&mut self, dependency: &Dependency) {
        if self.problem.is_some() || self.is_shared(dependency) || !self.dependencies.insert(dependency.clone()) {
            return;
        }
        self.given = None;
        match dependency {
            Dependency::Tag(_) => self.tags += 1,
            Dependency::Key(_) => self.keys += 1,
            Dependency::Name(_) => {}
        }
        if self.tags > MAX_TAGS {
            self.give_up(TOO_MANY_TAGS);
        } else if self.keys > MAX_KEYS {
            self.give_up(TOO_MANY_KEYS);
        }
    }

    fn is_shared(&self, dependency: &Dependency) -> bool {
        self.shared.as_ref().is_some_and(|set| set.contains(dependency))
    }

    /// Like a clone, for one key of a batch, at a cost that does not grow with the dependencies.
    pub fn for_key_of_batch(&mut self) -> Self {
        if self.dependencies.len() <= MOST_COPIED {
            return self.clone();
        }
        let shared = self.given.get_or_insert_with(|| SharedSet::new(self.dependencies.iter().cloned()));
        Self {
            dependencies: BTreeSet::new(),
            shared: Some(Arc::clone(shared)),
            given: None,
            merged: Vec::new(),
            code: self.code.clone(),
            marked_tags: self.marked_tags.clone(),
            facets: self.facets.clone(),
            ..*self
        }
    }

    pub fn add_tags(&mut self, tags: &[Digest]) {
        for tag in tags {
            self.add(&Dependency::Tag(*tag));
        }
    }

    /// `None` stands for tags on which nothing may be cached.
    pub fn add_completed(&mut self, tags: Option<&Tags>) {
        match tags {
            Some(tags) => self.add_tags(tags.digests()),
            None => self.give_up(UNWATCHED),
        }
    }

    pub fn add_call(&mut self, key: &KeyId, code: CodeFingerprint) {
        self.code.insert(code);
        self.add(&Dependency::Name(Arc::clone(&key.name)));
        self.add(&Dependency::Key(Arc::new(key.clone())));
    }

    /// The late dependencies of another value. `None` if they are not all known.
    pub fn add_late(&mut self, late: Option<&LateDependencies>) {
        let Some(late) = late else { return self.give_up(INCOMPLETE_INPUT) };
        self.code.extend(&late.code);
        let unmerged = late.shared.as_ref().filter(|set| !self.merged.iter().any(|merged| Arc::ptr_eq(merged, set)));
        self.merged.extend(unmerged.cloned());
        for dependency in late.own.iter().chain(unmerged.iter().flat_map(|set| &set.dependencies)) {
            self.add(dependency);
        }
    }

    /// Applies `change`, and says whether it added anything.
    pub fn apply(&mut self, change: impl Fn(&mut Self)) -> bool {
        let extent = |inputs: &Self| {
            (
                [inputs.dependencies.len(), inputs.code.len(), inputs.marked_tags.len()],
                inputs.problem,
                inputs.is_stale,
                inputs.verified_at,
            )
        };
        let before = extent(self);
        change(self);
        extent(self) != before
    }

    pub fn give_up(&mut self, problem: &'static str) {
        self.problem.get_or_insert(problem);
    }

    pub fn tags(&self) -> usize {
        self.tags
    }

    pub fn add_facets(&mut self, facets: &[Facet]) {
        self.facets.extend(facets);
    }

    pub fn keep_private(&mut self) {
        self.is_private = true;
        self.give_up(UNKNOWN_READS);
    }

    pub fn note_stale(&mut self) {
        self.is_stale = true;
    }

    pub fn note_verified(&mut self, at: Tick) {
        self.verified_at = Some(self.verified_at.map_or(at, |earlier| earlier.min(at)));
    }

    pub fn note_marked(&mut self, early_tags: &[Digest], late: &LateDependencies) {
        self.marked_tags.extend(early_tags);
        for dependency in late.iter() {
            if let Dependency::Tag(tag) = dependency {
                self.marked_tags.insert(*tag);
            }
        }
        if self.marked_tags.len() > MAX_TAGS {
            self.marked_tags.clear();
            self.is_stale = true;
        }
    }

    /// For the entry of this request.
    pub fn finish(mut self, request: &Request) -> Late {
        let (key, early_tags) = (&request.id, &request.tags);
        let is_keyed =
            |facet: &Facet| facet.is_in(request.key.components()) || request.engine.catalogs.is_only_source(facet);
        if !self.facets.iter().all(is_keyed) {
            (self.is_private, self.problem) = (true, Some(LACKS_FACET));
        }
        let is_early = |tag: &Digest| early_tags.contains(tag);
        let has_tag = |tag: &Digest| {
            is_early(tag)
                || self.dependencies.contains(&Dependency::Tag(*tag))
                || self.is_shared(&Dependency::Tag(*tag))
        };
        let is_stale = self.is_stale || self.marked_tags.iter().any(has_tag);

        self.dependencies.retain(|dependency| match dependency {
            Dependency::Tag(tag) => !is_early(tag),
            Dependency::Key(other) => **other != *key,
            Dependency::Name(name) => *name != key.name,
        });
        let late_tags = self.dependencies.iter().filter(|dependency| dependency.is_tag());
        let unshared_early_tags = early_tags.digests().iter().filter(|tag| !self.is_shared(&Dependency::Tag(**tag)));
        if unshared_early_tags.count() + late_tags.count() + self.shared.as_ref().map_or(0, |set| set.tags) > MAX_TAGS {
            self.give_up(TOO_MANY_TAGS);
        }
        let dependencies = match self.problem {
            Some(problem) => Err(problem),
            None => Ok(LateDependencies {
                own: Vec::from_iter(self.dependencies),
                shared: self.shared,
                code: Vec::from_iter(self.code),
                executable: None,
            }),
        };
        Late { dependencies, is_stale, is_private: self.is_private, verified_at: self.verified_at }
    }
}
