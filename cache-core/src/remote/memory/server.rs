//! What a Redis server is to the real client: the data of every namespace, and publish/subscribe.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::store::Store;
use super::subscriber::Subscriber;

#[derive(Default)]
pub(super) struct Server {
    namespaces: Mutex<BTreeMap<String, Namespace>>,
}

#[derive(Default)]
struct Namespace {
    store: Store,
    subscribers: Vec<Weak<Subscriber>>,
}

impl Server {
    pub fn subscribe(&self, namespace: &str, subscriber: &Arc<Subscriber>) {
        let mut namespaces = self.namespaces.lock();
        let namespace = namespaces.entry(namespace.to_owned()).or_default();
        namespace.subscribers.push(Arc::downgrade(subscriber));
    }

    /// Runs an operation and publishes its messages under one lock, so it is atomic as a script is.
    pub fn run<T>(&self, namespace: &str, operation: impl FnOnce(&mut Store) -> T) -> T {
        let mut namespaces = self.namespaces.lock();
        let namespace = namespaces.entry(namespace.to_owned()).or_default();
        let reply = operation(&mut namespace.store);
        for message in namespace.store.take_messages() {
            for subscriber in namespace.subscribers.iter().filter_map(Weak::upgrade) {
                subscriber.receive(&message);
            }
        }
        reply
    }

    pub fn flush(&self) {
        for namespace in self.namespaces.lock().values_mut() {
            namespace.store = Store::default();
            for subscriber in namespace.subscribers.iter().filter_map(Weak::upgrade) {
                subscriber.note_flush();
            }
        }
    }
}
