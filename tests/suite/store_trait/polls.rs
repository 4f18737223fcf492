//! How often the pods call their store. A unit is what DynamoDB bills: 4 KB of a read, or 1 KB of a write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use cache_core::Cache;
use cache_core::store::{PodClock, Snapshot, Store, StoreError, Swap};
use cache_core::testing::MemoryStore;
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, watch};
use tokio::time::sleep;

use crate::support::*;

const PODS: usize = 4;

/// What an item has beside its key and its bytes.
const ITEM_OVERHEAD: usize = 70;

#[derive(Clone, Default)]
struct Meter {
    store: MemoryStore,
    /// The units of reads and of writes, by key.
    units: Arc<Mutex<BTreeMap<String, [usize; 2]>>>,
    /// Set if the store wakes its pods.
    appends: Option<watch::Sender<()>>,
}

struct Path(Meter, Option<AsyncMutex<watch::Receiver<()>>>);

impl Store for Path {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let records = self.0.store.read(keys).await?.records;
        for (key, record) in keys.iter().zip(&records) {
            self.0.count(key, 0, record.as_ref().map_or(0, |record| record.bytes.len()));
        }
        Ok(PodClock::default().snapshot(records))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let made = self.0.store.swap(swaps).await;
        for swap in swaps {
            let length =
                if let Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } = swap { bytes.len() } else { 0 };
            self.0.count(swap.key(), 1, length);
            self.0.appends.iter().filter(|_| swap.key().ends_with(":log")).for_each(|appends| appends.send_replace(()));
        }
        made
    }

    async fn changed(&self, _: &str) {
        match &self.1 {
            Some(appends) => appends.lock().await.changed().await.unwrap(),
            None => std::future::pending().await,
        }
    }

    fn poll_interval(&self) -> Duration {
        ms(50)
    }
}

impl Meter {
    fn count(&self, key: &str, kind: usize, length: usize) {
        self.units.lock().entry(key.to_owned()).or_default()[kind] +=
            (key.len() + length + ITEM_OVERHEAD).div_ceil([4_096, 1_024][kind]);
    }

    async fn pods(&self, origin: &Origin) -> Vec<Items> {
        let pod = async |_| {
            let path = Path(self.clone(), self.appends.as_ref().map(|appends| appends.subscribe().into()));
            let cache = Cache::builder().store(path).store_timeout(HOUR).build().unwrap();
            connected(&cache).await;
            Items::new(cache, sync_for(HOUR), origin).with(|named| named.tags(|key| [format!("item:{key}")]))
        };
        join_all((0..PODS).map(pod)).await
    }

    /// The units a second for each pod: of all reads, of all writes, and of the reads of the busiest record.
    async fn during(&self, what: &str, work: impl Future) -> [f64; 3] {
        self.units.lock().clear();
        let began = Instant::now();
        work.await;
        let units = self.units.lock();
        let of_kind = |kind: usize| units.values().map(move |units| units[kind]);
        let rates = [of_kind(0).sum(), of_kind(1).sum(), of_kind(0).max().unwrap()];
        let seconds = began.elapsed().as_secs_f64();
        println!("{what}, in {seconds:.1} s: {rates:?}, of which the log's head has {:?}", units["cache#1:log"]);
        rates.map(|units| units as f64 / seconds / PODS as f64)
    }
}

/// With `--nocapture` it prints the counts.
#[tokio::test]
async fn a_hundred_pods_would_stay_within_the_reads_of_one_item_and_idle_ones_poll_less() {
    let (meter, origin) = (Meter::default(), Origin::default());
    let pods = meter.pods(&origin).await;
    sleep(secs(6)).await;
    let [.., idle] = meter.during("idle", sleep(secs(5))).await;
    assert!(idle < 6.0, "{idle}");

    let (load, gate) = pods[0].get_held(0).await;
    let waiters = Vec::from_iter(pods[1..].iter().map(|pod| pod.spawn_get(0)));
    let [.., waiting] = meter.during("waiting for a load", sleep(secs(3))).await;
    gate.open();
    values_of(waiters.into_iter().chain([load]).collect()).await;

    let write = async |pod: &Items| {
        for key in 0..25 {
            pod.cache.invalidate_tag(format!("item:{key}")).await.unwrap();
        }
    };
    meter.during("100 invalidations", join_all(pods.iter().map(write))).await;
    // Each pod's polls are a part of these. The rest grows with the invalidations, and not with the pods.
    let [reads, writes] = meter.units.lock()["cache#1:log"];
    assert!(100.0 * waiting < 2_100.0 && reads < 1_000 && writes < 2_000, "{waiting} {reads} {writes}");
    meter.during("100 misses", join_all((1..=100).map(|key| pods[0].get(key)))).await;
}

#[tokio::test]
async fn pods_that_the_store_wakes_poll_less_still_and_miss_nothing_when_it_stops() {
    let (meter, origin) = (Meter { appends: Some(watch::Sender::new(())), ..Meter::default() }, Origin::default());
    let pods = meter.pods(&origin).await;
    pods[0].get(1).await;
    sleep(ms(200)).await;
    let [.., polls] = meter.during("woken", sleep(secs(3))).await;
    assert!(polls < 3.5, "{polls}");

    for writer in [meter.clone(), Meter { appends: None, ..meter.clone() }] {
        let (writer, new) =
            (Cache::builder().store(Path(writer, None)).store_timeout(HOUR).build().unwrap(), origin.write());
        connected(&writer).await;
        writer.invalidate_tag("item:1").await.unwrap();
        assert_eq!(pods[0].get(1).await, new);
    }
}
