//! Other pods' invalidations that have been announced, and may not have reached the store yet.
//!
//! Until one has ended, a read from the store can still bring the old value.

use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::timeout;

use super::outbox::Unanswered;
use crate::key::Token;
use crate::runtime::Mutex;

/// Most end within two round trips. After this long, asking the store is quicker than waiting.
const PATIENCE: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(crate) struct Announced {
    by_id: Mutex<HashMap<Token, Vec<Unanswered>>>,
    one_ended: Notify,
}

impl Announced {
    pub fn add(&self, id: Token, invalidations: Vec<Unanswered>) {
        self.by_id.lock().insert(id, invalidations);
    }

    /// Calls `apply` for each of its invalidations, before they cease to count as announced. Returns false
    /// if the id is not known.
    pub fn end(&self, id: Token, apply: impl Fn(&Unanswered)) -> bool {
        let mut by_id = self.by_id.lock();
        let Some(invalidations) = by_id.remove(&id) else { return false };
        for invalidation in invalidations {
            apply(&invalidation);
        }
        drop(by_id);
        self.one_ended.notify_waiters();
        true
    }

    /// Waits a moment for those that have been announced so far, and says whether they have ended.
    pub async fn have_ended_soon(&self) -> bool {
        let awaited = Vec::from_iter(self.by_id.lock().keys().copied());
        awaited.is_empty() || timeout(PATIENCE, self.wait_for(awaited)).await.is_ok()
    }

    async fn wait_for(&self, mut awaited: Vec<Token>) {
        loop {
            let one_ended = self.one_ended.notified();
            awaited.retain(|id| self.by_id.lock().contains_key(id));
            if awaited.is_empty() {
                return;
            }
            one_ended.await;
        }
    }
}
