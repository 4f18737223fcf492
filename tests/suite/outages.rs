//! A Redis that is absent, frozen, full or demoted.

use std::time::Duration;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, Connection, Error, OnOutage, cached};
use futures_util::FutureExt;
use test_servers::{Flow, Proxy, Redis, free_port};
use tokio::time::{Instant, sleep};

use crate::support::*;

fn pod_on(url: String, origin: &Origin) -> Items {
    Items::new(Cache::builder().redis(url).build().unwrap(), sync_for(HOUR), origin)
}

async fn uses_redis(pod: &Items) {
    let (before, mut keys) = (pod.counts().leases_acquired, 1000 + pod.counts().misses..);
    eventually("it uses Redis", async || {
        pod.get(keys.next().unwrap()).await > 0 && pod.counts().leases_acquired > before
    })
    .await;
}

#[tokio::test]
async fn a_pod_that_starts_without_redis_loads_once_and_finds_redis_later() {
    let (port, origin) = (free_port(), Origin::default());
    let pod = pod_on(format!("redis://127.0.0.1:{port}"), &origin);
    let (leader, gate) = pod.get_held(7).await;
    let waiters = pod.spawn_waiters(7, 20).await;
    gate.open();
    assert_eq!(
        (value_of(leader).await, values_of(waiters).await, pod.get(7).await, origin.loads()),
        (1, vec![1; 20], 1, 1)
    );
    assert!(pod.cache.health().is_ready() && matches!(pod.cache.health().connection(), Connection::Unreachable { .. }));

    let mut redis = Redis::on(port, "redis-server", "");
    uses_redis(&pod).await;
    redis.restart();
    uses_redis(&pod).await;
}

#[tokio::test]
async fn calls_that_come_before_the_first_connection_wait_for_it() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let pods = [(); 8].map(|()| Items::new(fleet.builder().build().unwrap(), sync_for(HOUR), &origin));
    assert_eq!((values_of(pods.iter().map(|pod| pod.spawn_get(7)).collect()).await, origin.loads()), (vec![1; 8], 1));
}

#[tokio::test]
async fn a_frozen_redis_costs_one_deadline_and_then_nothing() {
    for is_frozen_from_the_start in [false, true] {
        let (redis, origin) = (Redis::start(), Origin::default());
        let pod = pod_on(redis.url(), &origin);
        if !is_frozen_from_the_start {
            uses_redis(&pod).await;
            connected(&pod.cache).await;
        }
        redis.process.pause();
        assert_eq!(values_of((0..20).map(|key| pod.spawn_get(key)).collect()).await, [1; 20]);
        // These are answered within one poll, also while the pod tries to connect again.
        for key in 20..60 {
            assert_eq!(pod.try_get(key).now_or_never().map(Result::unwrap), Some(1));
            sleep(ms(25)).await;
        }
        redis.process.resume();
        uses_redis(&pod).await;
    }
}

#[tokio::test]
async fn a_stall_of_the_pods_own_runtime_is_not_an_outage() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let pod = pod_on(redis.url(), &origin);
    uses_redis(&pod).await;
    let (before, mut call) = (pod.counts().leases_acquired, Box::pin(pod.try_get(7)));
    // Frozen, so that the reply cannot come within the call's first poll.
    redis.process.pause();
    assert!((&mut call).now_or_never().is_none());
    redis.process.resume();
    std::thread::sleep(ms(600));
    call.await.unwrap();
    assert_eq!(pod.counts().leases_acquired, before + 1);
}

#[tokio::test]
async fn traffic_during_an_outage_causes_no_reconnect_storm_and_one_warning() {
    let (redis, origin, logs) = (Redis::start(), Origin::default(), Logs::capture());
    let proxy = Proxy::to(redis.port).await;
    let pod = pod_on(proxy.url(), &origin);
    uses_redis(&pod).await;
    proxy.set_all(Flow::Cut);
    let (accepted, warned, began) = (proxy.connections_accepted(), logs.count("goes on without it"), Instant::now());
    for key in 0..1000 {
        pod.get(key).await;
        sleep(ms(1)).await;
    }
    let allowed = 10 + 4 * began.elapsed().as_secs() as usize;
    assert!(proxy.connections_accepted() - accepted <= allowed, "{}", proxy.connections_accepted() - accepted);
    assert_eq!(logs.count("goes on without it") - warned, 1, "{}", logs.text());
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_that_rejects_fails_its_misses_serves_its_hits_and_recovers() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache))]
    async fn cannot_fail(cache: &Cache) -> u8 {
        5
    }

    let (link, origin) = (MemoryStore::new().link(), Origin::default());
    let pod = Items::new(
        Cache::builder().memory(&link).on_outage(OnOutage::Reject).build().unwrap(),
        sync_for(HOUR),
        &origin,
    );
    pod.get(7).await;
    link.set_down(true);
    sleep(secs(5)).await;
    assert!(matches!(cache_error(&pod.try_get(8).await.unwrap_err()), Error::Unavailable { .. }));
    assert_eq!((pod.get(7).await, origin.loads(), pod.counts().rejected, cannot_fail(&pod.cache).await), (1, 1, 1, 5));
    assert!(!pod.cache.health().is_ready());
    link.set_down(false);
    assert_eq!(pod.get(8).await, 1);
}

#[tokio::test]
async fn an_invalidation_that_fails_is_reported_retried_and_honoured_meanwhile() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (b, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
    let a = pod_on(proxy.url(), &origin);
    assert_eq!([b.get(7).await, b.get(8).await], [1; 2]);
    connected(&a.cache).await;
    proxy.set_all(Flow::Cut);
    origin.write();
    assert!(matches!(a.named.invalidate(&7).await, Err(Error::Unavailable { .. })));
    assert!(a.cache.invalidate_tag("item:8").await.is_err());
    assert_eq!(a.get(7).await, 2);
    proxy.set_all(Flow::Open);
    connected(&a.cache).await;
    assert_eq!(a.get(8).await, 2);
    eventually("the retry arrives", async || b.get(7).await == 2).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_sends_what_it_owes_before_it_reads_and_owes_a_bounded_amount() {
    for failed in [1, 10_050] {
        let (store, origin) = (MemoryStore::new(), Origin::default());
        let link = store.link();
        let pod = Items::new(Cache::builder().memory(&link).build().unwrap(), sync_for(HOUR), &origin);
        assert_eq!([pod.get(0).await, pod.get(20_000).await], [1; 2]);
        link.set_down(true);
        origin.write();
        for key in 0..failed {
            pod.named.invalidate(&key).await.unwrap_err();
        }
        settle().await;
        link.set_down(false);
        assert_eq!(pod.get(0).await, 2);
        settle().await;
        assert_eq!(pod.get(20_000).await, if failed > 10_000 { 2 } else { 1 }, "too many become one for the namespace");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_invalidation_finishes_when_its_caller_is_dropped() {
    let (store, origin) = (MemoryStore::new(), Origin::default());
    let link = store.link();
    let [a, b] = [&link, &store.link()]
        .map(|link| Items::new(Cache::builder().memory(link).build().unwrap(), sync_for(HOUR), &origin));
    b.get(7).await;
    link.set_latency(ms(10));
    assert!(a.named.invalidate(&7).now_or_never().is_none());
    sleep(secs(1)).await;
    assert_eq!(b.named.peek(&7).await, Ok(None));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_commit_with_no_reply_enters_memory_only_if_nothing_has_invalidated_it() {
    for (is_invalidated, expected) in [(false, 1), (true, 2)] {
        let (link, origin) = (MemoryStore::new().link(), Origin::default());
        let pod = Items::new(Cache::builder().memory(&link).build().unwrap(), sync_for(HOUR), &origin);
        let (call, gate) = pod.get_held(7).await;
        origin.write();
        if is_invalidated {
            pod.named.invalidate(&7).await.unwrap();
        }
        link.lose_replies(true);
        gate.open();
        assert_eq!((value_of(call).await, pod.get(7).await), (1, expected));
    }
}

#[tokio::test]
async fn a_script_flush_between_lease_and_commit_loses_nothing() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let [a, b] = fleet.pods(&sync_for(HOUR), &origin).await;
    a.get(6).await;
    let (call, gate) = a.get_held(7).await;
    fleet.server().run::<()>("SCRIPT FLUSH");
    gate.open();
    assert_eq!((value_of(call).await, b.get(7).await, origin.loads()), (1, 1, 2));
}

#[tokio::test]
async fn a_full_redis_still_serves_and_invalidates_and_is_not_taken_for_a_holder() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let ([a, b], redis) = (fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await, fleet.server());
    assert_eq!([a.get(6).await, a.get(7).await], [1; 2]);
    redis.run::<()>("CONFIG SET maxmemory 1");
    let (keys, late) = (redis.keys("*{*").len(), fleet.pod(&sync_for(HOUR), &origin).await);
    assert_eq!((b.get(8).await, b.counts().leases_contended, redis.keys("*{*").len()), (1, 0, keys));
    assert_eq!((origin.write(), late.get(7).await), (2, 1));
    assert!(b.cache.lock("job", HOUR).acquire(Duration::ZERO).await.unwrap_err().to_string().contains("OOM"));
    a.named.mark_stale(&6).await.unwrap();
    a.cache.mark_tag_stale("all").await.unwrap();
    a.cache.invalidate_tag("item:7").await.unwrap();
    assert_eq!(b.get(7).await, 2);
    redis.run::<()>("CONFIG SET maxmemory 0");
    uses_redis(&b).await;
}

#[tokio::test]
async fn a_full_redis_still_gives_a_stand_in_and_keeps_waiters_waiting() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let [a, b, c] = fleet.pods(&sync_for(HOUR).stale_if_error(HOUR).lease(HOUR), &origin).await;
    a.get(6).await;
    a.named.mark_stale(&6).await.unwrap();
    let (leader, gate) = a.get_held(7).await;
    fleet.server().run::<()>("CONFIG SET maxmemory 1");
    let waiters = b.spawn_waiters(7, 1).await;
    fleet.server().run::<()>("CONFIG SET maxmemory 0");
    gate.open();
    assert_eq!((value_of(leader).await, values_of(waiters).await, origin.loads()), (1, vec![1], 2));

    fleet.server().run::<()>("CONFIG SET maxmemory 1");
    origin.fail_with(std::io::ErrorKind::Other);
    assert_eq!((c.get(6).await, origin.loads()), (1, 3));
}

async fn check_demoted_primary(start: fn() -> Redis) {
    let (redis, new_primary, origin) = (start(), start(), Origin::default());
    let pod = pod_on(redis.url(), &origin);
    uses_redis(&pod).await;
    redis.run::<()>(&format!("REPLICAOF 127.0.0.1 {}", new_primary.port));
    assert_eq!((pod.get(7).await, pod.counts().leases_contended), (1, 0));
    until("it says why", || format!("{:?}", pod.cache.health()).contains("read only")).await;
    redis.run::<()>("REPLICAOF NO ONE");
    uses_redis(&pod).await;
}

mod a_demoted_primary_is_left_until_it_takes_writes_again {
    use super::*;

    test_servers::test_on!(redis, check_demoted_primary(Redis::start).await);
    test_servers::test_on!(oldest_redis, check_demoted_primary(Redis::oldest).await);
}

#[tokio::test]
async fn shutdown_or_drop_ends_every_task_and_connection() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    for shuts_down in [true, false] {
        let pod = fleet.pod(&sync_for(HOUR).stale(HOUR), &origin).await;
        pod.get(7).await;
        pod.named.invalidate(&7).await.unwrap();
        if shuts_down {
            pod.cache.shutdown().await;
        }
        let _kept = shuts_down.then_some(pod);
        until("the tasks end", || tokio::runtime::Handle::current().metrics().num_alive_tasks() == 0).await;
        until("the connections close", || fleet.server().run::<String>("CLIENT LIST").lines().count() == 1).await;
    }
}

#[tokio::test]
async fn an_idle_pod_logs_the_end_of_an_outage_too() {
    let (mut redis, logs) = (Redis::start(), Logs::capture());
    let pod = pod_on(redis.url(), &Origin::default());
    connected(&pod.cache).await;
    redis.process.kill();
    // Either the subscription or the poll for an operator's orders notices first.
    until("the loss is logged", || logs.count("WARN") >= 1).await;
    redis.restart();
    until("the recovery is logged", || logs.count(" again") >= 1).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn every_one_of_several_tags_is_invalidated_though_none_is_confirmed() {
    let (store, origin) = (cache_core::testing::MemoryStore::new(), Origin::default());
    let links = [store.link(), store.link()];
    let [a, b] = links
        .each_ref()
        .map(|link| Items::new(Cache::builder().memory(link).build().unwrap(), sync_for(HOUR), &origin));
    assert_eq!([a.get(6).await, a.get(7).await, b.get(7).await, origin.write()], [1, 1, 1, 2]);
    links[0].set_down(true);
    assert!(a.cache.invalidate_tags(["item:6", "item:7"]).await.is_err());
    assert_eq!([a.get(6).await, a.get(7).await], [2; 2]);
    links[0].set_down(false);
    eventually("the other pod follows", async || b.get(7).await == 2).await;
    assert_eq!(a.cache.invalidate_tags(["item:6", "item:7"]).await, Ok(()));
}
