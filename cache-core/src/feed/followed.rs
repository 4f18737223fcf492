//! What the tasks that follow one feed have in common, and the one that looks for migrations.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::sleep;

use super::sender::Sender;
use super::source::{Feed, check_tables};
use crate::engine::Engine;
use crate::key::Digest;
use crate::observe::Throttle;

const UPKEEP_INTERVAL: Duration = Duration::from_secs(1);

pub(super) struct Followed<F> {
    pub feed: F,
    pub id: Digest,
    pub sender: Sender,
    /// Makes the relay's next round begin at once, if this pod is the relay.
    pub wake_relay: Notify,
    pub is_relay: AtomicBool,
    /// Whether the pod reads the log for itself, because it has no store or no relay that works.
    pub is_alone: AtomicBool,
}

impl<F: Feed> Followed<F> {
    pub fn new(engine: &Arc<Engine>, feed: F) -> Self {
        let id = Digest::of(&[b"feed", feed.id().as_bytes()]);
        Self {
            feed,
            id,
            sender: Sender::new(engine, &id),
            wake_relay: Notify::new(),
            is_relay: AtomicBool::new(false),
            is_alone: AtomicBool::new(engine.remote().is_none()),
        }
    }

    /// It runs beside the reading of the log, so that no invalidation waits for it.
    pub async fn keep_up(&self) {
        let warnings = Throttle::default();
        loop {
            sleep(UPKEEP_INTERVAL).await;
            let is_relay = self.is_relay.load(Relaxed);
            if is_relay {
                _ = self.sender.do_all_pods_know_templates().await;
            }
            if (is_relay || self.is_alone.load(Relaxed))
                && let Err(reason) = check_tables(&self.feed).await
                && warnings.is_due()
            {
                tracing::warn!(reason = &*reason, "the followed database's tables were not checked for migrations");
            }
        }
    }
}
