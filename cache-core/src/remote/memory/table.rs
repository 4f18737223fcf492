//! Records in a map, on tokio's clock.

use std::collections::BTreeMap;
use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use parking_lot::Mutex;

use crate::remote::Outage;
use crate::remote::records::Records;
use crate::remote::store::{Record, Snapshot, Swap};
use crate::time::{Tick, millis};

/// The clock starts well after zero, since a tick from another runtime may be before the first.
const FIRST_TIME: i64 = 1 << 40;

pub(super) struct Table {
    started: Tick,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each with the time at which it expires.
    records: BTreeMap<String, (Record, Tick)>,
    last_token: u64,
}

impl Default for Table {
    fn default() -> Self {
        Self { started: Tick::now(), state: Mutex::default() }
    }
}

impl Table {
    pub fn read_now(&self, keys: &[String]) -> Snapshot {
        let now = Tick::now();
        let state = self.state.lock();
        let time = Duration::from_millis((FIRST_TIME + (now - self.started)).unsigned_abs());
        Snapshot::new(SystemTime::UNIX_EPOCH + time, keys.iter().map(|key| state.get(key, now).cloned()).collect())
    }

    pub fn swap_now(&self, swaps: &[Swap]) -> Vec<bool> {
        let now = Tick::now();
        let mut state = self.state.lock();
        swaps.iter().map(|swap| state.swap(swap, now)).collect()
    }

    pub fn sweep(&self) {
        let now = Tick::now();
        self.state.lock().records.retain(|_, (_, expires_at)| now < *expires_at);
    }

    pub fn clear(&self) {
        self.state.lock().records.clear();
    }
}

impl State {
    fn get(&self, key: &str, now: Tick) -> Option<&Record> {
        self.records.get(key).filter(|(_, expires_at)| now < *expires_at).map(|(record, _)| record)
    }

    fn swap(&mut self, swap: &Swap, now: Tick) -> bool {
        let (expected, bytes, ttl) = match swap {
            Swap::Insert { bytes, ttl, .. } => (None, bytes, ttl),
            Swap::Replace { token, bytes, ttl, .. } => (Some(*token), bytes, ttl),
            Swap::Delete { key } => {
                self.records.remove(key);
                return true;
            }
        };
        if self.get(swap.key(), now).map(|record| record.token) != expected {
            return false;
        }
        self.last_token += 1;
        let record = Record { token: self.last_token, bytes: bytes.clone() };
        self.records.insert(swap.key().to_owned(), (record, now + millis(*ttl)));
        true
    }
}

#[async_trait]
impl Records for Table {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        Ok(self.read_now(keys))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        Ok(self.swap_now(swaps))
    }
}
