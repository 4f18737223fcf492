//! Redis's own clock, which jumps, and differs after a failover.

use test_servers::Haproxy;

use super::*;

const DAY: i64 = 86_400;

async fn short_lived(url: String, origin: &Origin) -> Items {
    let cache = pod(&Cache::builder().redis(url), origin).await.cache;
    Items::new(cache, sync_for(secs(2)), origin)
}

async fn clock_is_noted(redis: &Redis) {
    until("the pod has noted Redis's time", || !redis.keys("*:generation").is_empty()).await;
}

#[tokio::test]
#[ignore = "needs Redis 6.2 and faketime: tests/full servers"]
async fn a_jump_either_way_lengthens_no_lifetime() {
    for jump in [-DAY, DAY] {
        let redis = Redis::with_own_clock("");
        let origin = Origin::default();
        let pod = short_lived(redis.url(), &origin).await;
        clock_is_noted(&redis).await;
        pod.get(7).await;
        origin.write();
        redis.set_clock(jump);
        eventually("the value ends", async || pod.get(7).await == 2).await;
    }
}

#[tokio::test]
#[ignore = "needs Redis 6.2, faketime and HAProxy: tests/full servers"]
async fn a_value_ends_in_time_after_a_failover_to_a_slower_clock_though_no_pod_saw_it() {
    let old = Redis::oldest();
    let new = Redis::with_own_clock(&format!("replicaof 127.0.0.1 {}", old.port));
    new.set_clock(-DAY);
    let address = Haproxy::to(old.port);
    let origin = Origin::default();
    let before = short_lived(address.url(), &origin).await;
    clock_is_noted(&old).await;
    old.wait_for_replica();
    before.get(7).await;
    before.cache.shutdown().await;
    old.wait_for_replica();

    new.run::<()>("REPLICAOF NO ONE");
    address.move_to(new.port);
    origin.write();
    let after = short_lived(address.url(), &origin).await;
    eventually("the value ends", async || after.get(7).await == 2).await;
}

#[tokio::test]
#[ignore = "needs Redis 6.2 and faketime: tests/full servers"]
async fn a_jump_back_lengthens_no_lease_of_a_pod_that_died() {
    let redis = Redis::with_own_clock("");
    let mut loading = PodProcess::start(&redis, &["hang"]);
    let mut locking = PodProcess::start(&redis, &["hold"]);
    loading.expect("loading");
    locking.expect("held");
    clock_is_noted(&redis).await;
    loading.process.kill();
    locking.process.kill();
    redis.set_clock(-DAY);

    let successor = pod(&Cache::builder().redis(redis.url()), &Origin::default()).await;
    assert_eq!(successor.get(7).await, 1);
    assert_eq!(successor.counts().leases_acquired, 1);
    let _guard = successor.cache.lock("job", HOUR).acquire(secs(30)).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Redis 6.2 and faketime: tests/full servers"]
async fn a_jump_back_lengthens_no_back_off() {
    let redis = Redis::with_own_clock("");
    let origin = Origin::default();
    let pod = pod(&Cache::builder().redis(redis.url()), &origin).await;
    clock_is_noted(&redis).await;
    pod.get(7).await;
    pod.named.mark_stale(&7).await.unwrap();
    origin.fail_with(std::io::ErrorKind::Other);
    pod.get(7).await;
    let value = redis.keys("*:value").remove(0);
    let is_backing_off = || redis.run::<Vec<String>>(&format!("HKEYS {value}")).iter().any(|it| it.starts_with("b:"));
    until("the refresh has failed", is_backing_off).await;

    redis.set_clock(-DAY);
    origin.fail_with(None);
    origin.write();
    eventually("it is refreshed", async || pod.get(7).await == 2).await;
}
