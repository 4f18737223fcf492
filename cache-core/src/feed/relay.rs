//! The one pod of a fleet that reads a feed and invalidates for all.
//!
//! The lease only saves work. Two relays at once do no harm, since an invalidation can be repeated, and
//! a cursor moves only from the position that its relay has read.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use foldhash::HashMap;
use tokio::time::{Instant, sleep, timeout_at};

use super::backlog::Backlog;
use super::followed::Followed;
use super::source::{Feed, ask, oldest};
use crate::key::Token;
use crate::observe::Throttle;
use crate::remote::{Cursor, KeyId, Lease, Remote};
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

pub(super) struct Relay<F: Feed> {
    followed: Arc<Followed<F>>,
    remote: Arc<dyn Remote>,
    tasks: Tasks,
    /// How far the log has been sent over each connection. It stands in for a cursor that has gone while
    /// its connection stayed up: one that was evicted, or whose slot has moved.
    sent: HashMap<Token, F::Position>,
    advanced_at: Instant,
    backlog: Backlog<F::Position>,
    /// The position at which the backlog begins, and the connections over which its notices have gone.
    backlog_start: (Option<F::Position>, Vec<Token>),
}

impl<F: Feed> Relay<F> {
    pub fn new(followed: Arc<Followed<F>>, remote: Arc<dyn Remote>, tasks: Tasks) -> Self {
        Self {
            followed,
            remote,
            tasks,
            sent: HashMap::default(),
            advanced_at: Instant::now(),
            backlog: Backlog::new(),
            backlog_start: (None, Vec::new()),
        }
    }

    pub async fn run(mut self) {
        let warnings = Throttle::default();
        loop {
            let lease = self.take_lease().await;
            tracing::debug!("this pod relays the followed database's changes");
            self.followed.is_relay.store(true, Relaxed);
            let result = self.relay_while_held(&lease).await;
            self.followed.is_relay.store(false, Relaxed);
            self.backlog = Backlog::new();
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
        let key = KeyId { name: "feed".into(), digest: self.followed.id };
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
            if self.backlog.is_empty() {
                _ = timeout_at(next_round, self.followed.wake_relay.notified()).await;
            }
        }
        Ok(())
    }

    async fn round(&mut self) -> Result<(), Arc<str>> {
        let Followed { feed, id, sender, .. } = &*self.followed;
        // They are read each time, since a shard may have gone back to an earlier one.
        let cursors = self.remote.cursors(id).await.map_err(|outage| outage.reason)?;
        let position_of = |cursor: &Cursor| cursor.parse().or_else(|| self.sent.get(&cursor.connection).cloned());
        let since = oldest(feed, &Vec::from_iter(cursors.iter().map(position_of)));
        let are_alike = cursors.iter().all(|cursor| cursor.parse() == since);
        let start = (since, Vec::from_iter(cursors.iter().map(|cursor| cursor.connection)));
        if start != self.backlog_start {
            (self.backlog, self.backlog_start) = (Backlog::new(), start);
        }

        if !self.backlog.is_full() {
            let mut changes = ask(feed.changes(self.backlog.end().or(self.backlog_start.0.as_ref()))).await?;
            if changes.is_empty() && self.backlog.is_empty() && are_alike && self.advanced_at.elapsed() < IDLE_ADVANCE {
                return Ok(());
            }
            let notices = sender.prepare(&mut changes).await.map_err(|error| error.to_string())?;
            self.backlog.push(changes.position, notices);
        }
        sender.send(self.backlog.take_batch()).await.map_err(|error| error.to_string())?;

        let Some(position) = self.backlog.take_finished() else { return Ok(()) };
        self.sent = cursors.iter().map(|cursor| (cursor.connection, position.clone())).collect();
        self.remote.advance_cursors(id, &cursors, &position.to_string()).await.map_err(|outage| outage.reason)?;
        self.backlog_start.0 = Some(position);
        self.advanced_at = Instant::now();
        Ok(())
    }
}
