//! The catalogs of the databases that this pod follows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::catalog::Catalog;
use super::lag::FeedId;
use super::watched::{Sources, Watched};
use crate::key::Facet;
use crate::remote::{Effect, Notice};

#[derive(Default)]
pub(crate) struct Catalogs {
    known: Mutex<Known>,
    watched: RwLock<Option<Arc<Watched>>>,
    /// Spares a pod that follows nothing the lock.
    has_any: AtomicBool,
    has_had_tags_without_any: AtomicBool,
}

#[derive(Default)]
struct Known {
    by_feed: BTreeMap<FeedId, Catalog>,
    sources: Sources,
}

impl Catalogs {
    pub fn watched(&self) -> Option<Arc<Watched>> {
        if self.has_any.load(SeqCst) { self.watched.read().clone() } else { None }
    }

    /// Returns what the pod must then invalidate in its own memory.
    pub fn replace(&self, feed: FeedId, catalog: Catalog) -> Vec<Notice> {
        let mut known = self.known.lock();
        known.by_feed.insert(feed, catalog);
        self.publish(&known)
    }

    /// For a feed that is no longer followed. It may be that of the only source, whose entries have no mark of it.
    pub fn remove(&self, feed: FeedId) -> Vec<Notice> {
        let mut known = self.known.lock();
        known.by_feed.remove(&feed);
        if known.sources != Sources::Several {
            known.sources = Sources::None;
        }
        self.publish(&known)
    }

    /// Notes that loads may read this database in this role. Returns the same as [`replace`](Self::replace).
    pub fn meet(&self, source: Facet) -> Vec<Notice> {
        if self.watched().is_some_and(|watched| watched.sources == watched.sources.and(source)) {
            return Vec::new();
        }
        let mut known = self.known.lock();
        known.sources = known.sources.and(source);
        self.publish(&known)
    }

    /// A key need not have a source while the pod has met no other.
    pub fn is_only_source(&self, facet: &Facet) -> bool {
        self.watched().is_some_and(|watched| watched.sources == Sources::One(*facet))
    }

    fn publish(&self, known: &Known) -> Vec<Notice> {
        let earlier = self.watched();
        let watched = Arc::new(Watched::new(known.by_feed.values(), known.sources, earlier.as_deref()));
        *self.watched.write() = Some(Arc::clone(&watched));
        self.has_any.store(true, SeqCst);
        match earlier.filter(|earlier| earlier.epoch == watched.epoch) {
            Some(earlier) => {
                watched.withdrawn_since(&earlier).into_iter().map(|tag| Notice::Tag(tag, Effect::Remove)).collect()
            }
            None => vec![Notice::Namespace(Effect::Remove)],
        }
    }

    /// Call it when an entry gets a tag and there is no catalog. Says whether that is the first time.
    pub fn note_tag_without_any(&self) -> bool {
        !self.has_had_tags_without_any.load(SeqCst) && !self.has_had_tags_without_any.swap(true, SeqCst)
    }

    /// Whether a broad tag reaches every entry of this pod that it is meant for.
    pub fn has_broad_tags(&self) -> bool {
        self.has_any.load(SeqCst) || !self.has_had_tags_without_any.load(SeqCst)
    }
}
