//! A store without a clock, whose pods disagree about the time.

use std::time::{Duration, SystemTime};

use cache_core::Cache;
use cache_core::fleet::Severity;
use cache_core::store::{PodClock, Snapshot, Store, StoreError, Swap};
use cache_core::testing::MemoryStore;

use crate::support::*;

/// Each pod hides the records that have expired by its own clock, as with DynamoDB. Nothing corrects that clock.
struct Skewed {
    store: MemoryStore,
    clock: PodClock,
    /// While it is taken, the pod does not hear of invalidations.
    ears: std::sync::Arc<tokio::sync::Mutex<()>>,
}

impl Skewed {
    fn millis(&self) -> u128 {
        self.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap().as_millis()
    }
}

impl Store for Skewed {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        if matches!(keys, [key] if key.ends_with(":log")) {
            drop(self.ears.lock().await);
        }
        let mut records = self.store.read(keys).await?.records;
        for slot in &mut records {
            let expiry = slot.as_mut().map(|record| record.bytes.split_off(record.bytes.len() - 16));
            slot.take_if(|_| u128::from_le_bytes(expiry.unwrap().try_into().unwrap()) <= self.millis());
        }
        Ok(self.clock.snapshot(records))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let mut swaps = swaps.to_vec();
        for swap in &mut swaps {
            let key = [swap.key().to_owned()];
            let hidden = self.store.read(&key).await?.records.remove(0);
            if let Swap::Insert { key: own, bytes, ttl } = swap
                && let Some(hidden) = hidden
                && self.read(&key).await?.records[0].is_none()
            {
                *swap = Swap::Replace { key: own.clone(), token: hidden.token, bytes: bytes.clone(), ttl: *ttl };
            }
            if let Swap::Insert { bytes, ttl, .. } | Swap::Replace { bytes, ttl, .. } = swap {
                bytes.extend((self.millis() + ttl.as_millis()).to_le_bytes());
            }
        }
        self.store.swap(&swaps).await
    }
}

async fn pod(
    store: &MemoryStore,
    seconds_ahead: i64,
    origin: &Origin,
) -> (Items, std::sync::Arc<tokio::sync::Mutex<()>>) {
    let (clock, skew) = (PodClock::default(), Duration::from_secs(seconds_ahead.unsigned_abs()));
    clock.correct(if seconds_ahead > 0 { SystemTime::now() + skew } else { SystemTime::now() - skew });
    let store = Skewed { store: store.clone(), clock, ears: Default::default() };
    let ears = store.ears.clone();
    let cache = Cache::builder().store(store).store_timeout(HOUR).build().unwrap();
    connected(&cache).await;
    let items = Items::new(cache, sync_for(secs(600)).stale(secs(600)), origin);
    (items.with(|named| named.tags(|key| [format!("item:{key}")])), ears)
}

#[tokio::test]
async fn no_invalidation_or_mark_is_lost_however_wrong_the_writers_clock_is() {
    let with_skew = async |seconds_ahead| {
        let (store, origin) = (MemoryStore::new(), Origin::default());
        let (writer, _) = pod(&store, seconds_ahead, &origin).await;
        for key in 0..4 {
            let (filler, _) = pod(&store, 0, &origin).await;
            filler.get(key).await;
            filler.cache.shutdown().await;
            let new = origin.write();
            match key {
                0 => writer.named.invalidate(&key).await,
                1 => writer.cache.invalidate_tag("item:1").await,
                2 => writer.named.mark_stale(&key).await,
                _ => writer.cache.mark_tag_stale("item:3").await,
            }
            .unwrap();
            let (reader, _) = pod(&store, 0, &origin).await;
            let first = reader.get(key).await;
            assert!(
                first == new || key >= 2 && reader.counts().stale_served == 1,
                "{seconds_ahead} s ahead, key {key}"
            );
            reader.cache.shutdown().await;
        }
    };
    tokio::join!(with_skew(0), with_skew(60), with_skew(-60), with_skew(10_000), with_skew(-10_000));
}

#[tokio::test]
async fn a_write_waits_for_a_pod_whose_place_has_ended_by_the_writers_clock_alone() {
    for seconds_ahead in [60, -60] {
        let (store, origin) = (MemoryStore::new(), Origin::default());
        let ((writer, _), (reader, ears)) = (pod(&store, seconds_ahead, &origin).await, pod(&store, 0, &origin).await);
        writer.cache.invalidate_tag("other").await.unwrap();
        eventually("it serves from memory", async || (reader.get(1).await, reader.counts().hits > 0).1).await;

        let _deaf = ears.lock().await;
        let new = origin.write();
        writer.cache.invalidate_tag("item:1").await.unwrap();
        assert_eq!(soon(reader.get(1)).await, new);
    }
}

#[tokio::test]
async fn a_pod_that_died_is_taken_off_the_roster() {
    let (store, origin) = (MemoryStore::new(), Origin::default());
    let ((writer, _), (dead, ears)) = (pod(&store, 60, &origin).await, pod(&store, 0, &origin).await);
    eventually("it serves from memory", async || (dead.get(1).await, dead.counts().hits > 0).1).await;
    let _deaf = ears.lock().await;
    let parts = Vec::from_iter((0..16).map(|part| format!("cache#1:control:roster:{part}")));
    let places = async || {
        let records = store.read(&parts).await.unwrap().records;
        records.iter().flatten().map(|part| part.bytes.windows(5).filter(|it| it == b"until").count()).sum::<usize>()
    };
    eventually("both are listed", async || places().await == 2).await;
    eventually("one is left", async || writer.cache.invalidate_tag("any").await.is_ok() && places().await == 1).await;
}

/// The server's time is right, and the pod's is not.
#[tokio::test]
async fn doctor_names_a_pod_whose_clock_the_server_has_corrected() {
    let (pod, _) = pod(&MemoryStore::new(), -100, &Origin::default()).await;
    let findings = pod.cache.fleet().doctor().await.unwrap();
    let clocks = findings.iter().find(|finding| finding.check == "clocks").unwrap();
    assert!(clocks.severity == Severity::Warning && clocks.detail.contains("s ahead of the store"), "{clocks:?}");
}
