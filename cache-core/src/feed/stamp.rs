//! Lets an integration keep something of its own for as long as an entry would last.

use std::fmt;
use std::sync::Weak;

use crate::engine::{Engine, namespace_subject};
use crate::invalidation::{Tag, digest_of};
use crate::key::Fingerprint;
use crate::local::{Sequence, VerifiedAt};

/// A moment in a pod's invalidations, from [`Follower::stamp`](super::Follower::stamp).
///
/// If a load relies on what a stamp guards, give the load the stamp's tags. An invalidation then either comes before
/// [`holds`](Self::holds) and shows there, or comes after it and reaches the load.
pub struct Stamp {
    engine: Weak<Engine>,
    /// `None` once the stamp has been found not to hold.
    checked: Option<(Sequence, VerifiedAt)>,
    subjects: Vec<Fingerprint>,
}

impl Stamp {
    pub(super) fn new(engine: Weak<Engine>) -> Self {
        let checked = engine.upgrade().map(|engine| (engine.log.last(), engine.trust.verified_now()));
        Self { engine, checked, subjects: vec![namespace_subject()] }
    }

    /// Adds tags. An invalidation of one counts even if it came before this call.
    #[must_use]
    pub fn with(mut self, tags: impl IntoIterator<Item: Tag>) -> Self {
        self.subjects.extend(tags.into_iter().map(|tag| digest_of(&tag).fingerprint()));
        self
    }

    /// Whether the pod has had no invalidation of the tags or the namespace since the stamp was taken, and has missed none.
    pub fn holds(&mut self) -> bool {
        self.checked = self.checked.zip(self.engine.upgrade()).and_then(|((since, verified), engine)| {
            // Moving on keeps the stamp within the log's reach.
            let last = engine.log.last();
            let is_unchanged = engine.log.changes(self.subjects.iter().copied(), since).is_none();
            (is_unchanged && !engine.trust.has_gap_since(verified)).then_some((last, verified))
        });
        self.checked.is_some()
    }
}

impl fmt::Debug for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stamp").finish_non_exhaustive()
    }
}
