//! The caps on loads, memory, keys, values and tags.

use std::io;
use std::sync::Arc;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, Error, Policy, cached};
use futures_util::future::{BoxFuture, try_join_all};
use tokio::time::{sleep, timeout};

use crate::support::*;

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn loads_are_capped_and_the_queue_is_bounded_also_in_an_outage_and_after_a_flush() {
    let store = MemoryStore::new();
    let link = store.link();
    let builder = Cache::builder().memory(&link).adaptive_limit(false);
    let cache = builder.max_concurrent_loads(8).max_queued_loads(500).build().unwrap();
    for (round, situation) in (0..).zip(["well", "down", "flushed"]) {
        let origin = Origin::default();
        let (pod, gate) = (Items::new(cache.clone(), sync_for(HOUR), &origin), origin.hold_all());
        link.set_down(situation == "down");
        store.flush();
        let leases = pod.counts().leases_acquired;
        let calls: Vec<_> = (0..2000).map(|key| pod.spawn_get(round * 2000 + key)).collect();
        settle().await;
        assert_eq!(
            pod.counts().leases_acquired - leases,
            if situation == "down" { 0 } else { 8 },
            "the queue holds no lease"
        );
        gate.open();
        let errors: Vec<_> = try_join_all(calls).await.unwrap().into_iter().filter_map(Result::err).collect();
        assert!(errors.iter().all(|error| cache_error(error) == &Error::Overloaded));
        assert_eq!((origin.peak(), origin.loads(), errors.len()), (8, 508, 1492), "{situation}");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_function_that_cannot_fail_waits_past_a_full_queue() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin))]
    async fn cannot_fail(cache: &Cache, origin: &Origin, id: u64) -> u64 {
        sleep(ms(1)).await;
        origin.clone().load().await.unwrap() + id
    }

    let (cache, origin) =
        (Cache::builder().max_concurrent_loads(1).max_queued_loads(0).build().unwrap(), Origin::default());
    assert_eq!(futures_util::future::join_all((0..3).map(|id| cannot_fail(&cache, &origin, id))).await, [1, 2, 3]);
}

/// Each node loads two nodes of the level below, which its neighbours share.
fn tree(cache: Cache, policy: Policy, level: u64, node: u64) -> BoxFuture<'static, io::Result<u64>> {
    Box::pin(async move {
        let named = cache.named("tree", policy.clone());
        let load = async move || {
            sleep(ms(1)).await;
            let children =
                (0..2).filter(|_| level > 0).map(|step| tree(cache.clone(), policy.clone(), level - 1, node + step));
            Ok(try_join_all(children).await?.iter().sum::<u64>().max(1))
        };
        named.get_or_load(&(level, node), load).await
    })
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn cached_functions_that_call_each_other_do_not_deadlock_on_one_permit() {
    for policy in [sync_for(HOUR), sync_for(HOUR).stale(HOUR)] {
        let fleet = Fleet::memory();
        let pods = [(); 2].map(|()| fleet.builder().max_concurrent_loads(1).build().unwrap());
        let calls = (0..40)
            .map(|call| tokio::spawn(tree(pods[call as usize % 2].clone(), policy.clone(), 3 - call % 4, call / 8)));
        let answers = timeout(secs(5), try_join_all(calls)).await.unwrap().unwrap();
        assert_eq!(answers.into_iter().map(Result::unwrap).sum::<u64>(), 10 * (8 + 4 + 2 + 1));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_pod_holds_no_permit_while_it_waits_for_another_and_needs_none_to_read() {
    let (fleet, origin) = (Fleet::memory(), Origin::default());
    let a = fleet.pod(&sync_for(HOUR), &origin).await;
    let b = Items::new(
        fleet.builder().max_concurrent_loads(1).max_queued_loads(0).build().unwrap(),
        sync_for(HOUR),
        &origin,
    );
    a.get(6).await;
    let (_leader, gate) = a.get_held(7).await;
    let waiters = b.spawn_waiters(7, 1).await;
    let _holds_the_permit = b.get_held(8).await;
    gate.open();
    assert_eq!((b.get(6).await, values_of(waiters).await), (1, vec![1]));
}

#[tokio::test]
async fn memory_is_bounded_by_entries_or_by_bytes() {
    for (builder, value_bytes, written, most) in [
        (Cache::builder(), 0, 110_000, 100_000),
        (Cache::builder().max_entries(100), 0, 1000, 100),
        (Cache::builder().max_bytes(1 << 20), 10 << 10, 1000, 100),
    ] {
        let cache = builder.build().unwrap();
        let named = cache.named::<u64, String>("item", Policy::new(HOUR));
        for key in 0..written {
            named.get_or_load(&key, async move || anyhow::Ok("x".repeat(value_bytes))).await.unwrap();
        }
        assert!((most * 9 / 10..=most).contains(&cache.stats().entries()), "{cache:?}");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_idle_cache_frees_its_expired_values() {
    let (cache, value) = (Cache::default(), Arc::new(()));
    cache.named_local::<u64, _>("item", Policy::new(secs(1))).set(&7, Arc::clone(&value)).await.unwrap();
    sleep(secs(61)).await;
    assert_eq!((cache.stats().entries(), Arc::strong_count(&value)), (0, 1));
}

on_each! { [alone, redis, postgres, sqlite]
    async fn what_users_bring_is_cached_and_what_is_past_a_limit_passes_through_with_one_warning(fleet) {
        let (pods, logs) = ([fleet.cache().await, fleet.cache().await], Logs::capture());
        for (name, key_bytes, value_bytes, tags, expected_loads) in [
            ("usual", 1 << 20, 5 << 20, 4_096, 1),
            ("long key", 5 << 20, 1, 0, 3),
            ("large value", 1, 17 << 20, 0, 3),
            ("many tags", 1, 1, 4_097, 3),
        ] {
            let (key, origin) = ("k".repeat(key_bytes), Origin::default());
            for cache in [&pods[0], &pods[0], &pods[1]] {
                let named = cache.named::<String, String>(name, sync_for(HOUR)).tags(move |_| (0..tags).map(|tag: u32| tag.to_string()));
                let load = async || origin.clone().load().await.map(|_| "v".repeat(value_bytes));
                assert_eq!(named.get_or_load_borrowed(&key, load).await.unwrap().len(), value_bytes);
                if std::ptr::eq(cache, &pods[0]) {
                    assert!(logs.count(&format!("only counted name=\"{name}\"")) <= 1);
                }
            }
            let is_past_a_limit = expected_loads > 1;
            assert_eq!((origin.loads(), pods[0].stats().of(name).uncacheable >= 2), (expected_loads, is_past_a_limit), "{name}");
            assert_eq!(logs.count(&format!("only counted name=\"{name}\"")) > 0, is_past_a_limit, "{}", logs.text());
        }
    }
}

#[tokio::test]
async fn a_cache_for_one_entry_holds_one() {
    let origin = Origin::default();
    let pod = Items::new(Cache::builder().max_entries(1).build().unwrap(), sync_for(HOUR), &origin);
    for key in [1, 1, 1, 2] {
        pod.get(key).await;
    }
    assert_eq!((origin.loads(), pod.cache.stats().entries()), (2, 1));
}
