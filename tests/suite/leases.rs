//! The lease that makes a load one per fleet.

use std::io::ErrorKind;

use cache_core::{Cache, Codec, CodecError};
use test_servers::{Flow, Proxy};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test]
async fn a_load_that_stalls_past_its_lease_neither_writes_nor_frees_its_successors() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let ([a, b, c], redis) = (fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await, fleet.server());
    let (stalled, first_gate) = a.get_held(7).await;
    let lock = redis.keys("*:lock").remove(0);
    redis.run::<()>(&format!("PEXPIRE {lock} 0"));
    origin.write();
    let (successor, second_gate) = b.get_held(7).await;
    first_gate.open();
    assert_eq!(value_of(stalled).await, 1);
    a.cache.shutdown().await;
    assert_eq!((redis.keys("*:lock"), redis.keys("*:value")), (vec![lock], vec![]));
    second_gate.open();
    assert_eq!((value_of(successor).await, c.get(7).await, a.get(7).await), (2, 2, 2));
}

/// Refuses 1 and makes 2 too large.
struct Picky;

impl Codec<u64> for Picky {
    fn encode(value: &u64) -> Result<Vec<u8>, CodecError> {
        if *value == 1 { Err("refused".into()) } else { Ok(vec![0; 17 << 20]) }
    }

    fn decode(_: &[u8]) -> Result<u64, CodecError> {
        Err("never stored".into())
    }
}

on_each! { [memory, redis, cluster, serverless, postgres, sqlite]
    async fn after_a_load_that_leaves_no_value_waiting_pods_load_side_by_side(fleet) {
        for (key, cause) in (0..).zip(["error", "store_if", "encoding", "size"]) {
            let (origin, policy) = (Origin::default(), sync_for(HOUR).lease(HOUR));
            let [leader, others @ ..] = fleet.pods::<4>(&policy, &origin).await.map(|pod| {
                let picky = pod.cache.named_with_codec::<u64, u64, Picky>("item", policy.clone());
                pod.with(|named| if cause == "store_if" || cause == "error" { named.store_if(|_| false) } else { picky })
            });
            if cause == "size" {
                origin.write();
            }
            let (first, gate) = leader.get_held(key).await;
            let mut waiters = Vec::new();
            for pod in &others {
                waiters.extend(pod.spawn_waiters(key, 5).await);
            }
            let second_gate = origin.hold_all();
            origin.fail_with((cause == "error").then_some(ErrorKind::Other));
            gate.open();
            assert_eq!(first.await.unwrap().is_err(), cause == "error");
            until(cause, || origin.running() == 3).await;
            origin.fail_with(None);
            second_gate.open();
            assert_eq!((values_of(waiters).await.len(), origin.loads()), (15, 4), "{cause}");
        }
    }

    async fn a_load_that_takes_five_leases_runs_once(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).lease(ms(800)), &origin).await;
        let (leader, gate) = a.get_held(7).await;
        let waiters = b.spawn_waiters(7, 5).await;
        sleep(secs(4)).await;
        gate.open();
        assert_eq!((value_of(leader).await, values_of(waiters).await, origin.loads()), (1, vec![1; 5], 1));
    }

    async fn shutdown_frees_a_pods_leases(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await;
        let _stuck = a.get_held(7).await;
        let guard = a.cache.lock("job", HOUR).acquire(HOUR).await.unwrap();
        soon(a.cache.shutdown()).await;
        assert!(!guard.is_held() && !a.cache.health().is_ready());
        assert!(b.cache.lock("job", HOUR).try_acquire().await.unwrap().is_some());
        assert_eq!((b.get(7).await, a.get(8).await), (1, 1));
    }
}

#[tokio::test]
async fn a_lease_whose_reply_is_lost_is_released() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (redis, proxy) = (fleet.server(), Proxy::to(fleet.server().port).await);
    let pod = Items::new(Cache::builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR).lease(HOUR), &origin);
    connected(&pod.cache).await;
    pod.get(6).await;
    connected(&pod.cache).await;
    proxy.set_replies(Flow::Held);
    assert_eq!(pod.get(7).await, 1);
    assert_eq!(redis.keys("*:lock").len(), 1);
    proxy.set_replies(Flow::Open);
    until("the lease is released", || redis.keys("*:lock").is_empty()).await;
}

#[tokio::test]
async fn a_caller_that_is_dropped_while_it_asks_for_the_lease_leaves_none() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (redis, proxy) = (fleet.server(), Proxy::to(fleet.server().port).await);
    let pod = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR).lease(HOUR), &origin);
    pod.get(6).await;
    proxy.set_replies(Flow::Held);
    let call = pod.spawn_get(7);
    until("the lease is granted", || !redis.keys("*:lock").is_empty()).await;
    call.abort();
    proxy.set_replies(Flow::Open);
    until("the lease is released", || redis.keys("*:lock").is_empty()).await;
}

#[tokio::test]
async fn a_killed_holder_has_one_successor_among_twenty_pods() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let mut holder = PodProcess::start(fleet.server(), &["hang"]);
    holder.expect("loading");
    let (pods, mut waiters) = (fleet.pods::<20>(&sync_for(HOUR), &origin).await, Vec::new());
    for pod in &pods {
        waiters.extend(pod.spawn_waiters(7, 1).await);
    }
    holder.process.kill();
    assert_eq!((values_of(waiters).await, origin.loads()), (vec![1; 20], 1));
}

#[tokio::test]
async fn a_waiting_pod_is_woken_by_a_message_and_other_pods_hear_nothing() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let [a, b, _idle] = fleet.pods(&sync_for(HOUR), &origin).await;
    let commands = fleet.server().monitor();
    a.get(6).await;
    let (leader, gate) = a.get_held(7).await;
    let waiters = b.spawn_waiters(7, 10).await;
    gate.open();
    assert_eq!((value_of(leader).await, values_of(waiters).await), (1, vec![1; 10]));
    fleet.server().run::<()>("ECHO the-end");
    // Heartbeats are published too, but not by a script.
    let so_far = commands.take_while(|line| !line.contains("the-end"));
    assert_eq!(so_far.filter(|line| line.contains(r#"lua] "PUBLISH""#)).count(), 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_woken_pod_does_not_wait_for_its_poll() {
    let origin = Origin::default();
    let [a, b] = Fleet::memory().pods(&sync_for(HOUR), &origin).await;
    let (_leader, gate) = a.get_held(7).await;
    let (waiters, before) = (b.spawn_waiters(7, 1).await, tokio::time::Instant::now());
    gate.open();
    values_of(waiters).await;
    assert!(before.elapsed().is_zero());
}
