//! Pods that reach one server in different ways.

use test_servers::Sentinel;

use super::*;

/// The newcomer must name both ways, confirm nothing and store nothing, and leave the first pod alone.
async fn expect_refusal(first: &Items, second: CacheBuilder, ways: [&str; 2], server: &Redis) -> Cache {
    let (cache, reason) = denial(second).await;
    let expected = format!("with `{}`, and would not hear one that uses `{}`", ways[0], ways[1]);
    assert!(reason.contains(&expected), "{reason}");
    assert!(cache.invalidate_tag("all").await.unwrap_err().to_string().contains(&expected));
    assert_eq!(Items::new(cache.clone(), sync_for(HOUR), &Origin::default()).get(7).await, 1);
    assert_eq!(server.keys("*:value"), [""; 0]);
    first.cache.invalidate_tag("all").await.unwrap();
    cache
}

#[tokio::test]
async fn the_second_way_to_one_server_is_refused_until_the_first_is_gone() {
    for is_proxy_first in [false, true] {
        let redis = Redis::start();
        let mut builders = [Cache::builder().redis(redis.url()), Cache::builder().redis_proxy(redis.url())];
        let mut ways = ["redis", "redis_proxy"];
        if is_proxy_first {
            builders.reverse();
            ways.reverse();
        }
        let [first, second] = builders;
        let first = pod(&first, &Origin::default()).await;
        let refused = expect_refusal(&first, second.clone(), ways, &redis).await;
        exercise(second.namespace("other")).await;

        // The pods that had the namespace get it back after a flush.
        redis.run::<()>("FLUSHALL");
        until("it is claimed again", || !redis.keys("cache:control:claim").is_empty()).await;
        assert_eq!(redis.run::<String>("GET cache:control:claim"), ways[0]);

        first.cache.shutdown().await;
        redis.run::<()>("FLUSHALL");
        connected(&refused).await;
        refused.invalidate_tag("all").await.unwrap();
    }
}

#[tokio::test]
async fn a_cluster_of_one_primary_is_not_shared_with_pods_that_take_it_for_a_proxy() {
    let node = Redis::with(&format!("cluster-enabled yes\ncluster-port {}", free_port()));
    node.run::<()>("CLUSTER ADDSLOTSRANGE 0 16383");
    until("the Cluster is up", || node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")).await;
    let cluster = || Cache::builder().redis_cluster([node.url()]);
    let proxy = || Cache::builder().redis_proxy(node.url());

    let first = pod(&cluster(), &Origin::default()).await;
    expect_refusal(&first, proxy(), ["redis_cluster", "redis_proxy"], &node).await;
    let first = pod(&proxy().namespace("other"), &Origin::default()).await;
    expect_refusal(&first, cluster().namespace("other"), ["redis_proxy", "redis_cluster"], &node).await;
}

#[tokio::test]
async fn a_pod_that_is_refused_does_not_trust_its_memory() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let _first = pod(&Cache::builder().redis(redis.url()), &origin).await;
    let (cache, _) = denial(Cache::builder().redis_proxy(redis.url()).max_disconnected(secs(1))).await;
    let refused = Items::new(cache, sync_for(HOUR), &origin);
    refused.get(7).await;
    origin.write();
    eventually("it loads again", async || refused.get(7).await == 2).await;
}

/// All that a running pod of release 0.2 shows is the time in the key of its generation.
#[tokio::test]
async fn a_pod_gives_way_to_one_that_makes_no_claim_and_stays_ready() {
    let redis = Redis::start();
    let serving = pod(&Cache::builder().redis_proxy(redis.url()), &Origin::default()).await;
    until("it gives way", || {
        let (seconds, _): (u64, u64) = redis.run("TIME");
        let beat = redis::cmd("SET").arg("cache:generation").arg(format!("abc {seconds}000")).take();
        beat.exec(&mut redis.connect().unwrap()).unwrap();
        format!("{:?}", serving.cache.health()).contains("with `redis`")
    })
    .await;
    assert!(serving.cache.health().is_ready() && serving.cache.invalidate_tag("all").await.is_err());
    connected(&serving.cache).await;
}

#[tokio::test]
async fn pods_that_ask_a_sentinel_and_pods_that_know_the_address_hear_each_other() {
    let (group, origin) = (Sentinel::start(), Origin::default());
    let asking = pod(&Cache::builder().redis_sentinel([group.sentinel.url()], Sentinel::SERVICE), &origin).await;
    let direct = pod(&Cache::builder().redis(group.servers[0].url()), &origin).await;
    asking.hear(&direct).await;
    direct.hear(&asking).await;
    assert_eq!((asking.get(7).await, direct.get(7).await, origin.loads()), (1, 1, 1));
}
