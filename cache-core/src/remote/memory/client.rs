//! One pod's client for the store in memory.

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::time::sleep;

use super::faults::FaultSwitches;
use super::server::Server;
use super::subscriber::Subscriber;
use crate::key::{Digest, Token};
use crate::remote::records::{Layout, Operations, Records, Registrar};
use crate::remote::store::{Snapshot, Swap};
use crate::remote::{
    Change, Citation, Commit, Committed, Connection, ControlStore, Cursor, Dependency, Effect, KeyId, Listener, Notice,
    Outage, OutageKind, Read, Release, Remote, Reply, Roster, Version, Want,
};
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::Millis;

const DOWN: &str = "the memory link is down";

pub(crate) struct Client {
    pod: Token,
    namespace: String,
    server: Arc<Server>,
    faults: Arc<FaultSwitches>,
    subscriber: Arc<Subscriber>,
    subscriber_task: Singleton,
    registrar: Registrar,
    tasks: Tasks,
}

impl Client {
    pub(super) fn new(
        server: Arc<Server>,
        faults: Arc<FaultSwitches>,
        namespace: String,
        heartbeat: Duration,
        listener: Weak<dyn Listener>,
    ) -> Self {
        let pod = Token::new();
        let subscriber = Arc::new(Subscriber::new(pod, Arc::clone(&faults), heartbeat, listener));
        server.subscribe(&namespace, &subscriber);
        Self {
            pod,
            namespace,
            server,
            faults,
            subscriber,
            subscriber_task: Singleton::default(),
            registrar: Registrar::default(),
            tasks: Tasks::new(Driver::Caller),
        }
    }

    /// Runs an operation on the store, with the link's faults applied to the request and the reply.
    async fn call<T>(
        &self,
        notices: &[Notice],
        operation: impl AsyncFnOnce(Operations<'_>) -> Result<T, Outage>,
    ) -> Result<T, Outage> {
        let latency = self.faults.get().latency;
        if let Some(outage) = self.outage() {
            return Err(outage);
        }
        delay(latency).await;
        let reply = self.server.run(&self.namespace, self.pod, notices, operation);
        delay(latency).await;
        let faults = self.faults.wait_while_replies_are_held().await;
        if faults.is_down || faults.loses_replies {
            return Err(OutageKind::NoReply.because("the reply was lost"));
        }
        reply
    }
}

async fn delay(latency: Duration) {
    if !latency.is_zero() {
        sleep(latency).await;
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
        self.subscriber_task.ensure(&self.tasks, || Arc::clone(&self.subscriber).listen());
    }

    async fn ready(&self) {
        self.start();
        if !self.subscriber.is_subscribed() {
            self.subscriber.catch_up();
        }
    }

    fn is_ready(&self) -> bool {
        self.start();
        self.subscriber.is_subscribed() || self.subscriber.is_disconnected()
    }

    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        let removal = (read.want == Want::Replace).then(|| Notice::Key(read.key.clone(), Effect::Remove));
        self.call(removal.as_slice(), async |store| store.read(read).await).await
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<Committed, Outage> {
        self.call(&[], async |store| store.commit(commit).await).await
    }

    async fn versions(&self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage> {
        self.call(&[], async |store| store.versions(dependencies, keep).await).await
    }

    async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage> {
        self.call(&[], async |store| store.changes(citations).await).await
    }

    async fn lock(
        &self,
        key: &KeyId,
        token: Token,
        lease: Millis,
        patience: Millis,
    ) -> Result<Result<(), Millis>, Outage> {
        self.call(&[], async |store| store.lock(key, token, lease, patience).await).await
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        self.call(&[], async |store| store.renew(key, token, lease, wait_chain).await).await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        self.call(&[], async |store| store.release(key, token, outcome).await).await
    }

    async fn invalidate_all(&self, notices: &[Notice]) -> Vec<Result<(), Outage>> {
        vec![self.call(notices, async |store| store.invalidate(notices).await).await; notices.len()]
    }

    async fn catch_up(&self) -> bool {
        self.subscriber.catch_up()
    }

    async fn enlist(&self, name: &str, time: Millis) -> Result<(), Outage> {
        self.registrar.enlist(self, self.pod, name, time).await
    }

    async fn call_roll(&self, number: Option<Token>) -> Result<Roster, Outage> {
        let mut roster = self.registrar.read(self).await?;
        let Some(number) = number else { return Ok(roster) };
        for other in self.server.subscribers_of(&self.namespace) {
            if other.pod != self.pod && other.is_subscribed() {
                roster.has_other_listeners |= !roster.pods.iter().any(|listed| listed.id == other.pod);
                other.answer(&self.subscriber, number);
            }
        }
        Ok(roster)
    }

    fn time_to_answer(&self) -> Millis {
        25
    }

    async fn cursors(&self, feed: &Digest) -> Result<Vec<Cursor>, Outage> {
        let position = self.call(&[], async |store| store.cursor(feed).await).await?;
        Ok(vec![Cursor { slot: 0, position, connection: self.pod }])
    }

    async fn advance_cursors(&self, feed: &Digest, cursors: &[Cursor], position: &str) -> Result<(), Outage> {
        let expected = cursors.first().and_then(|cursor| cursor.position.as_deref());
        self.call(&[], async |store| store.advance_cursor(feed, expected, position).await).await
    }

    fn session(&self) -> Option<Token> {
        Some(self.pod)
    }

    fn control(&self) -> &dyn ControlStore {
        self
    }

    fn connection(&self) -> Connection {
        if self.subscriber.is_disconnected() {
            Connection::Unreachable { reason: DOWN.into() }
        } else {
            Connection::Connected
        }
    }

    fn outage(&self) -> Option<Outage> {
        let is_down = self.faults.get().is_down || self.tasks.stop.is_cancelled();
        is_down.then(|| OutageKind::NotSent.because(DOWN))
    }

    fn open_breakers(&self) -> usize {
        usize::from(self.outage().is_some())
    }

    async fn shutdown(&self) {
        self.tasks.shutdown().await;
    }
}

/// Of the link's faults only `set_down` applies, so that a test which holds replies holds only its own calls.
#[async_trait]
impl Records for Client {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        self.outage().map_or(Ok(()), Err)?;
        Ok(self.server.table.read_now(&Layout::new(&self.namespace).control_keys(keys)))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        self.outage().map_or(Ok(()), Err)?;
        Ok(self.server.table.swap_now(&Layout::new(&self.namespace).control_swaps(swaps)))
    }
}

#[async_trait]
impl ControlStore for Client {
    fn pod(&self) -> Token {
        self.pod
    }

    async fn namespaces(&self) -> Option<Vec<String>> {
        Some(self.server.namespaces())
    }
}
