use test_servers::{Redis, wait_for};

use crate::fleet::{PATIENCE, Pod, SHARED_NAMES, in_both_directions};

/// Waits until a pod has put itself on the one lease's list of waiters, runs `release`, and checks
/// that this pod is sent the key's digest. A waiter also polls, so its answer alone would not show
/// that it was woken.
fn expect_wake_up(redis: &Redis, release: impl FnOnce()) {
    let lease = redis.keys("*:lock").pop().expect("nobody holds a lease");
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
    for name in SHARED_NAMES {
        in_both_directions(|holder, waiter, redis| {
            let get = format!("get {name} 7");
            let load = holder.begin_held_load(&get);
            let wait = waiter.begin(&get);
            expect_wake_up(redis, || holder.tell("gate open"));
            assert_eq!(holder.finish(load), holder.value(1));
            assert_eq!(waiter.finish(wait), holder.value(1));
            assert_eq!(waiter.count("loads"), 0);
        });
    }
}

#[test]
fn a_stampede_on_a_mixed_fleet_causes_one_load() {
    for name in SHARED_NAMES {
        let redis = Redis::start();
        let mut pods = [Pod::old, Pod::new, Pod::old, Pod::new].map(|start| start(&redis));
        let get = format!("get {name} 7");
        let mut calls = Vec::new();
        for pod in &mut pods {
            pod.tell("gate close");
        }
        for place in (0..pods.len()).cycle().take(100) {
            calls.push((place, pods[place].begin(&get)));
        }
        // No value exists until every pod has either begun a load or found the lease taken.
        for pod in &mut pods {
            wait_for("the pod to ask for the lease", || pod.count("loads") + pod.count("leases_contended") > 0);
        }
        for pod in &mut pods {
            pod.tell("gate open");
        }

        let answers: Vec<String> = calls.into_iter().map(|(place, call)| pods[place].finish(call)).collect();
        let loads: u32 = pods.iter_mut().map(|pod| pod.count("loads")).sum();
        assert_eq!(loads, 1);
        assert!(pods.iter().any(|pod| answers.iter().all(|answer| *answer == pod.value(1))), "{answers:?}");
    }
}

#[test]
fn each_takes_over_the_lease_of_the_other_when_it_dies() {
    in_both_directions(|holder, waiter, _| {
        let _never_ends = holder.begin_held_load("get named 7");
        let wait = waiter.begin("get named 7");
        wait_for("the waiter to find the lease taken", || waiter.count("leases_contended") > 0);
        holder.process.kill();
        assert_eq!(waiter.finish(wait), waiter.value(1));
    });
}

#[test]
fn each_honours_the_others_lock() {
    in_both_directions(|holder, waiter, redis| {
        holder.tell("lock try");
        let wait = waiter.begin("lock acquire");
        expect_wake_up(redis, || holder.tell("lock release"));
        assert_eq!(waiter.finish(wait), "ok");
        assert_eq!(holder.ask("lock try"), "taken");
        waiter.tell("lock release");
        holder.tell("lock try");
    });
}
