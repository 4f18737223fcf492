//! The catalogs of the databases that this pod follows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::{Mutex, RwLock};

use super::catalog::Catalog;
use super::lag::FeedId;
use super::watched::Watched;
use crate::remote::{Effect, Notice};

#[derive(Default)]
pub(crate) struct Catalogs {
    by_feed: Mutex<BTreeMap<FeedId, Catalog>>,
    watched: RwLock<Option<Arc<Watched>>>,
    /// Spares a pod that follows nothing the lock.
    has_any: AtomicBool,
    has_had_tags_without_any: AtomicBool,
}

impl Catalogs {
    pub fn watched(&self) -> Option<Arc<Watched>> {
        if self.has_any.load(SeqCst) { self.watched.read().clone() } else { None }
    }

    /// Returns what the pod must then invalidate in its own memory.
    pub fn replace(&self, feed: FeedId, catalog: Catalog) -> Vec<Notice> {
        let mut by_feed = self.by_feed.lock();
        by_feed.insert(feed, catalog);
        let earlier = self.watched();
        let watched = Arc::new(Watched::new(by_feed.values(), earlier.as_deref()));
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
