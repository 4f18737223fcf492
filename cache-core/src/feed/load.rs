//! What a database's driver tells the load that it runs in.

use std::fmt;
use std::sync::{Arc, Weak};

use super::follower::Follower;
use crate::engine::{LoadScope, UNKNOWN_READS, current_load, is_outside_load};
use crate::invalidation::{MAX_TAGS, Tag, digest_of};
use crate::key::Facet;

/// A running load, for a driver that works out what each query reads.
#[derive(Clone)]
pub struct Load(Arc<LoadScope>);

/// A [`Load`] that is not kept alive.
#[derive(Clone, Default)]
pub struct WeakLoad(Weak<LoadScope>);

impl Load {
    /// The load that is running here.
    #[inline]
    pub fn current() -> Option<Self> {
        if is_outside_load() { None } else { current_load().map(Self) }
    }

    /// For keeping it beyond the present call.
    pub fn downgrade(&self) -> WeakLoad {
        WeakLoad(Arc::downgrade(&self.0))
    }

    /// Whether the follower's invalidations reach this load's cache.
    pub fn is_reached_by(&self, follower: &Follower) -> bool {
        follower.engine.upgrade().is_some_and(|engine| engine.id == self.0.engine)
    }

    /// Gives the entry tags that are the feed's own. No template applies to them.
    pub fn depends_on(&self, tags: impl IntoIterator<Item: Tag>) {
        if let Some(load) = self.0.nearest_cached() {
            let tags = Vec::from_iter(tags.into_iter().map(|tag| digest_of(&tag)));
            load.change_inputs(|inputs| inputs.add_tags(&tags));
        }
    }

    /// How many more tags the entry can take, and so can each that inherits from it.
    pub fn room_for_tags(&self) -> usize {
        MAX_TAGS.saturating_sub(self.0.most_tags())
    }

    /// Requires these in the key of this load, and of every load around it.
    pub fn uses(&self, facets: &[Facet]) {
        self.0.change_all_inputs(|inputs| inputs.add_facets(facets));
    }

    /// Keeps the load from being stored, with one warning. Neither text may hold users' data.
    pub fn refuse(&self, statement: &str, cause: &str) {
        if let Some(load) = self.0.nearest_cached()
            && let Some(request) = load.request()
        {
            load.change_inputs(|inputs| inputs.give_up(UNKNOWN_READS));
            request.name().advise(&format!("not stored: {cause}. The statement: {statement}"));
            self.count(statement, false, cause);
        }
    }

    /// Keeps the result from the store and from other callers, and so that of every load around this one.
    pub fn keep_private(&self) {
        self.0.change_all_inputs(|inputs| inputs.keep_private());
    }

    /// Lists a statement among those that depend on a whole table.
    pub fn note_whole_table(&self, statement: &str, cause: &str) {
        self.count(statement, true, cause);
    }

    fn count(&self, statement: &str, is_stored: bool, cause: &str) {
        if let Some(load) = self.0.nearest_cached()
            && let Some(request) = load.request()
        {
            request.engine.totals.statements.count(statement, is_stored, cause, |place| load.note_statement(place));
        }
    }
}

impl WeakLoad {
    /// `None` once the load has ended.
    #[inline]
    pub fn upgrade(&self) -> Option<Load> {
        self.0.upgrade().map(Load)
    }

    /// Whether it is this load.
    pub fn is(&self, load: &Load) -> bool {
        self.0.as_ptr() == Arc::as_ptr(&load.0)
    }
}

impl fmt::Debug for Load {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Load").finish_non_exhaustive()
    }
}

impl fmt::Debug for WeakLoad {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("WeakLoad").finish_non_exhaustive()
    }
}
