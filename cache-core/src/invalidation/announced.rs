//! Other pods' invalidations that have been announced, and may not have reached the store yet.
//!
//! Until one has ended, a read from the store can still bring the old value.

use foldhash::HashMap;
use tokio::sync::Notify;

use super::outbox::Unanswered;
use crate::key::Token;
use crate::runtime::Mutex;

#[derive(Default)]
pub(crate) struct Announced {
    by_id: Mutex<HashMap<Token, Vec<Unanswered>>>,
    one_ended: Notify,
}

impl Announced {
    pub fn add(&self, id: Token, invalidations: Vec<Unanswered>) {
        self.by_id.lock().insert(id, invalidations);
    }

    /// Calls `apply` for each of its invalidations, before they cease to count as announced.
    pub fn end(&self, id: Token, apply: impl Fn(&Unanswered)) {
        let mut by_id = self.by_id.lock();
        for invalidation in by_id.remove(&id).iter().flatten() {
            apply(invalidation);
        }
        drop(by_id);
        self.one_ended.notify_waiters();
    }

    /// Waits until those that have been announced so far have ended.
    pub async fn wait(&self) {
        let mut awaited = Vec::from_iter(self.by_id.lock().keys().copied());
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
