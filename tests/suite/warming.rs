//! `warm` and `keep_warm`.

use std::io;

use cache_core::{Cache, Policy, WarmError, cached, keep_warm, warm};
use futures_util::future::join_all;
use tokio::time::sleep;

use crate::support::*;

#[cached(ttl = "10s", name = "warmed", cache = cache, skip(cache, origin))]
async fn without_sync(cache: Cache, origin: Origin, id: u64) -> io::Result<u64> {
    sleep(ms(100)).await;
    Ok(origin.load().await? * 1000 + id)
}

on_each! { [memory, redis, postgres, sqlite]
    async fn pods_that_start_together_load_each_key_once_even_without_sync(fleet) {
        let origin = Origin::default();
        let pods = join_all([(); 4].map(|()| fleet.cache())).await;
        let warm_up = |cache: &Cache| {
            let (cache, origin) = (cache.clone(), origin.clone());
            tokio::spawn(warm(0..6, 3, move |id| without_sync(cache.clone(), origin.clone(), id)))
        };
        for report in join_all(pods.iter().map(warm_up)).await {
            assert_eq!(report.unwrap().warmed, 6);
        }
        assert_eq!(origin.loads(), 6);
        assert!(pods.iter().all(|cache| cache.stats().entries() == 6));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn warming_is_bounded_and_says_why_each_key_failed() {
    let origin = Origin::default();
    let policy = Policy::new(HOUR).timeout(ms(1)).load_limit(secs(1));
    let cache = Cache::builder().adaptive_limit(false).build().unwrap();
    let named = &cache.named::<u64, u64>("item", policy).store_if(|id| *id != 5);
    let gate = origin.hold_all();
    let load = async |id: u64| {
        let origin = origin.clone();
        let query = move || async move {
            origin.load().await?;
            sleep(if id == 7 { HOUR } else { ms(10) }).await;
            if id == 3 { Err(io::Error::other("corrupt")) } else { Ok(id) }
        };
        named.get_or_load(&id, query).await.map_err(|error| error.to_string())
    };
    let (report, ()) = tokio::join!(warm(0..20, 4, &load), async {
        settle().await;
        gate.open();
    });
    assert_eq!((report.warmed, origin.peak()), (17, 4));
    let causes = [(3, WarmError::Call("corrupt".to_owned())), (5, WarmError::NotStored), (7, WarmError::TimedOut)];
    assert_eq!(report.failed, causes);
    let uncached = warm([1], 0, async |_| anyhow::Ok(())).await;
    assert!(matches!(uncached.failed[..], [(1, WarmError::NotStored)]));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn kept_keys_never_expire_and_cost_one_load_per_fleet_until_the_handles_are_dropped() {
    let (fleet, origin) = (Fleet::memory(), Origin::default());
    let pods = join_all([(); 4].map(|()| fleet.cache())).await;
    let keep = |cache: &Cache| {
        let (cache, origin) = (cache.clone(), origin.clone());
        keep_warm([1, 2], 2, move |id| without_sync(cache.clone(), origin.clone(), id))
    };
    let handles = Vec::from_iter(pods.iter().map(keep));
    sleep(secs(1)).await;
    for _ in 0..600 {
        sleep(ms(100)).await;
        let hits = pods[3].stats().of("warmed").hits;
        without_sync(pods[3].clone(), origin.clone(), 2).await.unwrap();
        assert_eq!(pods[3].stats().of("warmed").hits, hits + 1);
    }
    assert_eq!(origin.loads(), 2 * 8, "once, and then every 8.1 s");

    origin.write();
    pods[0].invalidate_name("warmed").await.unwrap();
    sleep(secs(1)).await;
    assert_eq!(origin.loads(), 2 * 9);
    assert_eq!(without_sync(pods[3].clone(), origin.clone(), 2).await.unwrap(), 2002);

    drop(handles);
    sleep(HOUR).await;
    assert_eq!(origin.loads(), 2 * 9);
}

#[tokio::test]
async fn in_redis_an_ageing_value_is_served_while_one_pod_replaces_it() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let [a, b, reader] = fleet.pods(&sync_for(secs(5)), &origin).await;
    a.get(1).await;
    origin.write();
    let gate = origin.hold_next();
    let keep = |pod: Items| {
        keep_warm([1], 1, move |key| {
            let pod = pod.clone();
            async move { pod.try_get(key).await }
        })
    };
    let _handles = [a.clone(), b.clone()].map(keep);
    gate.reached().await;
    assert_eq!(reader.get(1).await, 1);
    until("the other waits", || a.counts().loads_coalesced + b.counts().loads_coalesced == 1).await;
    gate.open();
    eventually("both have it", async || a.get(1).await == 2 && b.get(1).await == 2).await;
    assert_eq!(origin.loads(), 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_kept_key_that_fails_or_panics_backs_off_is_logged_and_recovers() {
    let (cache, origin, logs) = (Cache::default(), Origin::default(), Logs::capture());
    origin.hold_next().panic();
    origin.fail_with(io::ErrorKind::Other);
    let (own_cache, own_origin) = (cache.clone(), origin.clone());
    let _kept = keep_warm([1], 1, move |id| without_sync(own_cache.clone(), own_origin.clone(), id));
    sleep(secs(60)).await;
    assert_eq!(origin.loads(), 9);
    assert!((1..8).contains(&logs.count("does not get warm")), "{}", logs.text());
    origin.fail_with(None);
    sleep(secs(17)).await;
    without_sync(cache.clone(), origin.clone(), 1).await.unwrap();
    assert_eq!(cache.stats().of("warmed").hits, 1);
}
