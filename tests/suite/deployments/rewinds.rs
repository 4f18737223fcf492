//! A Redis that goes back in time, and what only looks like that.

use cache_core::fleet::Target;
use cache_core::{Named, depends_on};
use test_servers::{Flow, Proxy, Sentinel};

use super::*;

/// One key for each way to invalidate.
const CHANGED: [u64; 6] = [1, 2, 3, 4, 5, 6];
const UNTOUCHED: u64 = 9;

/// The entries that a store holds before it is copied, and the changes that the copy lacks. Other stores use it too.
pub struct Scene {
    origin: Origin,
}

fn entries(pod: &Items, name: &str) -> Named<u64, u64> {
    pod.cache.named(name, sync_for(HOUR))
}

impl Scene {
    pub async fn fill(pod: &Items, origin: &Origin) -> Self {
        let scene = Self { origin: origin.clone() };
        assert_eq!(scene.read(pod).await, [1; 8]);
        assert_eq!(pod.get(UNTOUCHED).await, 1);
        scene
    }

    /// The keys in [`CHANGED`], an entry of a name that is purged, and one with a late tag.
    async fn read(&self, pod: &Items) -> Vec<u64> {
        let mut values = Vec::new();
        for key in CHANGED {
            values.push(pod.get(key).await);
        }
        let load = || self.origin.clone().load();
        values.push(entries(pod, "purged").get_or_load_borrowed(&7, load).await.unwrap());
        let load_late = async || load().await.inspect(|_| depends_on("late"));
        values.push(entries(pod, "late").get_or_load_borrowed(&7, load_late).await.unwrap());
        values
    }

    pub async fn change(&self, writer: &Items) {
        let written = self.origin.write();
        writer.named.invalidate(&1).await.unwrap();
        writer.cache.invalidate_tag("item:2").await.unwrap();
        writer.named.mark_stale(&3).await.unwrap();
        writer.cache.mark_tag_stale("item:4").await.unwrap();
        writer.named.set(&5, written).await.unwrap();
        writer.cache.invalidate_tags(["item:6", "late"]).await.unwrap();
        writer.cache.invalidate_name("purged").await.unwrap();
    }

    /// A pod that knows nothing of the past must come to read every change, and still find what did not change.
    pub async fn expect_repair(&self, newcomer: &Items) {
        eventually("every change is back", async || self.read(newcomer).await == [2; 8]).await;
        assert_eq!(newcomer.get(UNTOUCHED).await, 1, "the namespace was invalidated");
    }

    /// The same, for a store that has gone back further than any pod can tell.
    pub async fn expect_flush(&self, newcomer: &Items) {
        eventually("the namespace is invalidated", async || newcomer.get(UNTOUCHED).await == 2).await;
        assert_eq!(self.read(newcomer).await, [2; 8]);
    }
}

/// Waits until every pod has noted all that it has made or heard, which is when no position changes any more.
async fn noted(servers: &[Redis]) {
    let positions = || {
        let of_server = |server: &Redis| {
            let keys = server.keys("*:timeline");
            Vec::from_iter(keys.iter().map(|key| server.run::<Vec<String>>(&format!("HVALS {key}"))))
        };
        Vec::from_iter(servers.iter().map(of_server))
    };
    eventually("the positions are noted", async || {
        let before = positions();
        tokio::time::sleep(ms(700)).await;
        before.iter().all(|hashes| !hashes.is_empty()) && before == positions()
    })
    .await;
}

async fn save(redis: &Redis) {
    noted(std::slice::from_ref(redis)).await;
    redis.run::<()>("SAVE");
}

async fn reconnected(pod: &Items) {
    eventually("it reaches Redis", async || pod.named.peek(&1_000).await.is_ok()).await;
    connected(&pod.cache).await;
}

type Connect = fn(CacheBuilder, String) -> CacheBuilder;

#[tokio::test]
async fn a_restart_from_a_snapshot_brings_back_nothing_that_a_pod_made_or_heard() {
    let ways: [(Connect, bool); 3] =
        [(CacheBuilder::redis, false), (CacheBuilder::redis, true), (CacheBuilder::redis_proxy, true)];
    for (connect, is_only_heard) in ways {
        let (mut redis, origin) = (Redis::start(), Origin::default());
        let builder = connect(Cache::builder(), redis.url());
        let survivor = pod(&builder, &origin).await;
        let writer = if is_only_heard { pod(&builder, &origin).await } else { survivor.clone() };
        let scene = Scene::fill(&survivor, &origin).await;
        save(&redis).await;
        scene.change(&writer).await;
        if is_only_heard {
            survivor.hear(&writer).await;
            writer.cache.shutdown().await;
        }
        redis.restart();
        scene.expect_repair(&pod(&builder, &origin).await).await;
    }
}

#[tokio::test]
async fn an_invalidation_that_is_lost_before_its_position_is_noted_is_repeated() {
    let (mut redis, origin) = (Redis::start(), Origin::default());
    let path = Proxy::to(redis.port).await;
    let survivor = pod(&Cache::builder().redis(path.url()), &origin).await;
    survivor.get(7).await;
    save(&redis).await;
    // A position is noted only after an echo.
    path.set_messages(Flow::Held);
    origin.write();
    survivor.cache.invalidate_tag("item:7").await.unwrap();
    redis.restart();
    path.set_messages(Flow::Open);
    let newcomer = pod(&Cache::builder().redis(redis.url()), &origin).await;
    eventually("it is repeated", async || newcomer.get(7).await == 2).await;
}

#[tokio::test]
async fn the_read_that_finds_the_connection_broken_gets_no_old_value() {
    let (mut redis, origin) = (Redis::start(), Origin::default());
    let path = Proxy::to(redis.port).await;
    let survivor = pod(&Cache::builder().redis(path.url()), &origin).await;
    survivor.get(7).await;
    save(&redis).await;
    origin.write();
    survivor.cache.invalidate_tag("item:7").await.unwrap();
    // A connection that closes within its first second counts as an outage, and the read would not wait.
    noted(std::slice::from_ref(&redis)).await;

    path.set_all(Flow::Held);
    let read = survivor.spawn_get(7);
    until("the read is on its way", || path.has_held(b"item")).await;
    redis.restart();
    path.redirect(redis.port);
    path.set_all(Flow::Open);
    assert_eq!(value_of(read).await, 2);
    assert_eq!(survivor.counts().leases_acquired, 2, "it did not use the new connection");
}

#[tokio::test]
async fn a_purge_of_the_namespace_outlasts_a_restart() {
    for is_mark in [false, true] {
        let (mut redis, origin) = (Redis::start(), Origin::default());
        let builder = Cache::builder().redis(redis.url());
        let survivor = pod(&builder, &origin).await;
        let scene = Scene::fill(&survivor, &origin).await;
        save(&redis).await;
        origin.write();
        let fleet = survivor.cache.fleet().timeout(secs(20));
        if is_mark { fleet.mark_stale(Target::all()).await } else { fleet.purge(Target::all()).await }.unwrap();
        noted(std::slice::from_ref(&redis)).await;
        redis.restart();
        scene.expect_flush(&pod(&builder, &origin).await).await;
    }
}

#[tokio::test]
async fn a_sentinel_failover_to_a_replica_that_was_behind_brings_back_nothing() {
    let (group, origin) = (Sentinel::start(), Origin::default());
    let builder = Cache::builder().redis_sentinel([group.sentinel.url()], Sentinel::SERVICE);
    let survivor = pod(&builder, &origin).await;
    let scene = Scene::fill(&survivor, &origin).await;
    noted(&group.servers[..1]).await;
    group.servers[0].wait_for_replica();
    group.servers[1].cut_off_from(&group.servers[0]);
    scene.change(&survivor).await;
    group.fail_over_as_it_is();
    scene.expect_repair(&pod(&builder, &origin).await).await;
}

#[tokio::test]
async fn an_address_that_moves_to_a_replica_that_was_behind_brings_back_nothing() {
    let (old, origin) = (Redis::start(), Origin::default());
    let new = Redis::with(&format!("replicaof 127.0.0.1 {}", old.port));
    let address = Proxy::to(old.port).await;
    let builder = Cache::builder().redis(address.url());
    let survivor = pod(&builder, &origin).await;
    let scene = Scene::fill(&survivor, &origin).await;
    noted(std::slice::from_ref(&old)).await;
    old.wait_for_replica();
    new.run::<()>("REPLICAOF NO ONE");
    scene.change(&survivor).await;
    address.move_to(new.port);
    scene.expect_repair(&pod(&builder, &origin).await).await;
}

#[tokio::test]
async fn an_address_that_moves_to_an_empty_server_loses_nothing_that_still_went_to_the_old_one() {
    let (old, new, origin) = (Redis::start(), Redis::start(), Origin::default());
    let address = Proxy::to(old.port).await;
    let straggler = pod(&Cache::builder().redis(address.url()), &origin).await;
    noted(std::slice::from_ref(&old)).await;
    let newcomer = pod(&Cache::builder().redis(new.url()), &origin).await;
    let scene = Scene::fill(&newcomer, &origin).await;
    scene.change(&straggler).await;
    noted(std::slice::from_ref(&old)).await;
    address.move_to(new.port);
    scene.expect_repair(&newcomer).await;
}

#[tokio::test]
async fn a_cluster_whose_shards_fail_over_or_restart_from_snapshots_brings_back_nothing() {
    let (mut cluster, origin) = (Cluster::start(), Origin::default());
    let replica = cluster.add_replica_of(0);
    let builder = Cache::builder().redis_cluster(cluster.urls());
    let survivor = pod(&builder, &origin).await;
    let scene = Scene::fill(&survivor, &origin).await;
    noted(&cluster.nodes[..3]).await;
    cluster.nodes[0].wait_for_replica();
    cluster.nodes[replica].cut_off_from(&cluster.nodes[0]);
    cluster.nodes[1..3].iter().for_each(|node| node.run("SAVE"));
    scene.change(&survivor).await;

    cluster.nodes[0].process.kill();
    cluster.nodes[replica].run::<()>("CLUSTER FAILOVER TAKEOVER");
    let knows_successor = |node: &Redis| {
        node.run::<String>("CLUSTER NODES").matches(" 0-5460").count() == 1
            && !node.run::<String>("CLUSTER NODES").contains("slave")
    };
    until("all know the new primary", || cluster.nodes[1..].iter().all(knows_successor)).await;
    cluster.nodes[1..3].iter_mut().for_each(Redis::restart);
    scene.expect_repair(&pod(&builder, &origin).await).await;
}

#[tokio::test]
async fn a_server_that_goes_back_behind_an_open_connection_is_noticed_by_the_heartbeat() {
    let (redis, origin) = (Redis::with("enable-debug-command yes"), Origin::default());
    let builder = Cache::builder().redis(redis.url());
    let survivor = pod(&builder, &origin).await;
    let scene = Scene::fill(&survivor, &origin).await;
    save(&redis).await;
    scene.change(&survivor).await;
    noted(std::slice::from_ref(&redis)).await;
    redis.run::<()>("DEBUG RELOAD NOSAVE");
    scene.expect_repair(&survivor).await;
}

#[tokio::test]
async fn a_pod_that_cannot_tell_what_was_lost_invalidates_the_namespace() {
    for cause in ["it is younger than the copy", "it missed notices", "too many", "the copy has no timeline"] {
        let (mut redis, origin) = (Redis::start(), Origin::default());
        let builder = Cache::builder().redis(redis.url());
        let first = pod(&builder, &origin).await;
        let scene = Scene::fill(&first, &origin).await;
        save(&redis).await;
        origin.write();
        let mut survivor = first.clone();
        match cause {
            "it is younger than the copy" => {
                first.cache.shutdown().await;
                survivor = pod(&builder, &origin).await;
            }
            "it missed notices" => {
                let positions = || redis.run::<Vec<String>>("HVALS cache:control:timeline");
                let before = positions();
                redis.run::<()>("CLIENT KILL TYPE pubsub");
                until("it has noted the gap", || positions() != before).await;
            }
            "too many" => first.cache.invalidate_tags((0..15_000).map(|tag| format!("t{tag}"))).await.unwrap(),
            _ => redis::pipe().del("cache:control:timeline").cmd("SAVE").exec(&mut redis.connect().unwrap()).unwrap(),
        }
        until("it listens", || redis.run::<Vec<String>>("PUBSUB CHANNELS *:pod:0*").len() == 1).await;
        noted(std::slice::from_ref(&redis)).await;
        redis.restart();
        scene.expect_flush(&pod(&builder, &origin).await).await;
        drop(survivor);
    }
}

#[tokio::test]
async fn a_reconnect_an_eviction_and_an_empty_restart_repeat_nothing() {
    for fault in ["reconnect", "eviction", "eviction while it is away", "empty restart"] {
        let (mut redis, origin, logs) = (Redis::start(), Origin::default(), Logs::capture());
        let path = Proxy::to(redis.port).await;
        let survivor = pod(&Cache::builder().redis(path.url()), &origin).await;
        let other = pod(&Cache::builder().redis(redis.url()), &origin).await;
        survivor.cache.invalidate_all().await.unwrap();
        survivor.named.set(&7, 70).await.unwrap();
        noted(std::slice::from_ref(&redis)).await;

        if fault != "eviction" {
            path.set_all(Flow::Cut);
            until("it is cut off", || *survivor.cache.health().connection() != Connection::Connected).await;
        }
        if fault == "empty restart" {
            redis.restart();
            eventually("the other pod is back", async || other.named.set(&7, 70).await.is_ok()).await;
        } else if fault != "reconnect" {
            redis.run::<()>("DEL cache:control:timeline");
        }
        noted(std::slice::from_ref(&redis)).await;
        path.set_all(Flow::Open);
        reconnected(&survivor).await;
        noted(std::slice::from_ref(&redis)).await;
        let newcomer = pod(&Cache::builder().redis(redis.url()), &origin).await;
        assert_eq!((newcomer.get(7).await, logs.count("back in time")), (70, 0), "{fault}");
    }
}

#[tokio::test]
async fn a_shard_that_restarts_empty_costs_the_others_nothing() {
    let (mut cluster, origin) = (Cluster::start(), Origin::default());
    let builder = Cache::builder().redis_cluster(cluster.urls());
    let survivor = pod(&builder, &origin).await;
    values_of((0..30).map(|key| survivor.spawn_get(key)).collect()).await;
    noted(&cluster.nodes).await;
    let versions = |cluster: &Cluster| cluster.nodes[0].keys("*:versions").len();
    let before = versions(&cluster);
    cluster.nodes[1].restart();
    noted(&cluster.nodes).await;
    reconnected(&survivor).await;
    assert!(before > 0 && versions(&cluster) == before);
}

#[tokio::test]
async fn the_positions_of_pods_that_are_long_gone_are_dropped() {
    let redis = Redis::start();
    let builder = Cache::builder().redis(redis.url());
    let _first = pod(&builder, &Origin::default()).await;
    let timeline = "cache:control:timeline";
    let gone = redis::cmd("HSET").arg(timeline).arg(&["gone", "5 1000", "swept", "1000"]).take();
    gone.exec(&mut redis.connect().unwrap()).unwrap();
    let _second = pod(&builder, &Origin::default()).await;
    let fields: Vec<String> = redis.run(&format!("HKEYS {timeline}"));
    assert!(fields.len() == 4 && !fields.contains(&"gone".to_owned()), "{fields:?}");
}
