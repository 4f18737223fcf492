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
    until("both move", || new_primary.run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").len() == 2).await;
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

    until("both listen there", || new.run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").len() == 2).await;
    connected(&idle.cache).await;
    assert_eq!([idle.get(7).await, idle.get(8).await], [2, 1]);
    origin.write();
    idle.named.invalidate(&8).await.unwrap();
    assert_eq!(newcomer.get(8).await, 3);
}

#[tokio::test]
async fn pods_follow_an_address_whose_old_server_stays_a_primary() {
    pods_follow_the_address("redis-server", OldPrimary::StaysPrimary).await;
}

#[tokio::test]
async fn pods_follow_an_address_whose_old_server_is_demoted() {
    for program in ["redis-server", "redis-server-6.2", "valkey-server"] {
        pods_follow_the_address(program, OldPrimary::BecomesReplica).await;
        pods_follow_the_address(program, OldPrimary::IsCutOff).await;
    }
}
