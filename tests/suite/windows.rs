//! The life of an entry, on a paused clock.

use std::collections::BTreeMap;
use std::io::ErrorKind;
use std::time::Duration;

use cache_core::{Cache, Error, Policy};
use tokio::time::{Instant, sleep};

use crate::support::*;

/// A pod that holds value 1 of an origin that has moved on to 2.
async fn outdated(policy: Policy) -> (Items, Origin) {
    let origin = Origin::default();
    let pod = Fleet::memory().pod(&policy, &origin).await;
    pod.get(7).await;
    origin.write();
    (pod, origin)
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_is_served_to_the_end_of_its_ttl_and_no_longer() {
    let (pod, _) = outdated(sync_for(secs(45))).await;
    sleep(ms(44_990)).await;
    assert_eq!(pod.get(7).await, 1);
    sleep(ms(20)).await;
    assert_eq!(pod.get(7).await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn past_refresh_a_call_gets_the_value_and_starts_one_background_load() {
    let (pod, origin) = outdated(sync_for(secs(45)).refresh(secs(30))).await;
    sleep(secs(29)).await;
    pod.get(7).await;
    sleep(secs(2)).await;
    assert_eq!(origin.loads(), 1);
    let gate = origin.hold_next();
    for _ in 0..20 {
        assert_eq!(pod.get(7).await, 1);
        sleep(ms(150)).await;
    }
    gate.open();
    settle().await;
    assert_eq!((pod.get(7).await, origin.loads(), pod.counts().stale_served), (2, 2, 0));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn in_the_stale_window_no_call_waits_and_past_it_calls_do() {
    let (pod, origin) = outdated(sync_for(secs(300)).stale(secs(600))).await;
    sleep(secs(899)).await;
    let (gate, before) = (origin.hold_next(), Instant::now());
    assert_eq!((pod.get(7).await, before.elapsed()), (1, Duration::ZERO));
    sleep(secs(2)).await;
    let waiters = pod.spawn_waiters(7, 3).await;
    gate.open();
    assert_eq!((values_of(waiters).await, origin.loads()), (vec![2; 3], 2));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn stale_if_error_gives_the_old_value_only_on_failure_and_only_in_its_window() {
    let (pod, origin) = outdated(sync_for(secs(10)).stale_if_error(secs(20))).await;
    sleep(secs(11)).await;
    assert_eq!(pod.get(7).await, 2);
    sleep(secs(29)).await;
    origin.fail_with(ErrorKind::Other);
    let (leader, gate) = pod.get_held(7).await;
    let waiters = pod.spawn_waiters(7, 3).await;
    gate.open();
    assert_eq!((value_of(leader).await, values_of(waiters).await), (2, vec![2; 3]));
    sleep(secs(2)).await;
    assert!(pod.try_get(7).await.is_err());
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_that_never_held_the_old_value_gets_it_from_redis_on_failure() {
    let origin = Origin::default();
    let [a, b] = Fleet::memory().pods(&sync_for(secs(10)).stale_if_error(HOUR), &origin).await;
    a.get(7).await;
    sleep(secs(11)).await;
    origin.fail_with(ErrorKind::Other);
    assert_eq!((b.get(7).await, origin.loads()), (1, 2));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_timeout_ends_the_wait_and_the_load_fills_the_cache() {
    let origin = Origin::default();
    let pod = Items::new(Cache::default(), sync_for(HOUR).timeout(ms(50)), &origin);
    let (gate, before) = (origin.hold_next(), Instant::now());
    let (leader, waiter) = tokio::join!(pod.try_get(7), pod.try_get(7));
    assert_eq!([cache_error(&leader.unwrap_err()), cache_error(&waiter.unwrap_err())], [&Error::Timeout; 2]);
    assert_eq!(before.elapsed(), ms(50));
    gate.open();
    settle().await;
    assert_eq!((pod.get(7).await, origin.loads()), (1, 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_timeout_gives_the_old_value_if_its_window_allows() {
    let (pod, origin) = outdated(sync_for(secs(1)).stale_if_error(HOUR).timeout(ms(50))).await;
    sleep(secs(2)).await;
    let _never_opened = origin.hold_next();
    assert_eq!(pod.get(7).await, 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_soft_timeout_applies_only_when_there_is_an_old_value() {
    let (pod, origin) = outdated(sync_for(secs(1)).stale_if_error(HOUR).soft_timeout(ms(50))).await;
    sleep(secs(2)).await;
    let (gate, before) = (origin.hold_all(), Instant::now());
    assert_eq!((pod.get(7).await, before.elapsed()), (1, ms(50)));
    let cold = pod.spawn_get(8);
    sleep(secs(5)).await;
    gate.open();
    assert_eq!(value_of(cold).await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_fallback_stands_in_for_the_caches_errors_only_and_is_not_stored() {
    let origin = Origin::default();
    let pod =
        Items::new(Cache::default(), sync_for(HOUR).timeout(ms(50)), &origin).with(|named| named.fallback(|_| 99));
    let gate = origin.hold_next();
    assert_eq!(pod.get(7).await, 99);
    let waiter = pod.spawn_waiters(7, 1).await.remove(0);
    origin.fail_with(ErrorKind::Other);
    gate.open();
    assert!(waiter.await.unwrap().is_err());
    assert_eq!(pod.named.peek(&7).await.unwrap(), None);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn none_lives_for_the_negative_ttl() {
    let named = Cache::default().named::<u64, Option<u64>>("item", sync_for(HOUR).stale(HOUR).negative_ttl(secs(5)));
    named.set(&1, None).await.unwrap();
    named.set(&2, Some(2)).await.unwrap();
    sleep(secs(4)).await;
    assert_eq!(named.peek(&1).await.unwrap(), Some(None));
    sleep(secs(2)).await;
    assert_eq!((named.peek(&1).await.unwrap(), named.peek(&2).await.unwrap()), (None, Some(Some(2))));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn for_the_error_ttl_callers_fail_at_once_unless_the_key_is_invalidated() {
    let origin = Origin::default();
    let pod = Items::new(Cache::default(), sync_for(HOUR).error_ttl(secs(5)), &origin);
    origin.fail_with(ErrorKind::Other);
    for key in [7, 8] {
        pod.try_get(key).await.unwrap_err();
    }
    origin.fail_with(None);
    sleep(secs(4)).await;
    assert!(pod.try_get(7).await.unwrap_err().to_string().contains("the origin is down"));
    pod.cache.invalidate_tag("item:8").await.unwrap();
    assert_eq!((pod.get(8).await, origin.loads()), (1, 3));
    sleep(secs(2)).await;
    assert_eq!(pod.get(7).await, 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_copy_inherits_the_time_that_the_shared_entry_has_left() {
    let origin = Origin::default();
    let [a, b] = Fleet::memory().pods(&sync_for(secs(45)), &origin).await;
    a.get(7).await;
    origin.write();
    sleep(secs(44)).await;
    assert_eq!(b.get(7).await, 1);
    sleep(secs(36)).await;
    assert_eq!(b.get(7).await, 2);
}

on_each! { [memory, redis, cluster, postgres, sqlite]
    async fn ten_pods_with_a_stale_copy_cause_one_refresh(fleet) {
        let origin = Origin::default();
        let pods: [_; 10] = fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await;
        for pod in &pods {
            pod.get(7).await;
        }
        origin.write();
        pods[0].named.mark_stale(&7).await.unwrap();
        for pod in &pods {
            eventually("it has the new value", async || pod.get(7).await == 2).await;
        }
        assert_eq!(origin.loads(), 2);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn failed_refreshes_back_off_across_the_fleet_and_never_extend_the_window() {
    let origin = Origin::default();
    let pods: [_; 4] = Fleet::memory().pods(&sync_for(secs(1)).stale(secs(20)), &origin).await;
    for key in [7, 8] {
        pods[0].get(key).await;
    }
    sleep(secs(1)).await;
    origin.fail_with(ErrorKind::Other);
    for pod in pods.iter().cycle().take(10_000) {
        sleep(ms(1)).await;
        assert_eq!(pod.get(7).await, 1);
    }
    assert_eq!(origin.loads() - 2, 6, "at 0, 0.25, 0.75, 1.75, 3.75 and 7.75 s");

    pods[0].get(8).await;
    settle().await;
    origin.fail_with(None);
    origin.write();
    eventually("refreshes resume", async || pods[1].get(7).await == 2).await;
    origin.fail_with(ErrorKind::Other);
    sleep(secs(5)).await;
    assert!(pods[0].try_get(8).await.is_err());
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn when_all_keys_go_stale_refreshes_stay_under_their_cap_and_the_rest_take_no_lease() {
    const KEYS: u64 = 50_000;
    let origin = Origin::default();
    let pod = Fleet::memory().pod(&sync_for(secs(1)).stale(HOUR), &origin).await.with(|named| named.tags(|_| [""; 0]));
    for key in 0..KEYS {
        pod.try_get(key).await.unwrap();
    }
    sleep(secs(2)).await;
    let _never_opened = origin.hold_all();
    for key in 0..KEYS {
        assert_eq!(pod.try_get(key).await.unwrap(), 1);
        tokio::task::yield_now().await;
    }
    assert_eq!((origin.running(), pod.counts().leases_acquired, pod.counts().stale_served), (64, KEYS + 64, KEYS));
}

on_each! { [alone, redis, postgres, sqlite]
    async fn extreme_durations_have_a_meaning(fleet) {
        let origin = Origin::default();
        for (key, long) in [(1, secs(1000 * 365 * 86_400)), (2, Duration::MAX)] {
            let windows = sync_for(long).jitter(long).refresh(long).stale(long).stale_if_error(long).negative_ttl(long);
            let policy = windows.error_ttl(long).timeout(long).soft_timeout(long).lease(long).load_limit(long);
            let (pods, before): ([_; 2], _) = (fleet.pods(&policy, &origin).await, origin.loads());
            assert_eq!((pods[0].get(key).await, pods[1].get(key).await, origin.loads()), (1, 1, before + 1));
            pods[0].cache.lock("job", long).block(long, || async {}).await.unwrap();
        }

        let zero = Duration::ZERO;
        let never = fleet.pod(&sync_for(zero).jitter(zero).stale(zero).stale_if_error(zero).lease(zero), &origin).await;
        assert_eq!((never.get(3).await, origin.write(), never.get(3).await), (1, 2, 2));
        let only_stale = fleet.pod(&sync_for(zero).stale(HOUR), &origin).await;
        assert_eq!((only_stale.get(4).await, origin.write(), only_stale.get(4).await), (2, 3, 2));
    }
}

/// The second in which each of 10,000 keys that are written together expires.
async fn expiries(policy: Policy) -> BTreeMap<u64, u64> {
    let named = Cache::default().named::<u64, ()>("item", policy);
    let (mut alive, mut expired_in): (Vec<_>, _) = ((0..10_000).collect(), BTreeMap::new());
    for key in &alive {
        named.set(key, ()).await.unwrap();
    }
    sleep(ms(44_999)).await;
    for second in 44..=60 {
        for key in std::mem::take(&mut alive) {
            match named.peek(&key).await.unwrap() {
                Some(()) => alive.push(key),
                None => _ = expired_in.insert(key, second),
            }
        }
        sleep(secs(1)).await;
    }
    assert!(alive.is_empty() && expired_in.values().all(|second| *second >= 45));
    for second in 45..60 {
        let share = expired_in.values().filter(|other| **other == second).count();
        assert!((500..850).contains(&share), "{share} keys in second {second}");
    }
    expired_in
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn jitter_spreads_keys_evenly_and_alike_on_two_pods() {
    let policy = Policy::new(secs(45)).jitter(secs(15));
    assert!(expiries(policy.clone()).await == expiries(policy).await);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn random_jitter_spreads_keys_evenly_and_anew_on_each_write() {
    let policy = Policy::new(secs(45)).random_jitter(secs(15));
    assert!(expiries(policy.clone()).await != expiries(policy).await);
}

#[test]
#[ignore = "needs faketime: tests/full servers"]
fn steps_of_a_pods_wall_clock_change_no_lifetime() {
    let (redis, clock) = (test_servers::Redis::start(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&clock, "+0").unwrap();
    let mut faketime = std::process::Command::new("faketime");
    faketime.args(["-m", "--exclude-monotonic", "-f", "+0", "env", "-u", "FAKETIME", "FAKETIME_NO_CACHE=1"]);
    faketime.env("FAKETIME_TIMESTAMP_FILE", clock.path());
    let mut pod = PodProcess::under(faketime, &redis, &["travel", clock.path().to_str().unwrap()]);
    pod.expect("400 days ahead: 1 load");
    pod.expect("behind: true, 2 loads");
}

#[tokio::test]
async fn an_option_for_another_error_type_than_the_loaders_is_logged() {
    let (fleet, origin, logs) = (Fleet::alone(), Origin::default(), Logs::capture());
    let pod = fleet.pod(&sync_for(HOUR), &origin).await;
    pod.clone().with(|named| named.evict_on(|_: &std::io::Error| true)).get(1).await;
    assert_eq!(logs.count("has no effect"), 0);
    pod.with(|named| named.evict_on(|_: &std::fmt::Error| true)).get(2).await;
    assert_eq!(logs.count("`evict_on` has no effect"), 1);
}
