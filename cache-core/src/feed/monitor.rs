//! Each pod's check that it has applied all of a feed, which is what its lag counts from.
//!
//! Usually the pod only waits for the relay. Whatever keeps the relay or the store from working, it reads the log itself.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed, Ordering::SeqCst};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::followed::Followed;
use super::relay::POLL_INTERVAL;
use super::source::{Feed, ask, check_tables, oldest};
use crate::engine::Engine;
use crate::invalidation::FeedId;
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

/// The checks so far, which are numbered in the order in which they began.
#[derive(Default)]
pub(super) struct Checks {
    last_begun: AtomicU64,
    last_passed: watch::Sender<u64>,
    last_failure: Mutex<Option<Arc<str>>>,
    wanted: Arc<Notify>,
}

impl Checks {
    /// Waits until a check that begins after this call has passed. Concurrent callers share one.
    pub async fn pass_next(&self) {
        // First, so that the next check knows that someone waits for it.
        let mut passed = self.last_passed.subscribe();
        let begun = self.last_begun.load(SeqCst);
        self.wanted.notify_one();
        _ = passed.wait_for(|passed| *passed > begun).await;
    }

    pub fn last_failure(&self) -> Option<Arc<str>> {
        self.last_failure.lock().clone()
    }
}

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
    lag_id: FeedId,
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
            lag_id: engine.trust.add_feed(max_lag, Arc::clone(&checks.wanted)),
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
            let number = self.checks.last_begun.fetch_add(1, SeqCst) + 1;
            let result = self.check().await;
            self.report_problem();
            match result {
                Ok(()) => {
                    if self.checks.last_failure.lock().take().is_some() {
                        tracing::info!("the cache has caught up with the followed database");
                    }
                    self.checks.last_passed.send_replace(number);
                    let is_alone = self.followed.is_alone.load(Relaxed);
                    let interval = if is_alone { self.interval.min(INTERVAL_WITHOUT_RELAY) } else { self.interval };
                    _ = timeout(interval, self.checks.wanted.notified()).await;
                }
                Err(reason) => {
                    if self.warnings.is_due() {
                        tracing::warn!(reason = &*reason, "the cache is falling behind the followed database");
                    }
                    *self.checks.last_failure.lock() = Some(reason);
                    sleep(RETRY_INTERVAL).await;
                }
            }
        }
    }

    /// Returns once this pod has applied all that was committed before the call.
    async fn check(&mut self) -> Result<(), Arc<str>> {
        let began = Tick::now();
        if self.checks.last_passed.receiver_count() > 0 {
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
        Ok(())
    }

    /// Returns the connections over which the store is up to date too, if it is.
    async fn check_with(&mut self, remote: &dyn Remote) -> Result<Option<Token>, Arc<str>> {
        remote.ready().await;
        // Taken first, so that the cursors are from this connection or a later one.
        let session = remote.session();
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

    async fn wait_for_relay(&mut self, remote: &dyn Remote) -> Result<(), Unrelayed<F::Position>> {
        let Followed { feed, sender, wake_relay, .. } = &*self.followed;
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
