//! Each pod's check that it has applied all of a feed, which is what its lag counts from.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio::time::{Instant, sleep, timeout};

use super::relay::{POLL_INTERVAL, send};
use super::source::{Feed, ask, oldest};
use crate::engine::Engine;
use crate::invalidation::FeedId;
use crate::key::Digest;
use crate::observe::Throttle;
use crate::remote::{Outage, OutageKind, Remote};
use crate::time::{Millis, Tick, duration};

const CHECK_INTERVAL: Millis = 1_000;
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

/// While it waits for the relay, a pod reads the cursors this often at first.
const FIRST_CURSOR_PAUSE: Duration = Duration::from_millis(4);

/// Longer than it takes another pod to replace a relay that died.
const RELAY_PATIENCE: Duration = Duration::from_secs(4);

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
        let begun = self.last_begun.load(SeqCst);
        self.wanted.notify_one();
        _ = self.last_passed.subscribe().wait_for(|passed| *passed > begun).await;
    }

    pub fn last_failure(&self) -> Option<Arc<str>> {
        self.last_failure.lock().clone()
    }
}

enum Failure {
    Store(Outage),
    Other(Arc<str>),
}

pub(super) struct Monitor<F: Feed> {
    /// Weak, so that following does not keep a dropped cache alive.
    engine: Weak<Engine>,
    remote: Option<Arc<dyn Remote>>,
    feed: Arc<F>,
    id: Digest,
    lag_id: FeedId,
    interval: Duration,
    checks: Arc<Checks>,
    wake_relay: Arc<Notify>,
    /// This pod has applied everything up to here.
    applied: Option<F::Position>,
    problem: Option<Arc<str>>,
    warnings: Throttle,
}

impl<F: Feed> Monitor<F> {
    pub fn new(
        engine: &Arc<Engine>,
        feed: Arc<F>,
        id: Digest,
        max_lag: Option<Millis>,
        checks: Arc<Checks>,
        wake_relay: Arc<Notify>,
    ) -> Self {
        let remote = engine.remote().cloned();
        let interval = match remote {
            Some(_) => duration(max_lag.map_or(CHECK_INTERVAL, |limit| CHECK_INTERVAL.min(limit / 4))),
            None => POLL_INTERVAL,
        };
        Self {
            engine: Arc::downgrade(engine),
            remote,
            feed,
            id,
            lag_id: engine.trust.add_feed(max_lag, Arc::clone(&checks.wanted)),
            interval,
            checks,
            wake_relay,
            applied: None,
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
                    _ = timeout(self.interval, self.checks.wanted.notified()).await;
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
        let mut session = None;
        match self.remote.clone() {
            None => self.read_log().await?,
            Some(remote) => {
                remote.ready().await;
                // Taken first, so that the cursors are from this connection or a later one.
                let current = remote.session();
                match self.wait_for_relay(&*remote).await {
                    Ok(()) => session = current,
                    Err(Failure::Store(_)) if self.applied.is_some() => self.read_log().await?,
                    Err(Failure::Store(Outage { reason, .. }) | Failure::Other(reason)) => return Err(reason),
                }
            }
        }
        if let Some(engine) = self.engine.upgrade() {
            engine.trust.note_applied(self.lag_id, began, session);
        }
        Ok(())
    }

    /// Applies the log without the relay. What the store does not confirm is owed to it, so this pod reads
    /// none of it from there later.
    async fn read_log(&mut self) -> Result<(), Arc<str>> {
        let mut changes = ask(self.feed.changes(self.applied.as_ref())).await?;
        _ = send(&self.engine, changes.take_notices()).await;
        self.applied = Some(changes.position);
        Ok(())
    }

    async fn wait_for_relay(&mut self, remote: &dyn Remote) -> Result<(), Failure> {
        let give_up_at = Instant::now() + RELAY_PATIENCE;
        let mut pause = FIRST_CURSOR_PAUSE;
        let mut cursor = self.read_cursor(remote).await?;
        let end = ask(self.feed.latest(cursor.as_ref())).await.map_err(Failure::Other)?;
        while !cursor.as_ref().is_some_and(|cursor| self.feed.covers(cursor, &end)) {
            if Instant::now() >= give_up_at {
                return Err(Failure::Other("no pod has relayed the latest changes".into()));
            }
            self.wake_relay.notify_one();
            sleep(pause).await;
            pause = (pause + FIRST_CURSOR_PAUSE).min(POLL_INTERVAL);

            let earlier = std::mem::replace(&mut cursor, self.read_cursor(remote).await?);
            // The relay leaves its cursor alone while nothing changes, so it may stop short of `end` with nothing left to read.
            if let Some(moved) = cursor.as_ref().filter(|moved| cursor != earlier && !self.feed.covers(moved, &end))
                && ask(self.feed.latest(Some(moved))).await.map_err(Failure::Other)? == *moved
            {
                break;
            }
        }
        // The relay moves its cursor after it has published, so the notices are on their way.
        if !remote.catch_up().await {
            return Err(Failure::Store(OutageKind::NoReply.because("other pods' invalidations are not heard")));
        }
        self.applied = cursor;
        Ok(())
    }

    async fn read_cursor(&self, remote: &dyn Remote) -> Result<Option<F::Position>, Failure> {
        let cursors = remote.cursors(&self.id).await.map_err(Failure::Store)?;
        Ok(oldest(&*self.feed, &Vec::from_iter(cursors.iter().map(|cursor| cursor.parse()))))
    }

    fn report_problem(&mut self) {
        let problem = self.feed.problem().map(Arc::from);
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
        if let Some(engine) = self.engine.upgrade() {
            engine.trust.lag().note_problem(self.lag_id, problem);
        }
    }
}
