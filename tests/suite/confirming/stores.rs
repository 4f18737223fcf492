//! The roll call on each real store.

use std::sync::Arc;
use std::time::Duration;

use cache_core::store::{Snapshot, Store, StoreError, Swap};
use cache_core::testing::MemoryStore;
use cache_core::{Cache, Confirm};
use test_servers::{Cluster, Flow, Proxy, Redis};
use tokio::sync::RwLock;

use crate::support::*;

/// Whether any write has had to wait long for a pod, or for its place on the roster to end.
async fn has_delayed_writes(cache: &Cache) -> bool {
    cache.fleet().survey().await.unwrap().pods.iter().any(|pod| pod.delayed_writes > 0)
}

on_each! { [redis, cluster, oldest_redis, serverless, enterprise, postgres, sqlite]
    async fn each_pod_sees_each_write_at_once(fleet) {
        let origin = Origin::default();
        let pods: [Items; 3] = fleet.pods(&sync_for(HOUR), &origin).await;
        for round in 0..24 {
            let (writer, version) = (&pods[round % 3], origin.write());
            match round % 4 {
                0 => writer.named.invalidate(&7).await.unwrap(),
                1 => writer.named.set(&7, version).await.unwrap(),
                _ => writer.cache.invalidate_tag("all").await.unwrap(),
            }
            for reader in pods.iter().rev() {
                assert_eq!(reader.get(7).await, version, "round {round}");
            }
        }
    }
}

/// `path` leads from the reader to the store.
async fn the_write_waits_for_held_notices(writer: &Items, reader: &Items, path: &[Proxy], origin: &Origin) {
    connected(&reader.cache).await;
    for (key, held) in (0..).zip(path) {
        let before = reader.get(key).await;
        held.set_messages(Flow::Held);
        let version = origin.write();
        let mut write = Box::pin(writer.cache.invalidate_tag("all"));
        assert!(tokio::time::timeout(ms(300), &mut write).await.is_err(), "it did not wait");
        held.set_messages(Flow::Open);
        write.await.unwrap();
        assert!(reader.get(key).await == version && before < version);
    }
}

#[tokio::test]
async fn a_write_waits_while_a_pods_notices_are_held() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let path = [Proxy::to(fleet.server().port).await];
    let reader = Items::new(fleet.builder().redis(path[0].url()).build().unwrap(), sync_for(HOUR), &origin);
    let writer = fleet.pod(&sync_for(HOUR), &origin).await;
    the_write_waits_for_held_notices(&writer, &reader, &path, &origin).await;
    assert!(has_delayed_writes(&writer.cache).await);
}

#[tokio::test]
async fn in_a_cluster_it_waits_for_the_notices_of_every_node() {
    let (cluster, origin) = (Cluster::start(), Origin::default());
    let path = Proxy::to_cluster(&cluster).await;
    let pod = |urls| Cache::builder().store_timeout(secs(10)).redis_cluster(urls).build().unwrap();
    let [writer, reader] =
        [cluster.urls(), vec![path[0].url()]].map(|urls| Items::new(pod(urls), sync_for(HOUR), &origin));
    connected(&writer.cache).await;
    the_write_waits_for_held_notices(&writer, &reader, &path, &origin).await;
}

#[tokio::test]
async fn a_pod_that_hears_a_node_and_cannot_call_it_drops_off_the_roster() {
    let (cluster, origin) = (Cluster::start(), Origin::default());
    let path = Proxy::to_cluster(&cluster).await;
    let pod = |urls| Items::new(Cache::builder().redis_cluster(urls).build().unwrap(), sync_for(HOUR), &origin);
    let (writer, reader) = (pod(cluster.urls()), pod(vec![path[0].url()]));
    assert_eq!((writer.get(7).await, reader.get(7).await), (1, 1));
    connected(&reader.cache).await;
    // The first node has slot 0, and so the roster.
    path[1].set_replies(Flow::Held);

    let key = cluster.nodes[0].keys("*:control:roster").remove(0);
    eventually("only the writer is listed", async || {
        _ = writer.cache.invalidate_tag("all").await;
        cluster.nodes[0].run::<usize>(&format!("HLEN {key}")) == 2
    })
    .await;
}

#[tokio::test]
async fn behind_a_proxy_a_pod_that_subscribes_again_does_not_answer_for_what_it_missed() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let path = Proxy::to(fleet.server().port).await;
    let pod = |url| Items::new(fleet.builder().redis_proxy(url).build().unwrap(), sync_for(HOUR), &origin);
    let (writer, reader) = (pod(fleet.server().url()), pod(path.url()));
    assert_eq!((writer.get(7).await, reader.get(7).await), (1, 1));
    path.set_messages(Flow::Cut);
    until("the subscription ends", || fleet.server().run::<Vec<String>>("PUBSUB CHANNELS *:pod:0*").len() == 1).await;
    origin.write();

    // The pod subscribes while the write waits, and gets no reply to the command that records that.
    path.set_replies_of_open_connections(Flow::Held);
    let resubscribe = async {
        until("the tag is gone", || fleet.server().keys("*:tag").len() == 1).await;
        path.set_messages(Flow::Open);
    };
    tokio::join!(writer.cache.invalidate_tag("all"), resubscribe).0.unwrap();
    let read = reader.spawn_get(7);
    settle().await;
    path.set_replies_of_open_connections(Flow::Open);
    assert_eq!(value_of(read).await, 2);
}

#[tokio::test]
async fn a_cache_that_is_dropped_or_shut_down_leaves_the_roster() {
    let redis = Redis::start();
    let is_listed = |name: &str| {
        let now: (u64, u64) = redis.run("TIME");
        let is_held = |until: &str| until.parse::<u64>().unwrap() > now.0 * 1_000 + now.1 / 1_000;
        let places: Vec<String> = redis.run("HVALS cache:control:roster");
        places.iter().any(|place| place.strip_suffix(name).is_some_and(|until| is_held(until.trim())))
    };
    let start = |name: &str| Cache::builder().redis(redis.url()).pod_name(name).build().unwrap();
    let (closing, dropped) = (start("closing"), start("dropped"));
    until("both are listed", || is_listed("closing") && is_listed("dropped")).await;
    closing.shutdown().await;
    assert!(!is_listed("closing"));

    let commands = redis.monitor();
    drop(dropped);
    let leaving = tokio::task::spawn_blocking(move || { commands }.any(|line| line.ends_with(r#""dropped" "0""#)));
    assert!(soon(leaving).await.unwrap());
}

#[tokio::test]
async fn a_damaged_roster_fails_no_write() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let [writer, reader] = fleet.pods(&sync_for(HOUR), &origin).await;
    let far_ahead = format!("HSET cache:control:roster {:032x} 99999999999999", 7);
    for damage in ["SET cache:control:roster text", "HSET cache:control:roster junk junk", &far_ahead] {
        reader.get(7).await;
        fleet.server().run::<()>(damage);
        let version = origin.write();
        soon(writer.cache.invalidate_tag("all")).await.unwrap();
        assert_eq!(reader.get(7).await, version, "{damage}");
    }
    assert_eq!(fleet.server().run::<usize>("HLEN cache:control:roster"), 3);
}

/// One pod's way to a store. Its reads of the log, or of the roster, wait while that lock is held.
#[derive(Clone, Default)]
struct Path {
    store: MemoryStore,
    log: Arc<RwLock<()>>,
    roster: Arc<RwLock<()>>,
    /// What each swap takes.
    distance: Duration,
}

impl Path {
    /// A writer, and a reader on this path that has item 7 in memory.
    async fn pods(&self, origin: &Origin) -> [Items; 2] {
        let pods = [Self { store: self.store.clone(), ..Self::default() }, self.clone()].map(|path| {
            Items::new(Cache::builder().store(path).store_timeout(HOUR).build().unwrap(), sync_for(HOUR), origin)
        });
        assert_eq!((pods[0].get(7).await, pods[1].get(7).await), (1, 1));
        pods
    }
}

impl Store for Path {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        for (part, lock) in [(":log", &self.log), (":roster", &self.roster)] {
            if keys.iter().any(|key| key.contains(part)) {
                drop(lock.read().await);
            }
        }
        self.store.read(keys).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        if !self.distance.is_zero() {
            tokio::time::sleep(self.distance).await;
        }
        self.store.swap(swaps).await
    }
}

#[tokio::test]
async fn a_pod_that_stops_reading_the_log_delays_one_write_and_serves_nothing_old() {
    let (path, origin) = (Path::default(), Origin::default());
    let [writer, reader] = path.pods(&origin).await;
    let deaf = path.log.write().await;
    for version in 2..8 {
        origin.write();
        writer.cache.invalidate_tag("all").await.unwrap();
        assert_eq!(reader.get(7).await, version);
    }
    drop(deaf);
    // The second may have come just before the pod's place ended.
    let pods = writer.cache.fleet().survey().await.unwrap().pods;
    assert!((1..=2).contains(&pods.iter().map(|pod| pod.delayed_writes).sum::<u64>()), "{pods:?}");
}

#[tokio::test]
async fn a_pod_that_gets_back_on_the_roster_first_hears_what_it_missed() {
    let (path, origin) = (Path::default(), Origin::default());
    let [writer, reader] = path.pods(&origin).await;
    // The pod's place ends while it goes on hearing. It then tries for a new one, which is held too.
    let unlisted = path.roster.write().await;
    tokio::time::sleep(ms(2_700)).await;
    let deaf = path.log.write().await;
    origin.write();
    writer.cache.invalidate_tag("all").await.unwrap();
    drop(unlisted);

    let calls = async {
        loop {
            assert_eq!(reader.get(7).await, 2);
            settle().await;
        }
    };
    _ = tokio::time::timeout(ms(1_000), calls).await;
    drop(deaf);
    assert_eq!(reader.get(7).await, 2);
}

#[tokio::test]
async fn a_distant_pod_gets_its_turn_at_the_log_beside_a_busy_one_that_is_near() {
    let path = Path { distance: ms(40), ..Path::default() };
    let [near, distant] = path.pods(&Origin::default()).await;
    let keep_writing = Confirm::Store.scope(async {
        loop {
            near.cache.invalidate_tag("busy").await.unwrap();
        }
    });
    tokio::select! {
        () = keep_writing => {}
        written = distant.cache.invalidate_tag("all") => written.unwrap(),
    }
}
