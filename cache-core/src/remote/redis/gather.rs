//! Gathers the tags that are invalidated while an earlier invalidation is on its way, and sends them as one notice.
//!
//! Redis pays for each message to each pod, so in a large fleet the number of messages is what limits the rate.

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::invalidate::remove_tags;
use super::router::Router;
use crate::key::Digest;
use crate::remote::Outage;

type Reply = oneshot::Sender<Result<(), Outage>>;

#[derive(Default)]
pub(super) struct Gatherer {
    waiting: Mutex<Vec<(Digest, Reply)>>,
    /// Held by the caller that sends, for all who were waiting when it began.
    sending: tokio::sync::Mutex<()>,
}

impl Gatherer {
    pub async fn remove_tag(&self, router: &Router, tag: Digest) -> Result<(), Outage> {
        let (reply, mut result) = oneshot::channel();
        self.waiting.lock().push((tag, reply));
        let result = tokio::select! {
            biased;
            result = &mut result => result,
            turn = self.sending.lock() => {
                self.send_waiting(router).await;
                drop(turn);
                result.await
            }
        };
        // The caller that was sending has been dropped. This one's invalidation is then owed, like any that fails.
        result.unwrap_or_else(|_| Err(Outage::runtime_ended()))
    }

    async fn send_waiting(&self, router: &Router) {
        let waiting = std::mem::take(&mut *self.waiting.lock());
        let (tags, replies): (Vec<_>, Vec<_>) = waiting.into_iter().unzip();
        for (reply, result) in replies.into_iter().zip(remove_tags(router, &tags).await) {
            _ = reply.send(result);
        }
    }
}
