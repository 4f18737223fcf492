//! What a Redis server is to the real client: operations that are atomic, and publish/subscribe.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use futures_util::FutureExt;
use parking_lot::Mutex;

use super::subscriber::{Message, Subscriber};
use super::table::Table;
use crate::key::Token;
use crate::remote::records::{Layout, Operations};
use crate::remote::{Notice, Outage, OutageKind};

#[derive(Default)]
pub(super) struct Server {
    pub table: Table,
    /// By namespace. The lock is held for the whole of an operation.
    subscribers: Mutex<BTreeMap<String, Vec<Weak<Subscriber>>>>,
}

impl Server {
    pub fn subscribe(&self, namespace: &str, subscriber: &Arc<Subscriber>) {
        self.subscribers.lock().entry(namespace.to_owned()).or_default().push(Arc::downgrade(subscriber));
    }

    /// Runs an operation, and publishes its wake-ups and these notices, all in one step.
    pub fn run<T>(
        &self,
        namespace: &str,
        pod: Token,
        notices: &[Notice],
        operation: impl AsyncFnOnce(Operations<'_>) -> Result<T, Outage>,
    ) -> Result<T, Outage> {
        let subscribers = self.subscribers.lock();
        let publish = |message: Message| {
            for subscriber in subscribers.get(namespace).into_iter().flatten().filter_map(Weak::upgrade) {
                subscriber.receive(&message);
            }
        };
        let send_wake = |wake| publish(Message::Wake(wake));
        let operations =
            Operations { records: &self.table, layout: &Layout::new(namespace), pod, send_wake: &send_wake };
        // An operation waits only after its swaps have failed, for which another client must write the same table.
        let reply = operation(operations).now_or_never();
        for notice in notices {
            publish(Message::Notice { sender: pod, notice: notice.clone() });
        }
        reply.unwrap_or_else(|| Err(OutageKind::NoReply.because("the records keep changing")))
    }

    pub fn subscribers_of(&self, namespace: &str) -> Vec<Arc<Subscriber>> {
        self.subscribers.lock().get(namespace).into_iter().flatten().filter_map(Weak::upgrade).collect()
    }

    pub fn namespaces(&self) -> Vec<String> {
        self.subscribers.lock().keys().cloned().collect()
    }

    pub fn flush(&self) {
        let subscribers = self.subscribers.lock();
        self.table.clear();
        for subscriber in subscribers.values().flatten().filter_map(Weak::upgrade) {
            subscriber.note_flush();
        }
    }
}
