//! Each pod's check that it has applied all of a feed, which is what its lag counts from.
//!
//! Usually the pod only waits for the relay. For a caller of `catch_up` it does the relay's next round itself. Whatever
//! keeps the relay or the store from working, it reads the log itself.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tokio::time::{Instant, sleep, timeout};

use super::followed::Followed;
use super::relay::POLL_INTERVAL;
use super::sender::NOTICES_AT_ONCE;
use super::source::{Feed, ask, check_tables, oldest};
use crate::engine::Engine;
use crate::invalidation::{Checks, FeedId, Passed};
use crate::key::Token;
use crate::observe::Throttle;
use crate::remote::{Outage, Remote};
use crate::time::{Millis, Tick, duration};

const CHECK_INTERVAL: Millis = 1_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// All the pods of a fleet lose their relay together, so each then reads the log less often than the relay did.
const INTERVAL_WITHOUT_RELAY: Duration = Duration::from_millis(250);

/// While it waits for the relay, a pod reads the cursors this often at first.
const FIRST_CURSOR_PAUSE: Duration = Duration::from_millis(4);

/// Longer than it takes another pod to replace a relay that died.
const RELAY_PATIENCE: Duration = Duration::from_secs(3);

/// Why the pod has not got the latest changes from the relay.
enum Unrelayed<P> {
    NoStore,
    /// The store's cursor stays here.
    Stuck(Option<P>),
    NoLog(Arc<str>),
}

pub(super) struct Monitor<F: Feed> {
    followed: Arc<Followed<F>>,
    remote: Option<Arc<dyn Remote>>,
    pub lag_id: FeedId,
    interval: Duration,
    checks: Arc<Checks>,
    /// This pod has applied everything up to here.
    applied: Option<F::Position>,
    /// The connections over which the store has been given all that too.
    session: Option<Token>,
    /// While the pod is alone: where the log ended at its last look. A cursor that gets there shows that a relay works.
    awaited: Option<F::Position>,
    problem: Option<Arc<str>>,
    warnings: Throttle,
}

impl<F: Feed> Monitor<F> {
    pub fn new(engine: &Engine, followed: Arc<Followed<F>>, max_lag: Option<Millis>, checks: Arc<Checks>) -> Self {
        let remote = engine.remote().cloned();
        let interval = match remote {
            Some(_) => duration(max_lag.map_or(CHECK_INTERVAL, |limit| CHECK_INTERVAL.min(limit / 4))),
            None => POLL_INTERVAL,
        };
        Self {
            followed,
            remote,
            lag_id: engine.trust.add_feed(max_lag, Arc::clone(&checks)),
            interval,
            checks,
            applied: None,
            session: None,
            awaited: None,
            problem: None,
            warnings: Throttle::default(),
        }
    }

    pub async fn run(mut self) {
        loop {
            let number = self.checks.begin();
            let result = self.check().await;
            self.report_problem();
            match result {
                Ok(is_in_store) => {
                    if self.checks.note_passed(Passed { number, is_in_store }) {
                        tracing::info!("the cache has caught up with the followed database");
                    }
                    let is_alone = self.followed.is_alone.load(Relaxed);
                    let interval = if is_alone { self.interval.min(INTERVAL_WITHOUT_RELAY) } else { self.interval };
                    _ = timeout(interval, self.checks.hurried()).await;
                }
                Err(reason) => {
                    if self.warnings.is_due() {
                        tracing::warn!(reason = &*reason, "the cache is falling behind the followed database");
                    }
                    self.checks.note_failed(reason);
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns once this pod has applied all that was committed before the call. Says whether the store has it too.
    async fn check(&mut self) -> Result<bool, Arc<str>> {
        let began = Tick::now();
        if self.checks.is_awaited() {
            check_tables(&self.followed.feed).await?;
        }
        let session = match self.remote.clone() {
            None => self.read_log(self.applied.clone()).await.map(|_| None)?,
            Some(remote) => self.check_with(&*remote).await?,
        };
        let catalog = ask(self.followed.feed.catalog()).await?;
        if let Some(engine) = self.followed.sender.engine.upgrade() {
            for notice in catalog.map(|catalog| engine.catalogs.replace(self.lag_id, catalog)).unwrap_or_default() {
                engine.invalidate_here(&notice);
            }
            engine.trust.note_applied(self.lag_id, began, session);
        }
        Ok(session.is_some())
    }

    /// Returns the connections over which the store is up to date too, if it is.
    async fn check_with(&mut self, remote: &dyn Remote) -> Result<Option<Token>, Arc<str>> {
        remote.ready().await;
        // Taken first, so that the cursors are from this connection or a later one.
        let session = remote.session();
        if self.checks.is_awaited() && self.relay_now(remote).await.is_some() {
            self.session = session;
            return Ok(session);
        }
        let relayed = self.wait_for_relay(remote).await;
        if !matches!(relayed, Err(Unrelayed::NoLog(_))) {
            self.set_alone(relayed.is_err());
        }
        let is_store_current = match relayed {
            Ok(()) => true,
            Err(Unrelayed::NoLog(reason)) => return Err(reason),
            Err(Unrelayed::NoStore) => self.read_log_without_store().await.map(|()| false)?,
            Err(Unrelayed::Stuck(cursor)) => {
                let since = match self.applied.clone() {
                    applied if session.is_some() && session == self.session => applied,
                    None => cursor,
                    applied => oldest(&self.followed.feed, &[applied, cursor]),
                };
                self.read_log(since).await? && remote.catch_up().await
            }
        };
        self.session = session.filter(|_| is_store_current);
        Ok(self.session)
    }

    fn set_alone(&self, is_alone: bool) {
        if self.followed.is_alone.swap(is_alone, Relaxed) != is_alone {
            tracing::info!(is_alone, "whether this pod reads the followed database's log for itself has changed");
        }
    }

    async fn read_log_without_store(&mut self) -> Result<(), Arc<str>> {
        if self.applied.is_some() {
            return self.read_log(self.applied.clone()).await.map(drop);
        }
        // Only this pod's memory is in doubt. The store's cursor says what the store lacks, once it is back.
        self.applied = Some(ask(self.followed.feed.latest(None)).await?);
        self.followed.sender.invalidate_memory();
        Ok(())
    }

    /// Applies the log without the relay, and says whether the store has confirmed all of it. What the store does not
    /// confirm is owed to it, so this pod reads none of it from there later.
    async fn read_log(&mut self, since: Option<F::Position>) -> Result<bool, Arc<str>> {
        let Followed { feed, sender, .. } = &*self.followed;
        let mut changes = ask(feed.changes(since.as_ref())).await?;
        let sent = async { sender.send(sender.prepare(&mut changes).await?).await }.await;
        self.applied = Some(changes.position);
        Ok(sent.is_ok())
    }

    /// Sends what the store lacks, without waiting for the relay's next poll. `None` if that fails, or is so much that only
    /// one pod should do it.
    async fn relay_now(&mut self, remote: &dyn Remote) -> Option<()> {
        let Followed { feed, id, sender, .. } = &*self.followed;
        let cursors = remote.cursors(id).await.ok()?;
        let since = oldest(feed, &Vec::from_iter(cursors.iter().map(|cursor| cursor.parse())))?;
        let mut changes = ask(feed.changes(Some(&since))).await.ok().filter(|it| it.is_small(NOTICES_AT_ONCE))?;
        let send = async {
            if !changes.is_empty() {
                sender.send(changes.take_notices()).await.ok()?;
                remote.advance_cursors(id, &cursors, &changes.position.to_string()).await.ok()?;
            }
            Some(())
        };
        // What came before the cursors has been published, and may still be on its way here.
        let (sent, has_heard) = tokio::join!(send, remote.catch_up());
        sent.filter(|()| has_heard)?;
        sender.look_for_record().await;
        self.applied = Some(changes.position);
        Some(())
    }

    async fn wait_for_relay(&mut self, remote: &dyn Remote) -> Result<(), Unrelayed<F::Position>> {
        let followed = Arc::clone(&self.followed);
        let Followed { feed, sender, wake_relay, .. } = &*followed;
        let mut may_relay = !self.checks.is_awaited();
        let reaches = |cursor: &Option<_>, end: &_| cursor.as_ref().is_some_and(|cursor| feed.covers(cursor, end));
        let mut pause = FIRST_CURSOR_PAUSE;
        let mut cursor = self.read_cursor(remote).await.map_err(|_| Unrelayed::NoStore)?;
        let end = ask(feed.latest(cursor.as_ref())).await.map_err(Unrelayed::NoLog)?;
        let is_still_stuck = self.awaited.as_ref().is_some_and(|awaited| !reaches(&cursor, awaited));
        let give_up_at = Instant::now() + if is_still_stuck { Duration::ZERO } else { RELAY_PATIENCE };
        while !reaches(&cursor, &end) {
            if Instant::now() >= give_up_at {
                self.awaited = Some(end);
                return Err(Unrelayed::Stuck(cursor));
            }
            // A caller has come meanwhile, and waits for the end of this check.
            if self.checks.is_awaited() && std::mem::take(&mut may_relay) && self.relay_now(remote).await.is_some() {
                return Ok(());
            }
            wake_relay.notify_one();
            sleep(pause).await;
            pause = (pause + FIRST_CURSOR_PAUSE).min(POLL_INTERVAL);

            let earlier =
                std::mem::replace(&mut cursor, self.read_cursor(remote).await.map_err(|_| Unrelayed::NoStore)?);
            // The relay leaves its cursor alone while nothing changes, so it may stop short of `end` with nothing left to read.
            if let Some(moved) = cursor.as_ref().filter(|moved| cursor != earlier && !feed.covers(moved, &end))
                && ask(feed.latest(Some(moved))).await.map_err(Unrelayed::NoLog)? == *moved
            {
                break;
            }
        }
        // The relay moves its cursor after it has published, so the notices are on their way.
        if !remote.catch_up().await {
            return Err(Unrelayed::NoStore);
        }
        sender.look_for_record().await;
        (self.applied, self.awaited) = (cursor, None);
        Ok(())
    }

    async fn read_cursor(&self, remote: &dyn Remote) -> Result<Option<F::Position>, Outage> {
        let cursors = remote.cursors(&self.followed.id).await?;
        Ok(oldest(&self.followed.feed, &Vec::from_iter(cursors.iter().map(|cursor| cursor.parse()))))
    }

    fn report_problem(&mut self) {
        let problem = self.followed.feed.problem().map(Arc::from);
        if problem == self.problem {
            return;
        }
        match &problem {
            Some(problem) => {
                tracing::error!(problem = &**problem, "the followed database does not log its writes properly")
            }
            None => tracing::info!("the followed database logs its writes properly again"),
        }
        self.problem.clone_from(&problem);
        if let Some(engine) = self.followed.sender.engine.upgrade() {
            engine.trust.lag().note_problem(self.lag_id, problem);
        }
    }
}
