//! One pod's side of a [`MemoryLink`].

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::MemoryLink;
use super::store::{Message, Store};
use crate::key::Token;
use crate::remote::Connection;
use crate::remote::Notice;
use crate::remote::{Commit, KeyId, Listener, Outage, OutageKind, Read, Release, Remote, Reply};
use crate::runtime::{Mutex, Driver, Singleton, Tasks};
use crate::time::{Millis, Tick};

const DOWN: &str = "the memory link is down";

pub(crate) struct Client {
    namespace: String,
    subscriber: Arc<Subscriber>,
    listener: Singleton,
    tasks: Tasks,
}

pub(super) struct Subscriber {
    pod: Token,
    link: MemoryLink,
    heartbeat: Duration,
    inbox: Weak<dyn Listener>,
    /// `None` while not subscribed. Held during delivery, which keeps messages in order.
    queue: Mutex<Option<Vec<Message>>>,
    arrived: Notify,
}

impl MemoryLink {
    pub(crate) fn open(self, namespace: String, heartbeat: Duration, inbox: Weak<dyn Listener>) -> Client {
        let store = self.store.clone();
        let subscriber = Arc::new(Subscriber {
            pod: Token::new(),
            link: self,
            heartbeat,
            inbox,
            queue: Mutex::default(),
            arrived: Notify::new(),
        });
        store.0.lock().entry(namespace.clone()).or_default().subscribers.push(Arc::downgrade(&subscriber));
        Client { namespace, subscriber, listener: Singleton::default(), tasks: Tasks::new(Driver::Caller) }
    }
}

impl Subscriber {
    fn is_cut(&self) -> bool {
        let faults = self.link.faults.get();
        faults.is_down || faults.is_unsubscribed
    }

    fn receive(&self, message: &Message) {
        let mut queue = self.queue.lock();
        if self.is_cut() {
            *queue = None;
        }
        queue.iter_mut().for_each(|queue| queue.push(message.clone()));
        // Every runtime has a listener, and any of them may be idle.
        self.arrived.notify_waiters();
    }

    /// Delivers what has arrived, and says whether that is everything.
    fn catch_up(&self) -> bool {
        let (mut queue, now) = (self.queue.lock(), Tick::now());
        if self.is_cut() {
            *queue = None;
        }
        let is_blocked = self.is_cut() || self.link.faults.get().holds_notices;
        let Some(inbox) = self.inbox.upgrade().filter(|_| !is_blocked) else { return false };
        let Some(messages) = queue.replace(Vec::new()) else {
            inbox.gap();
            inbox.heard(now);
            return true;
        };
        for message in messages {
            match message {
                Message::Notice { sender, notice } if sender != self.pod => inbox.notice(&notice),
                Message::Wake { pod, key } if pod == self.pod => inbox.wake(&key),
                _ => {}
            }
        }
        inbox.heard(now);
        true
    }

    async fn listen(self: Arc<Self>) {
        loop {
            let changed = self.link.faults.changed.notified();
            let arrived = self.arrived.notified();
            self.catch_up();
            tokio::select! {
                biased;
                () = changed => {}
                _ = timeout(self.heartbeat, arrived) => {}
            }
        }
    }
}

impl Client {
    async fn call<T>(&self, operation: impl FnOnce(&mut Store, Token) -> T) -> Result<T, Outage> {
        let link = &self.subscriber.link;
        let before = link.faults.get();
        if let Some(outage) = self.outage() {
            return Err(outage);
        }
        travel(before.latency).await;
        let reply = {
            let mut namespaces = link.store.0.lock();
            let namespace = namespaces.entry(self.namespace.clone()).or_default();
            let reply = operation(&mut namespace.store, self.subscriber.pod);
            for message in namespace.store.outbox.drain(..) {
                namespace
                    .subscribers
                    .iter()
                    .filter_map(Weak::upgrade)
                    .for_each(|subscriber| subscriber.receive(&message));
            }
            reply
        };
        travel(before.latency).await;
        let after = link.faults.once_replies_flow().await;
        if after.is_down || after.loses_replies {
            Err(OutageKind::NoReply.because("the reply was lost"))
        } else {
            Ok(reply)
        }
    }
}

async fn travel(latency: Duration) {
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
        self.listener.ensure(&self.tasks, || Arc::clone(&self.subscriber).listen());
    }

    async fn ready(&self) {
        self.start();
        if self.subscriber.queue.lock().is_none() {
            self.subscriber.catch_up();
        }
    }

    fn is_ready(&self) -> bool {
        self.start();
        self.subscriber.queue.lock().is_some() || self.subscriber.is_cut()
    }

    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        self.call(|store, pod| store.read(pod, read)).await
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<bool, Outage> {
        self.call(|store, _| store.commit(commit)).await
    }

    async fn lock(&self, key: &KeyId, token: Token, lease: Millis) -> Result<Result<(), Millis>, Outage> {
        self.call(|store, pod| store.lock(pod, key, token, lease)).await
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        self.call(|store, _| store.renew(key, token, lease, wait_chain)).await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        self.call(|store, _| store.release(key, token, outcome)).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<(), Outage> {
        self.call(|store, pod| store.invalidate(pod, notice)).await
    }

    async fn catch_up(&self) -> bool {
        self.subscriber.catch_up()
    }

    fn connection(&self) -> Connection {
        if self.subscriber.is_cut() { Connection::Unreachable { reason: DOWN.into() } } else { Connection::Connected }
    }

    fn outage(&self) -> Option<Outage> {
        let is_down = self.subscriber.link.faults.get().is_down || self.tasks.stop.is_cancelled();
        is_down.then(|| OutageKind::NotSent.because(DOWN))
    }

    fn open_breakers(&self) -> usize {
        usize::from(self.outage().is_some())
    }

    async fn shutdown(&self) {
        self.tasks.shutdown().await;
    }
}
