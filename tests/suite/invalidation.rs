//! Invalidation against loads, stale windows and other releases.

use std::io::{self, ErrorKind};

use cache_core::{Confirm, Error};
use test_servers::{Flow, Proxy};

use crate::support::*;

#[derive(Clone, Copy, Debug)]
enum By {
    Key,
    Tag,
    Name,
    Namespace,
}

const EVERY_WAY: [(u64, By); 4] = [(1, By::Key), (2, By::Tag), (3, By::Name), (4, By::Namespace)];

async fn invalidate(pod: &Items, key: u64, by: By) -> Result<(), Error> {
    match by {
        By::Key => pod.named.invalidate(&key).await,
        By::Tag => pod.cache.invalidate_tag(format!("item:{key}")).await,
        By::Name => pod.cache.invalidate_name("item").await,
        By::Namespace => pod.cache.invalidate_all().await,
    }
}

on_each! { [alone, memory, redis, cluster, valkey, oldest_redis, haproxy, serverless, enterprise, postgres, sqlite]
    async fn a_load_that_an_invalidation_overtakes_enters_no_tier_and_holds_up_no_reader(fleet) {
        for (key, by) in EVERY_WAY {
            let origin = Origin::default();
            let [a, b, c] = fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await;
            let (slow, gate) = a.get_held(key).await;
            origin.write();
            invalidate(&b, key, by).await.unwrap();
            assert_eq!(b.get(key).await, 2, "{by:?}");
            gate.open();
            assert_eq!(value_of(slow).await, 1);
            assert_eq!([a.get(key).await, b.get(key).await, c.get(key).await], [2; 3], "{by:?}");
            assert_eq!(origin.loads(), 2, "{by:?}");
        }
    }

    async fn an_overtaken_load_stores_nothing_even_if_no_reader_follows(fleet) {
        for (key, by) in EVERY_WAY {
            let origin = Origin::default();
            let [a, b] = fleet.pods(&sync_for(HOUR), &origin).await;
            let (slow, gate) = a.get_held(key).await;
            invalidate(&b, key, by).await.unwrap();
            gate.open();
            value_of(slow).await;
            assert_eq!([a.named.peek(&key).await, b.named.peek(&key).await], [Ok(None), Ok(None)], "{by:?}");
        }
    }

    async fn an_overtaken_background_refresh_stores_nothing(fleet) {
        for (key, by) in EVERY_WAY {
            let origin = Origin::default();
            let [a, b] = fleet.pods(&sync_for(HOUR).stale(HOUR).lease(HOUR), &origin).await;
            a.get(key).await;
            a.named.mark_stale(&key).await.unwrap();
            let gate = origin.hold_next();
            assert_eq!(a.get(key).await, 1);
            gate.reached().await;
            origin.write();
            invalidate(&b, key, by).await.unwrap();
            gate.open();
            until("the refresh ends", || origin.running() == 0).await;
            a.hear(&b).await;
            assert_eq!([a.get(key).await, b.get(key).await], [2; 2], "{by:?}");
        }
    }

    async fn an_invalidated_value_is_not_served_stale_or_on_error(fleet) {
        for (key, by) in EVERY_WAY {
            let origin = Origin::default();
            let [a, b] = fleet.pods(&sync_for(HOUR).stale(secs(900)).stale_if_error(HOUR), &origin).await;
            assert_eq!([a.get(key).await, b.get(key).await], [1; 2]);
            origin.fail_with(ErrorKind::Other);
            invalidate(&a, key, by).await.unwrap();
            assert!(a.try_get(key).await.is_err(), "{by:?}");
            b.hear(&a).await;
            assert!(b.try_get(key).await.is_err(), "{by:?}");
        }
    }

    async fn invalidations_reach_local_entries_and_loads(fleet) {
        for (key, by) in EVERY_WAY {
            let origin = Origin::default();
            let [held, loading, sender] = fleet.pods(&sync_for(HOUR).local(), &origin).await;
            let (slow, gate) = loading.get_held(key).await;
            if !matches!(fleet, Fleet::Alone(_)) {
                assert_eq!((held.get(key).await, origin.loads()), (1, 2), "one load per pod");
            }
            origin.write();
            invalidate(&sender, key, by).await.unwrap();
            loading.hear(&sender).await;
            held.hear(&sender).await;
            gate.open();
            value_of(slow).await;
            assert_eq!([loading.get(key).await, held.get(key).await], [2; 2], "{by:?}");
        }
    }

    async fn an_invalidation_leaves_other_entries_alone(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR), &origin).await;
        let other_name = |pod: &Items| pod.cache.named::<u64, u64>("other", sync_for(HOUR));
        other_name(&a).set(&1, 5).await.unwrap();
        for key in 1..=3 {
            a.get(key).await;
        }
        invalidate(&a, 1, By::Key).await.unwrap();
        invalidate(&a, 2, By::Tag).await.unwrap();
        assert_eq!(b.named.peek(&3).await, Ok(Some(1)));
        a.named.invalidate_all().await.unwrap();
        assert_eq!((b.named.peek(&3).await, other_name(&b).peek(&1).await), (Ok(None), Ok(Some(5))));
    }

    async fn set_and_refresh_replace_the_value_on_every_pod_and_beat_a_slow_load(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await;
        let (slow, gate) = a.get_held(7).await;
        b.named.set(&7, 50).await.unwrap();
        gate.open();
        value_of(slow).await;
        assert_eq!([a.get(7).await, b.get(7).await], [50; 2]);
        origin.write();
        assert_eq!(b.named.refresh(&7, || origin.clone().load()).await.unwrap(), 2);
        a.hear(&b).await;
        assert_eq!((a.get(7).await, b.get(7).await, origin.loads()), (2, 2, 2));
    }

    async fn a_tag_that_is_marked_stale_refreshes_in_the_background(fleet) {
        let origin = Origin::default();
        let [a, b, newcomer] = fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await;
        for key in 0..20 {
            assert_eq!([a.get(key).await, b.get(key).await], [1; 2]);
        }
        origin.write();
        let gate = origin.hold_all();
        a.cache.mark_tag_stale("all").await.unwrap();
        b.hear(&a).await;
        newcomer.hear(&a).await;
        for key in 0..20 {
            assert_eq!([newcomer.get(key).await, a.get(key).await, b.get(key).await], [1; 3]);
        }
        gate.open();
        for (key, pod) in (0..20).flat_map(|key| [(key, &a), (key, &b), (key, &newcomer)]) {
            eventually("it is refreshed", async || pod.get(key).await == 2).await;
        }
        assert_eq!(origin.loads(), 40);
    }

    async fn a_definite_error_evicts_the_old_value_on_every_pod(fleet) {
        let origin = Origin::default();
        let is_deleted = |error: &io::Error| error.kind() == ErrorKind::NotFound;
        let pods = fleet.pods(&sync_for(HOUR).stale(HOUR).stale_if_error(HOUR), &origin).await;
        let [a, b] = pods.map(|pod| pod.with(|named| named.evict_on(is_deleted)));
        for (key, kind) in [(7, ErrorKind::Other), (8, ErrorKind::NotFound)] {
            origin.fail_with(None);
            assert_eq!([a.get(key).await, b.get(key).await], [1; 2]);
            origin.fail_with(kind);
            a.named.mark_stale(&key).await.unwrap();
            assert_eq!(a.get(key).await, 1);
            until("the refresh fails", || a.counts().loads_failed == key - 6).await;
        }
        eventually("it is gone", async || b.named.peek(&8).await == Ok(None)).await;
        assert_eq!((a.named.peek(&8).await, b.named.peek(&7).await), (Ok(None), Ok(Some(1))));
    }

    async fn two_versions_keep_their_own_values_and_either_invalidates_both(fleet) {
        let origin = Origin::default();
        for (key, by) in EVERY_WAY {
            let [old, new, late] = fleet.pods(&sync_for(HOUR), &origin).await;
            let new = new.with(|named| named.version(2));
            let (before, after) = (old.get(key).await, origin.write());
            assert_eq!([new.get(key).await, late.get(key).await], [after, before]);
            invalidate(&new, key, by).await.unwrap();
            old.hear(&new).await;
            assert_eq!([old.named.peek(&key).await, new.named.peek(&key).await], [Ok(None), Ok(None)], "{by:?}");
        }
    }
}

on_each! { [memory, redis, cluster, postgres, sqlite]
    async fn clearing_a_namespace_leaves_the_others(fleet) {
        let origin = Origin::default();
        let pod = |namespace| Items::new(fleet.builder().namespace(namespace).build().unwrap(), sync_for(HOUR), &origin);
        let (shop, neighbour) = (pod("shop"), pod("shop:eu"));
        assert_eq!([shop.get(7).await, origin.write(), neighbour.get(7).await], [1, 2, 2]);
        origin.write();
        shop.cache.invalidate_all().await.unwrap();
        assert_eq!([shop.get(7).await, neighbour.get(7).await, pod("shop:eu").get(7).await], [3, 2, 2]);
    }
}

#[tokio::test]
async fn a_read_that_is_sent_again_does_not_bring_back_an_invalidated_version() {
    for by in [By::Tag, By::Name, By::Namespace] {
        let (fleet, origin) = (Fleet::redis(), Origin::default());
        let (writer, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
        let cut_off = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR), &origin);
        // A pod's first read may have to wait for the fleet's switches.
        cut_off.named.peek(&0).await.unwrap();
        // Only a connection that has lasted a second is replaced at once.
        tokio::time::sleep(ms(1_100)).await;

        // This read gives the name and the tag `all` their versions, and the writer's value is stored with them.
        proxy.set_replies(Flow::Held);
        let repeated = cut_off.spawn_get(1);
        until("Redis has granted the lease", || !fleet.server().keys("*:lock").is_empty()).await;
        writer.get(2).await;
        let new = origin.write();
        match by {
            By::Tag => writer.cache.invalidate_tag("all").await.unwrap(),
            _ => invalidate(&writer, 2, by).await.unwrap(),
        }

        proxy.reset_commands();
        value_of(repeated).await;
        assert_eq!(cut_off.counts().leases_acquired, 1, "the second attempt reached Redis");
        assert_eq!(writer.get(2).await, new, "{by:?}");
    }
}

#[tokio::test]
async fn a_reply_that_a_notice_overtakes_does_not_enter_memory() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (a, proxy) = (fleet.pod(&sync_for(HOUR), &origin).await, Proxy::to(fleet.server().port).await);
    let b = Items::new(fleet.builder().redis(proxy.url()).build().unwrap(), sync_for(HOUR), &origin);
    // A pod's first read may have to wait for the fleet's switches.
    b.get(0).await;
    for (key, by) in EVERY_WAY {
        let old = a.get(key).await;
        // Only a read that returns a value asks for its length.
        let values_sent = || fleet.server().calls(&["hstrlen"]);
        let before = values_sent();
        proxy.set_replies(Flow::Held);
        let delayed = b.spawn_get(key);
        until("Redis has replied", || values_sent() > before).await;
        let new = origin.write();
        Confirm::Store.scope(invalidate(&a, key, by)).await.unwrap();
        b.hear(&a).await;
        proxy.set_replies(Flow::Open);
        assert_eq!((value_of(delayed).await, b.get(key).await), (old, new), "{by:?}");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_value_read_while_the_pods_own_invalidation_travels_does_not_stay() {
    let (store, origin) = (cache_core::testing::MemoryStore::new(), Origin::default());
    let link = store.link();
    let pod = Items::new(cache_core::Cache::builder().memory(&link).build().unwrap(), sync_for(HOUR), &origin);
    for (key, by) in EVERY_WAY {
        let (old, new) = (pod.get(key).await, origin.write());
        link.set_latency(ms(10));
        let overtaking_read = async {
            settle().await;
            link.set_latency(ms(0));
            pod.get(key).await
        };
        assert_eq!(tokio::join!(invalidate(&pod, key, by), overtaking_read), (Ok(()), old));
        assert_eq!(pod.get(key).await, new, "{by:?}");
    }
}

#[tokio::test]
async fn a_tag_outlives_its_longest_entry_and_its_eviction_invalidates() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (long, short, redis) =
        (fleet.pod(&sync_for(HOUR), &origin).await, fleet.pod(&sync_for(secs(5)), &origin).await, fleet.server());
    let [long, short] = [long, short].map(|pod| pod.with(|named| named.tags(|_| ["shared"])));
    long.get(1).await;
    short.get(2).await;
    let tag = redis.keys("*:tag").remove(0);
    assert!(redis.run::<i64>(&format!("PTTL {tag}")) > 3_500_000);
    redis.run::<()>(&format!("DEL {tag}"));
    short.get(3).await;
    assert_eq!((origin.write(), short.get(1).await), (2, 2));
}

#[tokio::test]
async fn invalidation_does_the_same_work_for_one_entry_as_for_thousands() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    // A long lease, so that no renewal is counted.
    let (pod, redis) = (fleet.pod(&sync_for(HOUR).lease(HOUR), &origin).await, fleet.server());
    let mut work = Vec::new();
    for entries in [1, 3000] {
        values_of((0..entries).map(|key| pod.spawn_get(key)).collect()).await;
        redis.run::<()>("CONFIG RESETSTAT");
        pod.cache.invalidate_tag("all").await.unwrap();
        assert_eq!(pod.named.peek(&0).await, Ok(None));
        pod.cache.invalidate_name("item").await.unwrap();
        pod.cache.invalidate_all().await.unwrap();
        work.push(redis.calls(&["del", "hdel", "unlink", "hkeys"]));
        assert_eq!(redis.calls(&["keys", "scan", "flushall", "flushdb"]), 0);
    }
    assert_eq!(work[0], work[1]);
}

#[tokio::test]
async fn invalidating_a_functions_short_name_logs_its_full_one() {
    #[cache_core::cached(ttl = "1h")]
    async fn blurb() {}

    let (cache, logs) = (cache_core::Cache::default(), Logs::capture());
    cache.scope(blurb()).await;
    cache.invalidate_name("blurb").await.unwrap();
    cache.invalidate_name("another release's").await.unwrap();
    assert_eq!((logs.count("a function goes by"), logs.count("::blurb`")), (1, 1));
}
