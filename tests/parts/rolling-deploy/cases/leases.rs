//! The two releases honour each other's leases and locks.

use test_servers::wait_for;

use crate::fleet::Release::{New, Old};
use crate::fleet::{BOTH_DIRECTIONS, Fleet, SHARED_NAMES, Store};
use crate::pod::PATIENCE;

/// Waits until a pod has put itself on the one lease's list of waiters, runs `release`, and checks
/// that this pod is sent the key's digest. A waiter also polls, so its answer alone would not show
/// that it was woken.
fn expect_wake_up(fleet: &Fleet<'_>, release: impl FnOnce()) {
    let redis = fleet.redis();
    let lease = fleet.keys("*:lock").pop().expect("nobody holds a lease");
    let mut channel = None;
    wait_for("a pod to wait for the lease", || {
        let fields: Vec<String> = redis.run(&format!("HKEYS {lease}"));
        channel = fields.iter().find_map(|field| field.strip_prefix("w:")).map(str::to_owned);
        channel.is_some()
    });
    let channel = channel.unwrap();
    let listened_to: Vec<String> = redis.run("PUBSUB CHANNELS");
    assert!(listened_to.contains(&channel), "the waiter does not listen on {channel}");

    let mut connection = redis.connect().unwrap();
    let mut subscription = connection.as_pubsub();
    subscription.subscribe(&channel).unwrap();
    subscription.set_read_timeout(Some(PATIENCE)).unwrap();
    release();
    let digest: String = subscription.get_message().expect("the waiter was not woken").get_payload().unwrap();
    assert!(lease.contains(&format!("{{{digest}}}")), "{digest} does not name {lease}");
}

#[test]
fn each_waits_on_the_others_lease_and_is_woken() {
    let store = Store::start("redis");
    for get in SHARED_NAMES.map(|name| format!("get {name} 7")) {
        for (holding, waiting) in BOTH_DIRECTIONS {
            let fleet = store.fleet();
            let (mut holder, mut waiter) = (fleet.pod(holding), fleet.pod(waiting));
            let load = holder.begin_held_load(&get);
            let wait = waiter.begin(&get);
            expect_wake_up(&fleet, || holder.tell("gate open"));
            let (loaded, awaited) = (holder.finish(load), waiter.finish(wait));
            if waiting == New {
                assert_eq!((awaited, waiter.count("loads")), (loaded, 0));
            }
        }
    }
}

#[test]
fn each_is_woken_when_the_other_releases_a_lock() {
    let store = Store::start("redis");
    for (holder, waiter) in BOTH_DIRECTIONS {
        let fleet = store.fleet();
        let (mut holder, mut waiter) = (fleet.pod(holder), fleet.pod(waiter));
        holder.tell("lock try");
        let wait = waiter.begin("lock acquire");
        expect_wake_up(&fleet, || holder.tell("lock release"));
        assert_eq!(waiter.finish(wait), "ok");
    }
}

on_each_store! {
    fn a_stampede_causes_at_most_one_load_in_each_release(store) {
        for (round, name) in ["attribute", "named", "http", "late", "valued"].into_iter().enumerate() {
            let (fleet, get) = (store.fleet(), format!("get {name} 7"));
            let mut pods = [Old, Old, New, New].map(|release| fleet.pod(release));
            let mut calls = Vec::new();
            for pod in &mut pods {
                pod.tell("gate close");
            }
            // The releases take turns to ask first, so that either may get the lease.
            for place in [0, 2, 1, 3].into_iter().cycle().skip(round).take(100) {
                calls.push((place, pods[place].begin(&get)));
            }
            // No value exists until every pod has either begun a load or found the lease taken.
            for pod in &mut pods {
                wait_for("the pod to ask for the lease", || pod.count("loads") + pod.count("leases_contended") > 0);
            }
            for pod in &mut pods {
                pod.tell("gate open");
            }

            let answers = Vec::from_iter(calls.into_iter().map(|(place, call)| pods[place].finish(call)));
            let loads = pods.each_mut().map(|pod| pod.count("loads"));
            assert!(loads[0] + loads[1] <= 1 && loads[2] + loads[3] <= 1, "{loads:?}");
            assert!(answers.iter().all(|answer| pods.iter().any(|pod| *answer == pod.value(1))), "{answers:?}");
        }
    }

    fn each_takes_over_the_lease_of_the_other_when_it_dies(store) {
        for (holder, waiter) in BOTH_DIRECTIONS {
            let fleet = store.fleet();
            let (mut holder, mut waiter) = (fleet.pod(holder), fleet.pod(waiter));
            let _never_ends = holder.begin_held_load("get named 7");
            let wait = waiter.begin("get named 7");
            wait_for("the waiter to find the lease taken", || waiter.count("leases_contended") > 0);
            holder.process.kill();
            assert_eq!(waiter.finish(wait), waiter.value(1));
        }
    }

    fn each_honours_the_others_lock(store) {
        for (first, second) in BOTH_DIRECTIONS {
            let fleet = store.fleet();
            let (mut first, mut second) = (fleet.pod(first), fleet.pod(second));
            first.tell("lock try");
            assert_eq!(second.ask("lock try"), "taken");
            let wait = second.begin("lock acquire");
            first.tell("lock release");
            assert_eq!(second.finish(wait), "ok");
            assert_eq!(first.ask("lock try"), "taken");
            second.tell("lock release");
            first.tell("lock try");
        }
    }
}
