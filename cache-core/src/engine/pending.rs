//! Invalidations that Redis has not confirmed. What they cover is not read from it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::digest::{Digest, Token};
use crate::l2::Place;
use crate::notice::{Effect, Notice};
use crate::tasks::Singleton;

/// Past this many, one invalidation of the namespace stands for them all.
const MAX_PENDING: usize = 10_000;

#[derive(Default)]
pub(super) struct Pending {
    /// The token tells a repeat from the attempt that is being sent.
    notices: Mutex<BTreeMap<Notice, Token>>,
    /// Spares the lock in the usual case. Written under it.
    has_any: AtomicBool,
    /// Held while one is sent, so that many callers do not all send it.
    pub sending: tokio::sync::Mutex<()>,
    pub added: Arc<Notify>,
    pub retrier: Singleton,
}

impl Pending {
    pub fn add(&self, notice: Notice) {
        let mut notices = self.notices.lock();
        if notices.len() >= MAX_PENDING || notices.contains_key(&Notice::Namespace) {
            notices.clear();
            notices.insert(Notice::Namespace, Token::new());
        } else {
            notices.insert(notice, Token::new());
        }
        self.has_any.store(true, SeqCst);
        self.added.notify_one();
    }

    pub fn attempt(&self, notice: &Notice) -> Option<Token> {
        self.notices.lock().get(notice).copied()
    }

    pub fn confirm(&self, notice: &Notice, attempt: Token) {
        let mut notices = self.notices.lock();
        if notices.get(notice) == Some(&attempt) {
            notices.remove(notice);
        }
        self.has_any.store(!notices.is_empty(), SeqCst);
    }

    pub fn all(&self) -> Vec<Notice> {
        self.notices.lock().keys().cloned().collect()
    }

    pub fn first_covering(&self, place: &Place, tags: &[Digest]) -> Option<Notice> {
        if !self.has_any.load(SeqCst) {
            return None;
        }
        let with =
            |effect| tags.iter().map(move |tag| Notice::Tag(*tag, effect)).chain([Notice::Key(place.clone(), effect)]);
        let whole = [Notice::Namespace, Notice::Name(Arc::clone(&place.name))];
        let notices = self.notices.lock();
        whole
            .into_iter()
            .chain(with(Effect::Remove))
            .chain(with(Effect::MarkStale))
            .find(|notice| notices.contains_key(notice))
    }
}
