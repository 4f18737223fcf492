use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;

use cache_core::{Cache, Policy, cached};
use parking_lot::Mutex;
use tokio::time::sleep;

use crate::support::*;

fn verified() -> Policy {
    sync_for(HOUR).verify(1.0)
}

#[tokio::test(start_paused = true)]
async fn a_difference_that_stands_for_3_seconds_is_counted_logged_and_dropped_on_every_pod() {
    let (fleet, origin, logs) = (Fleet::memory(), Origin::default(), Logs::capture());
    let pod = fleet.pod(&verified(), &origin).await;
    let other = fleet.pod(&sync_for(HOUR), &origin).await;
    assert_eq!((pod.get(987_654).await, other.get(987_654).await), (1, 1));

    origin.write();
    assert_eq!(pod.get(987_654).await, 1, "the caller gets the hit");
    sleep(ms(2_900)).await;
    assert_eq!((pod.counts().verified, pod.counts().differences), (1, 0));
    sleep(ms(200)).await;
    assert_eq!(pod.counts().differences, 1);
    assert_eq!(other.get(987_654).await, 2);

    let text = logs.text();
    let line = text.lines().find(|line| line.contains("differs")).unwrap();
    assert!(["name=\"item\"", "digest=", "age_ms=", "tags=2"].iter().all(|field| line.contains(field)), "{line}");
    assert!(!text.contains("987654"));
}

#[tokio::test(start_paused = true)]
async fn a_difference_whose_invalidation_is_on_its_way_does_not_count() {
    for way in ["key", "tag", "name", "mark", "set"] {
        let (fleet, origin) = (Fleet::memory(), Origin::default());
        let [pod, writer] = fleet.pods(&verified().stale(HOUR), &origin).await;
        pod.get(1).await;
        origin.write();
        pod.get(1).await;
        sleep(ms(2_500)).await;
        match way {
            "key" => writer.named.invalidate(&1).await,
            "tag" => writer.cache.invalidate_tag("item:1").await,
            "name" => writer.cache.invalidate_name("item").await,
            "mark" => writer.named.mark_stale(&1).await,
            _ => writer.named.set(&1, 2).await,
        }
        .unwrap();
        sleep(secs(5)).await;
        assert_eq!((pod.counts().verified, pod.counts().differences), (1, 0), "{way}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_failing_origin_is_no_difference_unless_its_error_is_definite() {
    let origin = Origin::default();
    let is_gone = |error: &io::Error| error.kind() == io::ErrorKind::NotFound;
    let pod = Fleet::alone().pod(&verified(), &origin).await.with(|named| named.evict_on(is_gone));
    pod.get(1).await;
    for (kind, differences) in [(io::ErrorKind::TimedOut, 0), (io::ErrorKind::NotFound, 1)] {
        origin.fail_with(kind);
        assert_eq!(pod.get(1).await, 1);
        sleep(secs(4)).await;
        assert_eq!(pod.counts().differences, differences, "{kind}");
    }
}

#[tokio::test(start_paused = true)]
async fn checks_run_in_the_background_under_its_cap_and_one_to_an_entry() {
    let origin = Origin::default();
    let pod = Items::new(Cache::builder().max_background_loads(2).build().unwrap(), verified(), &origin);
    for key in 0..5 {
        pod.get(key).await;
    }
    let gate = origin.hold_all();
    for key in [0, 0, 0] {
        assert_eq!(pod.get(key).await, 1);
        settle().await;
    }
    assert_eq!(origin.running(), 1);
    for key in 1..5 {
        assert_eq!(pod.get(key).await, 1);
        settle().await;
    }
    assert_eq!(origin.running(), 2);
    gate.open();
    settle().await;
    assert_eq!((pod.counts().verified, pod.counts().hits, pod.counts().loads_started), (2, 7, 5));
}

#[tokio::test(start_paused = true)]
async fn the_share_can_be_set_at_run_time() {
    let origin = Origin::default();
    let pod = Fleet::alone().pod(&sync_for(HOUR), &origin).await;
    pod.get(1).await;
    for (share, expected) in [(None, 0..=0), (Some(0.1), 120..=280), (Some(1.0), 2_000..=2_000), (None, 0..=0)] {
        pod.cache.set_name_verify("item", share).unwrap();
        let before = pod.counts().verified;
        for _ in 0..2_000 {
            pod.get(1).await;
            settle().await;
        }
        let checks = pod.counts().verified - before;
        assert!(expected.contains(&checks), "{share:?}: {checks}");
    }
    for wrong in [-0.1, 1.5, f64::NAN] {
        assert!(pod.cache.set_name_verify("item", Some(wrong)).unwrap_err().to_string().contains("verify"));
    }
}

type Stock = HashMap<String, HashSet<u64>>;

#[cached(ttl = "1h", verify = 1.0, name = "stock", skip(source))]
async fn stock(source: Arc<Mutex<Vec<u64>>>) -> Stock {
    let items = source.lock().clone();
    items.iter().map(|shop| (format!("shop {shop}"), items.iter().copied().collect())).collect()
}

#[cached(ttl = "1h", verify = 1.0, name = "stamped", skip(origin, clock), compare = |a, b| a.0 == b.0)]
async fn stamped(origin: Origin, clock: Origin) -> (u64, u64) {
    (origin.load().await.unwrap(), clock.write())
}

#[cached(ttl = "1h", verify = 1.0, name = "borrowing", skip(origin))]
async fn borrowing(origin: &Origin) -> u64 {
    origin.clone().load().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn functions_compare_by_content_or_as_the_user_says() {
    let cache = Cache::default();
    let (source, origin, clock) = (Arc::new(Mutex::new(Vec::from_iter(0..30))), Origin::default(), Origin::default());
    let call_all = async || {
        stock(Arc::clone(&source)).await;
        stamped(origin.clone(), clock.clone()).await;
        borrowing(&origin).await;
        sleep(secs(4)).await;
        ["stock", "stamped", "borrowing"].map(|name| cache.stats().of(name)).map(|it| (it.verified, it.differences))
    };
    cache.scope(call_all()).await;
    assert_eq!(cache.scope(call_all()).await, [(1, 0); 3]);
    source.lock()[7] = 99;
    origin.write();
    assert_eq!(cache.scope(call_all()).await, [(2, 1); 3]);
}

#[tokio::test(start_paused = true)]
async fn a_panic_in_a_check_reaches_no_caller_and_the_entry_is_checked_again() {
    let origin = Origin::default();
    let pod = Fleet::alone().pod(&verified(), &origin).await;
    pod.get(1).await;
    origin.hold_next().panic();
    for _ in 0..2 {
        assert_eq!(pod.get(1).await, 1);
        settle().await;
    }
    assert_eq!((origin.loads(), pod.counts().verified), (3, 1));
}

#[cached(sync, ttl = "1h", name = "inner", skip(origin))]
async fn inner(origin: &Origin) -> u64 {
    origin.clone().load().await.unwrap()
}

#[cached(sync, ttl = "1h", name = "outer", skip(origin))]
async fn outer(origin: &Origin, page: u64) -> u64 {
    inner(origin).await + page
}

#[tokio::test(start_paused = true)]
async fn a_function_that_only_other_loads_call_is_verified_too() {
    let (cache, origin) = (Cache::builder().max_concurrent_loads(1).build().unwrap(), Origin::default());
    cache.scope(outer(&origin, 0)).await;
    cache.set_name_verify("inner", Some(1.0)).unwrap();
    origin.write();
    assert_eq!(cache.scope(outer(&origin, 10)).await, 11);
    sleep(secs(4)).await;
    assert_eq!(cache.stats().of("inner").differences, 1);
}
