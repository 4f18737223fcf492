//! A primary that moves.

use test_servers::{Haproxy, Sentinel};

use super::*;

#[tokio::test]
async fn pods_follow_a_sentinel_failover() {
    let (group, origin) = (Sentinel::start(), Origin::default());
    let sentinels = [format!("redis://127.0.0.1:{}", free_port()), group.sentinel.url()];
    let builder = Cache::builder().redis_sentinel(sentinels.clone(), Sentinel::SERVICE);
    exercise(Cache::builder().redis_sentinel(sentinels, format!("redis://{}/4", Sentinel::SERVICE))).await;
    let (a, b) = (pod(&builder, &origin).await, pod(&builder, &origin).await);
    b.get(7).await;
    group.fail_over();
    let new_primary = &group.servers[group.primary()];
    until("both move", || new_primary.run::<Vec<String>>("PUBSUB CHANNELS *:pod:0*").len() == 2).await;
    connected(&a.cache).await;
    origin.write();
    a.named.invalidate(&7).await.unwrap();
    eventually("the other pod follows", async || b.get(7).await == 2).await;

    let lost = Cache::builder().redis_sentinel([group.sentinel.url()], "typo").build().unwrap();
    until("it says why", || format!("{:?}", lost.health()).contains("knows no primary called `typo`")).await;
}

/// What becomes of a primary once its address leads to another server.
#[derive(Clone, Copy)]
enum OldPrimary {
    StaysPrimary,
    BecomesReplica,
    /// A replica that cannot reach the new primary.
    IsCutOff,
}

async fn pods_follow_the_address(program: &str, old_primary: OldPrimary) {
    let old = Redis::of(program, "");
    let new = Redis::of(program, &format!("replicaof 127.0.0.1 {}", old.port));
    let address = Haproxy::to(old.port);
    let builder = Cache::builder().redis(address.url());
    let origin = Origin::default();
    let idle = pod(&builder, &origin).await;
    assert_eq!([idle.get(7).await, idle.get(8).await], [1; 2]);

    old.wait_for_replica();
    new.run::<()>("REPLICAOF NO ONE");
    address.move_to(new.port);
    match old_primary {
        OldPrimary::StaysPrimary => {}
        OldPrimary::BecomesReplica => old.run(&format!("REPLICAOF 127.0.0.1 {}", new.port)),
        OldPrimary::IsCutOff => old.run(&format!("REPLICAOF 127.0.0.1 {}", free_port())),
    }
    let newcomer = pod(&builder, &origin).await;
    origin.write();
    newcomer.named.invalidate(&7).await.unwrap();

    // A replica passes on every notice, so a subscription may stay there.
    if !matches!(old_primary, OldPrimary::BecomesReplica) {
        until("both listen there", || new.run::<Vec<String>>("PUBSUB CHANNELS *:pod:0*").len() == 2).await;
    }
    eventually("the pod follows", async || idle.get(7).await == 2).await;
    let written = origin.write();
    eventually("it can invalidate", async || idle.named.invalidate(&8).await.is_ok()).await;
    assert_eq!(newcomer.get(8).await, written);
}

#[tokio::test]
#[ignore = "needs HAProxy: tests/full servers"]
async fn pods_follow_an_address_whose_old_server_stays_a_primary() {
    pods_follow_the_address("redis-server", OldPrimary::StaysPrimary).await;
}

#[tokio::test]
async fn a_pod_that_keeps_invalidating_follows_the_address_of_a_proxy_over_a_slow_link() {
    let services = [(); 2].map(|()| Hosted::start(Rules::ENTERPRISE));
    let address = test_servers::Proxy::to(services[0].port).await;
    let pod = pod(&Cache::builder().redis_proxy(address.url()), &Origin::default()).await;
    address.set_delay(ms(600));
    address.move_to(services[1].port);
    let has_moved = async || {
        _ = pod.cache.invalidate_tag("unrelated").await;
        !services[1].keys("*:subscriber").is_empty()
    };
    eventually("it subscribes there", has_moved).await;
}

#[tokio::test]
#[ignore = "needs HAProxy, Redis 6.2 and Valkey: tests/full servers"]
async fn pods_follow_an_address_whose_old_server_is_demoted() {
    for program in ["redis-server", "redis-server-6.2", "valkey-server"] {
        pods_follow_the_address(program, OldPrimary::BecomesReplica).await;
        pods_follow_the_address(program, OldPrimary::IsCutOff).await;
    }
}
