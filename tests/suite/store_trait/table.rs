//! A store whose records and clock a test can set, and whose calls it can hold.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use cache_core::Cache;
use cache_core::store::{PodClock, Record, Snapshot, Store, StoreError, Swap};
use parking_lot::Mutex;

use crate::support::{Gate, HOUR, Items, Origin, connected, sync_for};

/// Its clock stands still, and nothing expires.
#[derive(Clone, Default)]
pub struct Table(Arc<Mutex<Content>>);

#[derive(Clone, Default)]
pub struct Content {
    pub records: BTreeMap<String, Record>,
    /// Since the start of 2030.
    pub time: Duration,
    /// The records as they were when a pod last asked for them to persist.
    pub persisted: BTreeMap<String, Record>,
    /// Set if the table is to have no clock of its own.
    pub pod_clock: Option<Arc<PodClock>>,
}

/// One pod's way to the table.
#[derive(Clone)]
pub struct Path {
    table: Table,
    hold: Arc<Mutex<Option<Hold>>>,
}

struct Hold {
    step: Step,
    part_of_key: &'static str,
    gate: Gate,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Step {
    /// The earlier keys of the call have been read by then.
    BeforeRead,
    BeforeDelete,
    AfterDelete,
}

impl Table {
    pub fn content(&self) -> Content {
        self.0.lock().clone()
    }

    pub fn change(&self, change: impl FnOnce(&mut Content)) {
        change(&mut self.0.lock());
    }

    pub async fn pod(&self, origin: &Origin) -> (Items, Path) {
        let path = Path { table: self.clone(), hold: Arc::default() };
        // The table's clock stands still, so a pod that is held would never drop off the roster.
        let builder = Cache::builder().confirm(cache_core::Confirm::Store);
        let cache = builder.store(path.clone()).store_timeout(HOUR).build().unwrap();
        connected(&cache).await;
        (Items::new(cache, sync_for(HOUR).stale(HOUR), origin), path)
    }

    fn swap(&self, swap: &Swap) -> bool {
        let records = &mut self.0.lock().records;
        let (expected, bytes) = match swap {
            Swap::Insert { bytes, .. } => (None, bytes.clone()),
            Swap::Replace { token, bytes, .. } => (Some(*token), bytes.clone()),
            Swap::Delete { key } => {
                records.remove(key);
                return true;
            }
        };
        let is_as_expected = records.get(swap.key()).map(|record| record.token) == expected;
        if is_as_expected {
            records.insert(swap.key().to_owned(), Record::new(fastrand::u64(..), bytes));
        }
        is_as_expected
    }
}

impl Path {
    /// Holds the next such step, once.
    pub fn hold(&self, step: Step, part_of_key: &'static str) -> Gate {
        let gate = Gate::default();
        *self.hold.lock() = Some(Hold { step, part_of_key, gate: gate.clone() });
        gate
    }

    async fn pass(&self, step: Step, key: &str) {
        let hold = self.hold.lock().take_if(|hold| hold.step == step && key.contains(hold.part_of_key));
        if let Some(hold) = hold {
            hold.gate.pass().await;
        }
    }
}

impl Store for Path {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let mut records = Vec::new();
        for key in keys {
            self.pass(Step::BeforeRead, key).await;
            records.push(self.table.0.lock().records.get(key).cloned());
        }
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(1_893_456_000) + self.table.0.lock().time;
        Ok(match self.table.0.lock().pod_clock.clone() {
            Some(clock) => {
                clock.correct(now);
                clock.snapshot(records)
            }
            None => Snapshot::new(now, records),
        })
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let mut made = Vec::new();
        for swap in swaps {
            let deleted = if let Swap::Delete { key } = swap { key } else { "" };
            self.pass(Step::BeforeDelete, deleted).await;
            made.push(self.table.swap(swap));
            self.pass(Step::AfterDelete, deleted).await;
        }
        Ok(made)
    }

    async fn persist(&self) -> Result<(), StoreError> {
        self.table.change(|content| content.persisted = content.records.clone());
        Ok(())
    }
}
