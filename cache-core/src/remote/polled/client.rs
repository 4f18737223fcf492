//! The engine's operations on a [`Store`](crate::remote::store::Store).

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::{Instant, sleep, timeout};

use super::answers::roll_call;
use super::breaker::{AnyStore, Breaker, Lane, Priority};
use super::log::Message;
use super::namespaces;
use super::pace::TIME_TO_ANSWER;
use super::publisher::Publisher;
use super::subscriber::Subscriber;
use crate::key::{Digest, Token};
use crate::observe::Throttle;
use crate::remote::records::{Layout, Operations, Records, Registrar, Wake};
use crate::remote::store::{Snapshot, StoreError, Swap};
use crate::remote::{
    Change, Citation, Commit, Committed, Connection, ControlStore, Cursor, Dependency, Effect, Host, KeyId,
    LONGEST_STEPS, MAX_STEP_ATTEMPTS, Next, Notice, Outage, Read, Release, Remote, Reply, Roster, Version, Want,
};
use crate::runtime::{Driver, Tasks};
use crate::time::Millis;

const NOTICES_AT_ONCE: usize = 1_024;

/// In milliseconds. It varies, so that pods which started together do not sweep together.
const SWEEP_INTERVAL: std::ops::Range<u64> = 8_000..12_000;
const SWEEP_TIMEOUT: Duration = Duration::from_secs(30);

pub(crate) struct Client {
    pod: Token,
    namespace: String,
    layout: Arc<Layout>,
    breaker: Arc<Breaker>,
    publisher: Arc<Publisher>,
    subscriber: Arc<Subscriber>,
    registrar: Arc<Registrar>,
    send_wake: Box<dyn Fn(Wake) + Send + Sync>,
    started: std::sync::Once,
    tasks: Tasks,
}

impl Client {
    pub fn new(
        store: Arc<dyn AnyStore>,
        namespace: &str,
        deadline: Duration,
        heartbeat: Duration,
        Host { listener, totals }: Host,
        driver: Driver,
    ) -> Self {
        let pod = Token::new();
        let layout = Arc::new(Layout::new(namespace));
        let breaker = Arc::new(Breaker::new(store, deadline, totals));
        let publisher = Arc::new(Publisher::new(Arc::clone(&breaker), Arc::clone(&layout), pod, driver.clone()));
        let subscriber = Arc::new(Subscriber::new(Arc::clone(&breaker), Arc::clone(&layout), pod, heartbeat, listener));
        let for_wakes = Arc::clone(&publisher);
        let send_wake = Box::new(move |wake| drop(for_wakes.publish(Message::Wake(wake))));
        let started = std::sync::Once::new();
        Self {
            pod,
            namespace: namespace.to_owned(),
            layout,
            breaker,
            publisher,
            subscriber,
            registrar: Arc::default(),
            send_wake,
            started,
            tasks: Tasks::new(driver),
        }
    }

    fn operations<'a>(&'a self, lane: &'a Lane<'a>) -> Operations<'a> {
        Operations { records: lane, layout: &self.layout, pod: self.pod, send_wake: &*self.send_wake }
    }

    async fn reading(&self) -> Lane<'_> {
        self.breaker.turn(Priority::Read, 0).await
    }

    async fn writing(&self, bytes: usize) -> Lane<'_> {
        self.breaker.turn(Priority::Write, bytes).await
    }

    fn controls(&self) -> Controls {
        Controls { breaker: Arc::clone(&self.breaker), layout: Arc::clone(&self.layout) }
    }

    fn upkeep(&self) -> Lane<'_> {
        self.breaker.lane(Priority::Upkeep)
    }

    /// Runs `change` between its announcement and the message that it has ended. [`steps`](crate::remote::steps) says why.
    async fn in_steps<T, F>(&self, notices: &[Notice], change: impl Fn() -> F) -> Result<T, Outage>
    where
        F: Future<Output = Result<T, Outage>>,
    {
        if let Some(outage) = self.outage() {
            outage.count(&self.breaker.totals);
            return Err(outage);
        }
        for _ in 0..MAX_STEP_ATTEMPTS {
            let began = Instant::now();
            let id = Token::new();
            let announcement = Message::Begun { id, notices: notices.to_vec() };
            let subscriber_before = self.publisher.publish(announcement).await.map_err(Outage::perhaps_sent)?;
            let changed = change().await;
            // Also after a failure, since a part of the data may have changed.
            let ending = async { self.publisher.publish(Message::Ended { id }).await };
            let ending = self.subscriber.unread.appending(id, notices, ending).await;
            let output = changed.map_err(Outage::perhaps_sent)?;
            let subscriber_after = ending.map_err(Outage::perhaps_sent)?;
            if subscriber_after == subscriber_before && began.elapsed() < LONGEST_STEPS {
                self.breaker.persist().await.map_err(Outage::perhaps_sent)?;
                return Ok(output);
            }
        }
        Err(Outage::steps_overtaken())
    }

    async fn invalidate_some(&self, notices: &[Notice]) -> Result<(), Outage> {
        self.in_steps(notices, || async { self.operations(&self.writing(0).await).invalidate(notices).await }).await
    }
}

/// The records of the fleet itself, such as the roster.
struct Controls {
    breaker: Arc<Breaker>,
    layout: Arc<Layout>,
}

async fn keep_sweeping(controls: Controls, registrar: Arc<Registrar>) {
    let (breaker, warnings) = (&controls.breaker, Throttle::default());
    loop {
        sleep(Duration::from_millis(fastrand::u64(SWEEP_INTERVAL))).await;
        // It runs during an outage too, since it may be what makes room in a full store.
        let swept = timeout(SWEEP_TIMEOUT, breaker.store.sweep()).await;
        let swept = swept.unwrap_or_else(|_| Err(StoreError::outage("it takes too long")));
        if let Err(error) = swept
            && breaker.outage().is_none()
            && warnings.is_due()
        {
            tracing::warn!(%error, "the store's expired records were not swept");
        }
        // This takes dead pods off the roster before a write has to wait for them.
        if registrar.needs_watching() && breaker.outage().is_none() {
            _ = registrar.read(&controls).await;
        }
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

#[async_trait]
impl Remote for Client {
    fn start(&self) {
        self.started.call_once(|| {
            self.tasks.spawn_until_stopped(Arc::clone(&self.subscriber).run());
            self.tasks.spawn_until_stopped(Arc::clone(&self.subscriber.answers).run());
            self.tasks.spawn_until_stopped(keep_sweeping(self.controls(), Arc::clone(&self.registrar)));
        });
    }

    async fn ready(&self) {
        if !self.is_ready() {
            self.breaker.first_attempt().await;
        }
    }

    fn is_ready(&self) -> bool {
        self.start();
        !self.breaker.is_connecting()
    }

    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        if read.want == Want::Replace {
            let replace = || async { self.operations(&self.writing(0).await).read(read).await };
            return self.in_steps(&[Notice::Key(read.key.clone(), Effect::Remove)], replace).await;
        }
        let reply = self.operations(&self.reading().await).read(read).await?;
        if read.waits && matches!(reply.next, Next::Wait { .. }) {
            self.subscriber.note_waiting();
        }
        Ok(reply)
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<Committed, Outage> {
        self.operations(&self.writing(commit.bytes.len()).await).commit(commit).await
    }

    async fn versions(&self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage> {
        self.operations(&self.writing(0).await).versions(dependencies, keep).await
    }

    async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage> {
        self.operations(&self.reading().await).changes(citations).await
    }

    async fn lock(
        &self,
        key: &KeyId,
        token: Token,
        lease: Millis,
        patience: Millis,
    ) -> Result<Result<(), Millis>, Outage> {
        let taken = self.operations(&self.writing(0).await).lock(key, token, lease, patience).await?;
        if taken.is_err() && patience > 0 {
            self.subscriber.note_waiting();
        }
        Ok(taken)
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        self.operations(&self.breaker.turn(Priority::Upkeep, 0).await).renew(key, token, lease, wait_chain).await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        self.operations(&self.writing(0).await).release(key, token, outcome).await
    }

    async fn invalidate_all(&self, notices: &[Notice]) -> Vec<Result<(), Outage>> {
        let mut results = Vec::new();
        for notices in notices.chunks(NOTICES_AT_ONCE) {
            results.extend(std::iter::repeat_n(self.invalidate_some(notices).await, notices.len()));
        }
        results
    }

    async fn catch_up(&self) -> bool {
        self.subscriber.catch_up().await
    }

    async fn enlist(&self, name: &str, time: Millis) -> Result<(), Outage> {
        self.registrar.enlist(self, self.pod, name, time).await
    }

    async fn call_roll(&self, number: Option<Token>) -> Result<Roster, Outage> {
        let roster = self.registrar.read(self).await?;
        if let Some(number) = number.filter(|_| roster.pods.iter().any(|pod| pod.id != self.pod)) {
            self.publisher.publish(roll_call(number)).await?;
            self.subscriber.answers.expect(number, &roster);
        }
        Ok(roster)
    }

    fn time_to_answer(&self) -> Millis {
        TIME_TO_ANSWER
    }

    async fn cursors(&self, feed: &Digest) -> Result<Vec<Cursor>, Outage> {
        // Without a session the call below fails, or else this token matches none.
        let connection = self.session().unwrap_or_else(Token::new);
        let position = self.operations(&self.upkeep()).cursor(feed).await?;
        Ok(vec![Cursor { slot: 0, position, connection }])
    }

    async fn advance_cursors(&self, feed: &Digest, cursors: &[Cursor], position: &str) -> Result<(), Outage> {
        // The log shows whether the store has gone back in time since the invalidations.
        let has_caught_up = self.catch_up().await;
        for cursor in cursors.iter().filter(|cursor| has_caught_up && self.session() == Some(cursor.connection)) {
            self.operations(&self.upkeep()).advance_cursor(feed, cursor.position.as_deref(), position).await?;
        }
        Ok(())
    }

    fn session(&self) -> Option<Token> {
        self.breaker.session()
    }

    fn control(&self) -> &dyn ControlStore {
        self
    }

    fn connection(&self) -> Connection {
        self.breaker.connection()
    }

    fn outage(&self) -> Option<Outage> {
        self.breaker.outage()
    }

    fn open_breakers(&self) -> usize {
        usize::from(!self.breaker.is_connecting() && self.outage().is_some() && !self.tasks.stop.is_cancelled())
    }

    async fn shutdown(&self) {
        self.publisher.shutdown().await;
        self.tasks.shutdown().await;
        self.breaker.shut_down();
    }
}

#[async_trait]
impl Records for Controls {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        self.breaker.lane(Priority::Upkeep).read(&self.layout.control_keys(keys)).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        self.breaker.lane(Priority::Upkeep).swap(&self.layout.control_swaps(swaps)).await
    }
}

#[async_trait]
impl Records for Client {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        self.controls().read(keys).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        self.controls().swap(swaps).await
    }
}

#[async_trait]
impl ControlStore for Client {
    fn pod(&self) -> Token {
        self.pod
    }

    async fn namespaces(&self) -> Option<Vec<String>> {
        namespaces::list(&self.upkeep()).await.ok()
    }

    async fn announce_namespace(&self) -> Result<(), Outage> {
        namespaces::announce(&self.upkeep(), &self.namespace).await
    }
}
