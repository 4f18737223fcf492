//! A record as it was read, and the swap that replaces it.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::time::sleep;

use crate::remote::store::{Record, Snapshot, Swap};
use crate::remote::{Outage, OutageKind};
use crate::time::{Millis, duration};
use crate::value::{Codec, MessagePack};

const MAX_ATTEMPTS: u64 = 100;

/// A store as one pod reaches it. Its answers have one item for each key or swap.
#[async_trait]
pub(crate) trait Records: Send + Sync {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage>;

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage>;
}

/// Milliseconds on the store's clock.
pub(crate) fn time_of(snapshot: &Snapshot) -> Millis {
    /// Keeps sums from overflowing, whatever a store says.
    const LATEST: u128 = 1 << 50;
    snapshot.now.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().min(LATEST) as Millis
}

pub(crate) struct Slot<R> {
    pub key: String,
    /// `None` if the key had no record.
    pub token: Option<u64>,
    /// `None` also if the record was damaged. It is then overwritten like any other.
    pub content: Option<R>,
}

impl<R: Serialize + DeserializeOwned> Slot<R> {
    pub fn new(key: String, record: Option<Record>) -> Self {
        let content = record.as_ref().and_then(|record| MessagePack::decode(&record.bytes).ok());
        Self { key, token: record.map(|record| record.token), content }
    }

    /// Returns the store's time too.
    pub async fn read(records: &dyn Records, key: String) -> Result<(Self, Millis), Outage> {
        Self::read_with_snapshot(records, key).await.map(|(slot, snapshot)| (slot, time_of(&snapshot)))
    }

    pub async fn read_with_snapshot(records: &dyn Records, key: String) -> Result<(Self, Snapshot), Outage> {
        let mut snapshot = records.read(std::slice::from_ref(&key)).await?;
        Ok((Self::new(key, snapshot.records.pop().flatten()), snapshot))
    }

    /// It succeeds only if the record is still as it was read.
    pub fn swap_for(&self, content: &R, ttl: Millis) -> Swap {
        let key = self.key.clone();
        let bytes = MessagePack::encode(content).expect("a record is plain data");
        let ttl = duration(ttl.max(1));
        match self.token {
            Some(token) => Swap::Replace { key, token, bytes, ttl },
            None => Swap::Insert { key, bytes, ttl },
        }
    }

    /// Says whether the swap was made.
    pub async fn write(&self, records: &dyn Records, content: &R, ttl: Millis) -> Result<bool, Outage> {
        Ok(records.swap(&[self.swap_for(content, ttl)]).await? == [true])
    }
}

/// Bounds and spaces the tries of one operation, when other pods keep changing its records.
#[derive(Default)]
pub(crate) struct Attempts(u64);

impl Attempts {
    /// Call it before each try.
    pub async fn next(&mut self) -> Result<(), Outage> {
        self.0 += 1;
        match self.0 {
            ..=3 => {}
            tries @ ..=MAX_ATTEMPTS => sleep(Duration::from_millis(fastrand::u64(..tries.min(20)))).await,
            _ => return Err(OutageKind::NoReply.because("other pods keep changing the same record in the store")),
        }
        Ok(())
    }
}
