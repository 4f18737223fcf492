//! The one pod of a fleet that reads a feed and invalidates for all.
//!
//! The lease only saves work. Two relays at once do no harm, since an invalidation can be repeated, and
//! a cursor moves only from the position that its relay has read.

use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::HashMap;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep, timeout_at};

use super::source::{Feed, ask, oldest};
use crate::engine::Engine;
use crate::error::Error;
use crate::key::{Digest, Token};
use crate::observe::Throttle;
use crate::remote::{Cursor, KeyId, Lease, Notice, Remote};
use crate::runtime::Tasks;
use crate::time::{Millis, duration};

pub(super) const POLL_INTERVAL: Duration = Duration::from_millis(25);

/// A relay that dies or stalls is replaced after this long.
const LEASE: Millis = 1_500;

/// Other pods ask for the lease at least this often, to notice one that was given up.
const LONGEST_STANDBY: Millis = 500;

/// After a failure, so that a pod which can do better gets the lease.
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(600);

/// While nothing changes, the cursors move this often. That keeps them ahead of the log's trimming.
const IDLE_ADVANCE: Duration = Duration::from_secs(10);

/// Bounds how long the driver is busy with one step.
const NOTICES_AT_ONCE: usize = 4_096;

pub(super) struct Relay<F: Feed> {
    engine: Weak<Engine>,
    remote: Arc<dyn Remote>,
    tasks: Tasks,
    feed: Arc<F>,
    id: Digest,
    wake: Arc<Notify>,
    /// How far the log has been sent over each connection. It stands in for a cursor that has gone while
    /// its connection stayed up: one that was evicted, or whose slot has moved.
    sent: HashMap<Token, F::Position>,
    advanced_at: Instant,
}

impl<F: Feed> Relay<F> {
    pub fn new(engine: &Arc<Engine>, remote: &Arc<dyn Remote>, feed: Arc<F>, id: Digest) -> Self {
        Self {
            engine: Arc::downgrade(engine),
            remote: Arc::clone(remote),
            tasks: engine.tasks.clone(),
            feed,
            id,
            wake: Arc::default(),
            sent: HashMap::default(),
            advanced_at: Instant::now(),
        }
    }

    /// Makes the next round begin at once, if this pod is the relay.
    pub fn waker(&self) -> Arc<Notify> {
        Arc::clone(&self.wake)
    }

    pub async fn run(mut self) {
        let warnings = Throttle::default();
        loop {
            let lease = self.take_lease().await;
            tracing::debug!("this pod relays the followed database's changes");
            let result = self.relay_while_held(&lease).await;
            drop(lease);
            if let Err(reason) = result {
                if warnings.is_due() {
                    tracing::warn!(reason = &*reason, "this pod stops relaying the followed database's changes");
                }
                sleep(PAUSE_AFTER_FAILURE).await;
            }
        }
    }

    async fn take_lease(&self) -> Lease {
        let key = KeyId { name: "feed".into(), digest: self.id };
        loop {
            self.remote.ready().await;
            let pause = match Lease::lock(&self.remote, &self.tasks, &key, LEASE, 0).await {
                Ok(Ok(lease)) => return lease,
                Ok(Err(remaining)) => LONGEST_STANDBY.min(remaining + 1),
                Err(_) => LONGEST_STANDBY / 4,
            };
            sleep(duration(pause)).await;
        }
    }

    async fn relay_while_held(&mut self, lease: &Lease) -> Result<(), Arc<str>> {
        while lease.handle().is_held() {
            let next_round = Instant::now() + POLL_INTERVAL;
            self.round().await?;
            _ = timeout_at(next_round, self.wake.notified()).await;
        }
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Arc<str>> {
        // They are read each time, since a shard may have gone back to an earlier one.
        let cursors = self.remote.cursors(&self.id).await.map_err(|outage| outage.reason)?;
        let position_of = |cursor: &Cursor| cursor.parse().or_else(|| self.sent.get(&cursor.connection).cloned());
        let since = oldest(&*self.feed, &Vec::from_iter(cursors.iter().map(position_of)));

        let mut changes = ask(self.feed.changes(since.as_ref())).await?;
        let notices = changes.take_notices();
        let are_alike = cursors.iter().all(|cursor| cursor.parse() == since);
        if notices.is_empty() && are_alike && self.advanced_at.elapsed() < IDLE_ADVANCE {
            return Ok(());
        }
        send(&self.engine, notices).await.map_err(|error| error.to_string())?;

        self.sent = cursors.iter().map(|cursor| (cursor.connection, changes.position.clone())).collect();
        let position = changes.position.to_string();
        self.remote.advance_cursors(&self.id, &cursors, &position).await.map_err(|outage| outage.reason)?;
        self.advanced_at = Instant::now();
        Ok(())
    }
}

/// Invalidates in this pod and in the store. A failure does not keep the rest from being tried.
pub(super) async fn send(engine: &Weak<Engine>, notices: Vec<Notice>) -> Result<(), Error> {
    let mut result = Ok(());
    for notices in notices.chunks(NOTICES_AT_ONCE) {
        let engine = engine.upgrade().ok_or_else(|| Error::unavailable("the cache was dropped"))?;
        result = result.and(engine.invalidate_all(notices.to_vec()).await);
    }
    result
}
