//! Invalidation, from the pod that asks for it.

use std::sync::Arc;
use std::time::Duration;

use super::Engine;
use super::flight::Flight;
use crate::Error;
use crate::digest::Digest;
use crate::l2::{L2, Outage, Place};
use crate::notice::{Effect, Notice};
use crate::telemetry;

const RETRY_INTERVAL: Duration = Duration::from_millis(100);

/// An invalidation on its way to Redis. However it ends, the pod is fenced again, since a read
/// may have fetched the old value meanwhile. Unless it is confirmed, it is retried.
pub(super) struct Underway<'a> {
    engine: &'a Arc<Engine>,
    notice: &'a Notice,
    spared: Option<&'a Arc<Flight>>,
    is_confirmed: bool,
}

impl Underway<'_> {
    pub fn confirm(mut self) {
        self.is_confirmed = true;
    }
}

impl Drop for Underway<'_> {
    fn drop(&mut self) {
        if !self.is_confirmed {
            self.engine.retry(self.notice.clone());
        }
        self.engine.fence(self.notice, self.spared);
    }
}

impl Engine {
    pub async fn invalidate(self: &Arc<Self>, notice: Notice) -> Result<(), Error> {
        telemetry::count_invalidation(&notice);
        self.invalidate_sparing(&notice, None).await
    }

    pub(super) async fn invalidate_sparing(
        self: &Arc<Self>,
        notice: &Notice,
        spared: Option<&Arc<Flight>>,
    ) -> Result<(), Error> {
        let Some(l2) = &self.l2 else {
            self.fence(notice, spared);
            return Ok(());
        };
        let underway = self.begin_invalidation(notice, spared);
        l2.ready().await;
        l2.invalidate(notice).await?;
        underway.confirm();
        Ok(())
    }

    pub(super) fn begin_invalidation<'a>(
        self: &'a Arc<Self>,
        notice: &'a Notice,
        spared: Option<&'a Arc<Flight>>,
    ) -> Underway<'a> {
        self.fence(notice, spared);
        Underway { engine: self, notice, spared, is_confirmed: false }
    }

    /// Takes effect in this pod now, and in Redis from a task.
    pub(super) fn invalidate_soon(self: &Arc<Self>, notice: Notice) {
        telemetry::count_invalidation(&notice);
        self.retry(notice.clone());
        self.fence(&notice, None);
    }

    /// Applies an invalidation to this pod's entries and flights.
    pub(super) fn fence(&self, notice: &Notice, spared: Option<&Arc<Flight>>) {
        match notice {
            Notice::Key(place, effect) => self.fence_key(&place.digest, *effect, spared),
            Notice::Tag(tag, effect) => self.fences.raise_tag(tag, *effect),
            Notice::Name(name) => {
                self.names.get(name).iter().for_each(|name| self.fences.raise(&name.fence, Effect::Remove))
            }
            Notice::Namespace => {
                self.names.all().iter().for_each(|name| self.fences.raise(&name.fence, Effect::Remove))
            }
        }
    }

    fn retry(self: &Arc<Self>, notice: Notice) {
        let Some(l2) = &self.l2 else { return };
        self.pending.add(notice);
        self.pending.retrier.ensure(&self.tasks, || {
            let (engine, l2, added) = (Arc::downgrade(self), Arc::clone(l2), Arc::clone(&self.pending.added));
            async move {
                while let Some(engine) = engine.upgrade() {
                    l2.ready().await;
                    let is_done = l2.is_reachable() && engine.send_all_pending(&*l2).await;
                    drop(engine);
                    if is_done { added.notified().await } else { tokio::time::sleep(RETRY_INTERVAL).await }
                }
            }
        });
    }

    /// Goes on after a failure, since only one shard may be down.
    pub(super) async fn send_all_pending(&self, l2: &dyn L2) -> bool {
        let mut is_done = true;
        for notice in self.pending.all() {
            is_done &= self.send_pending(l2, &notice).await.is_ok();
            tokio::task::consume_budget().await;
        }
        is_done
    }

    /// Must succeed before a key is read from Redis.
    pub(super) async fn send_pending_for(&self, l2: &dyn L2, place: &Place, tags: &[Digest]) -> Result<(), Outage> {
        while let Some(notice) = self.pending.first_covering(place, tags) {
            self.send_pending(l2, &notice).await?;
        }
        Ok(())
    }

    async fn send_pending(&self, l2: &dyn L2, notice: &Notice) -> Result<(), Outage> {
        let _sending = self.pending.sending.lock().await;
        if let Some(attempt) = self.pending.attempt(notice) {
            l2.invalidate(notice).await?;
            self.pending.confirm(notice, attempt);
        }
        Ok(())
    }
}
