//! What an entry or a flight depends on, as one list of subjects for the [log](super::log).

use std::sync::Arc;

use super::log::{Changes, Log, Sequence};
use super::names::Name;
use super::shared_set::{LATE_BYTES, SharedSet};
use crate::key::{CodeFingerprint, Digest, Fingerprint};
use crate::remote::Dependency;

/// What a value depends on, beyond its own key and name and the tags from its arguments.
#[derive(Clone, Default)]
pub(crate) struct LateDependencies {
    pub own: Vec<Dependency>,
    /// Those that it has in common with the other keys of its batch.
    pub shared: Option<Arc<SharedSet>>,
    /// The fingerprints of the cached calls that made the value.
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
        self.own.iter().any(Dependency::is_tag) || self.shared.as_ref().is_some_and(|set| set.tags > 0)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Dependency> {
        self.own.iter().chain(self.shared.iter().flat_map(|set| &set.dependencies))
    }
}

/// All but the key, which the entry or the flight has itself.
#[derive(Clone)]
pub(crate) struct Dependencies(Form);

#[derive(Clone)]
enum Form {
    /// One tag from the arguments is the usual case, and takes no allocation.
    Few(Arc<Name>, Option<Fingerprint>),
    Many(Arc<Many>),
}

struct Many {
    name: Arc<Name>,
    /// The tags from the arguments, and then the late dependencies that are not shared.
    subjects: Box<[Fingerprint]>,
    early_tags: usize,
    /// `None` if they are not all known. The value then counts as invalidated.
    late: Option<LateDependencies>,
    /// What the shared set counts against this entry.
    shared_weight: usize,
}

impl Dependencies {
    /// Those that are known before a load.
    pub fn early(name: &Arc<Name>, tags: &[Digest]) -> Self {
        let name = Arc::clone(name);
        if tags.len() <= 1 {
            return Self(Form::Few(name, tags.first().map(Digest::fingerprint)));
        }
        let subjects = tags.iter().map(Digest::fingerprint).collect();
        let late = Some(LateDependencies::default());
        Self(Form::Many(Arc::new(Many { name, subjects, early_tags: tags.len(), late, shared_weight: 0 })))
    }

    /// These and the late ones. `None` is for a value whose late ones are not all known.
    pub fn with_late(&self, late: Option<LateDependencies>) -> Self {
        if late.as_ref().is_some_and(LateDependencies::is_empty) {
            return self.clone();
        }
        let name = Arc::clone(self.name());
        let own = late.iter().flat_map(|late| &late.own).map(|dependency| dependency.digest().fingerprint());
        let subjects = self.early_tags().iter().copied().chain(own).collect();
        let shared = late.as_ref().and_then(|late| late.shared.as_ref());
        let shared_weight = shared.map_or(0, |set| set.weight_for_new_entry(&name.set_allowance));
        Self(Form::Many(Arc::new(Many { name, subjects, early_tags: self.early_tags().len(), late, shared_weight })))
    }

    #[inline]
    pub fn name(&self) -> &Arc<Name> {
        match &self.0 {
            Form::Few(name, _) => name,
            Form::Many(many) => &many.name,
        }
    }

    #[inline]
    pub fn log(&self) -> &Log {
        &self.name().log
    }

    /// The late dependencies, or `None` if they are not all known.
    pub fn late(&self) -> Option<&LateDependencies> {
        match &self.0 {
            Form::Few(..) => Some(LateDependencies::NONE),
            Form::Many(many) => many.late.as_ref(),
        }
    }

    /// Whether there is a tag, or anything has been inherited.
    pub fn has_any(&self) -> bool {
        !matches!(self.0, Form::Few(_, None))
    }

    /// Whether there is a tag, inherited or not.
    pub fn has_tags(&self) -> bool {
        !self.early_tags().is_empty() || self.late().is_none_or(LateDependencies::has_tags)
    }

    pub fn has_these_early_tags(&self, tags: &[Digest]) -> bool {
        self.early_tags().iter().copied().eq(tags.iter().map(Digest::fingerprint))
    }

    /// All but those of a shared set.
    pub fn subjects(&self, key: Fingerprint) -> impl Iterator<Item = Fingerprint> {
        [self.name().fingerprint, key].into_iter().chain(self.listed().iter().copied())
    }

    /// What has happened to the key, or to any of these.
    pub fn changes(&self, key: Fingerprint, since: Sequence) -> Changes {
        self.log().changes(self.subjects(key), since).and(self.changes_to_unlisted(since))
    }

    pub fn changes_to_late(&self, since: Sequence) -> Changes {
        let Form::Many(many) = &self.0 else { return Changes::NONE };
        let late = many.subjects[many.early_tags..].iter().copied();
        self.log().changes(late, since).and(self.changes_to_unlisted(since))
    }

    /// About how many bytes they take outside the entry.
    pub fn weight(&self) -> usize {
        let Form::Many(many) = &self.0 else { return 0 };
        let late = many.subjects.len() - many.early_tags;
        size_of::<Many>() + many.early_tags * size_of::<Fingerprint>() + late * LATE_BYTES + many.shared_weight
    }

    fn changes_to_unlisted(&self, since: Sequence) -> Changes {
        match self.late() {
            Some(late) => late.shared.as_ref().map_or(Changes::NONE, |set| set.changes(self.log(), since)),
            None => Changes::unknown(since),
        }
    }

    fn listed(&self) -> &[Fingerprint] {
        match &self.0 {
            Form::Few(_, tag) => tag.as_slice(),
            Form::Many(many) => &many.subjects,
        }
    }

    fn early_tags(&self) -> &[Fingerprint] {
        match &self.0 {
            Form::Few(_, tag) => tag.as_slice(),
            Form::Many(many) => &many.subjects[..many.early_tags],
        }
    }
}
