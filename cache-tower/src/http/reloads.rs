//! Lets one client at a time reload an entry in this pod. The others wait for it, and then take what is stored.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::watch;

/// An entry is known here by its hash. Each channel closes when its reload ends.
#[derive(Default)]
pub(super) struct Reloads(Mutex<HashMap<u64, watch::Sender<()>>>);

/// The right to reload an entry, until it is dropped.
pub(super) struct Turn {
    reloads: Arc<Reloads>,
    entry: u64,
}

impl Reloads {
    /// If another reload is running, waits for its end or for the `limit`, and returns `None`.
    pub async fn take_turn(self: &Arc<Self>, entry: u64, limit: Duration) -> Option<Turn> {
        let mut running = match self.0.lock().entry(entry) {
            Entry::Occupied(running) => running.get().subscribe(),
            Entry::Vacant(free) => {
                free.insert(watch::Sender::new(()));
                return Some(Turn { reloads: Arc::clone(self), entry });
            }
        };
        _ = tokio::time::timeout(limit, running.changed()).await;
        None
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.reloads.0.lock().remove(&self.entry);
    }
}
