//! One pod's subscription: it queues the store's messages, and passes them to the [`Listener`].

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::timeout;

use super::faults::FaultSwitches;
use crate::key::Token;
use crate::remote::records::Wake;
use crate::remote::{Listener, Notice};
use crate::runtime::Mutex;
use crate::time::Tick;

#[derive(Clone)]
pub(super) enum Message {
    Notice { sender: Token, notice: Notice },
    Wake(Wake),
}

pub(super) struct Subscriber {
    pub pod: Token,
    faults: Arc<FaultSwitches>,
    heartbeat: Duration,
    listener: Weak<dyn Listener>,
    /// `None` while not subscribed. The lock is held during delivery, which keeps messages in order.
    queue: Mutex<Option<Vec<Message>>>,
    arrived: Notify,
    is_flushed: AtomicBool,
}

impl Subscriber {
    pub fn new(pod: Token, faults: Arc<FaultSwitches>, heartbeat: Duration, listener: Weak<dyn Listener>) -> Self {
        Self {
            pod,
            faults,
            heartbeat,
            listener,
            queue: Mutex::default(),
            arrived: Notify::new(),
            is_flushed: AtomicBool::new(false),
        }
    }

    pub fn is_subscribed(&self) -> bool {
        self.queue.lock().is_some()
    }

    /// Whether a fault makes this subscriber lose its messages.
    pub fn is_disconnected(&self) -> bool {
        let faults = self.faults.get();
        faults.is_down || faults.is_unsubscribed
    }

    pub fn receive(&self, message: &Message) {
        let mut queue = self.queue.lock();
        if self.is_disconnected() {
            *queue = None;
        }
        if let Some(queue) = &mut *queue {
            queue.push(message.clone());
        }
        // Every runtime has a listener, and any of them may be idle.
        self.arrived.notify_waiters();
    }

    /// It wakes nobody, so the pod finds out at its next heartbeat, as with Redis.
    pub fn note_flush(&self) {
        self.is_flushed.store(true, SeqCst);
    }

    /// Subscribes if need be, and delivers the queued messages. Returns false if a fault prevents that.
    pub fn catch_up(&self) -> bool {
        let mut queue = self.queue.lock();
        let now = Tick::now();
        if self.is_disconnected() {
            *queue = None;
            return false;
        }
        if self.faults.get().holds_notices {
            return false;
        }
        let Some(listener) = self.listener.upgrade() else { return false };
        if self.is_flushed.swap(false, SeqCst) {
            listener.gap();
        }
        let Some(messages) = queue.replace(Vec::new()) else {
            // This is a new subscription, so whatever was published before it is lost.
            listener.gap();
            listener.heard(now);
            return true;
        };
        for message in messages {
            match message {
                Message::Notice { sender, notice } if sender != self.pod => listener.notice(&notice),
                Message::Wake(wake) if wake.waiters.may_include(self.pod) => listener.wake(&wake.key),
                _ => {}
            }
        }
        listener.heard(now);
        true
    }

    /// Answers a roll call on the caller's thread, since this pod's own runtime may be idle.
    pub fn answer(&self, caller: &Self, number: Token) {
        if self.catch_up()
            && let Some(listener) = caller.listener.upgrade()
        {
            listener.answered(self.pod, number);
        }
    }

    /// Catches up at every message, heartbeat and change of the faults.
    pub async fn listen(self: Arc<Self>) {
        loop {
            let changed = self.faults.changed();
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
