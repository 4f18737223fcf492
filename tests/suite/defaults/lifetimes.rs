//! A reader applies its own lifetimes where they are shorter than the stored ones.

use std::time::Duration;

use cache_tower::CacheLayer;
use tokio::time::sleep;

use super::*;
use crate::http::Upstream;

const SHORT: Duration = Duration::from_millis(500);

#[tokio::test]
async fn a_value_that_was_stored_for_an_hour_ends_when_its_reader_says() {
    type Build = fn(&Cache, &str, Duration) -> Named<u64, Option<u64>>;
    let builds: [(&str, Build, Option<u64>); 4] = [
        ("ttl", |cache, name, ttl| cache.named(name, sync_for(ttl)), Some(1)),
        ("jitter", |cache, name, ttl| cache.named(name, sync_for(ms(1)).jitter(ttl)), Some(1)),
        ("ttl_with", |cache, name, ttl| cache.named(name, sync_for(HOUR)).ttl_with(move |_| ttl), Some(1)),
        ("negative_ttl", |cache, name, ttl| cache.named(name, sync_for(HOUR).negative_ttl(ttl)), None),
    ];
    let fleet = Fleet::redis();
    let [long, short, later] = [fleet.cache().await, fleet.cache().await, fleet.cache().await];
    for (name, build, stored) in builds {
        get(&build(&long, name, HOUR), stored).await;
    }
    let page = async |cache: &Cache, ttl, version| {
        let upstream = Upstream::saying(&format!("200 | x-version: {version}"));
        upstream.behind(CacheLayer::public(cache.clone()).ttl(ttl)).send("GET /").await.header("x-version")
    };
    page(&long, HOUR, "first").await;
    sleep(SHORT + ms(50)).await;

    for (name, build, stored) in builds {
        assert_eq!(get(&build(&later, name, 2 * HOUR), Some(2)).await, stored, "{name}");
        assert_eq!(build(&short, name, SHORT).peek(&7).await.unwrap(), None, "{name}");
        assert_eq!(get(&build(&short, name, SHORT), Some(3)).await, Some(3), "{name}");
    }
    assert_eq!([page(&later, 2 * HOUR, "later").await, page(&short, SHORT, "short").await], ["first", "short"]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn each_window_is_the_shorter_of_the_two() {
    let (fleet, origin) = (Fleet::memory(), Origin::default());
    let long = fleet.pod(&sync_for(HOUR).stale(HOUR).stale_if_error(HOUR), &origin).await;
    let short = fleet.pod(&sync_for(secs(10)).stale(secs(10)).stale_if_error(secs(20)), &origin).await;
    for key in 0..4 {
        long.get(key).await;
    }
    origin.fail_with(io::ErrorKind::Other);
    let mut seen = Vec::new();
    for key in 0..4 {
        sleep(secs(9)).await;
        let answer = short.try_get(key).await.ok();
        seen.push((answer, short.counts().loads_started));
        settle().await;
    }
    // Fresh, then stale with a load behind it, then after a load has failed, and then not at all.
    assert_eq!(seen, [(Some(1), 0), (Some(1), 0), (Some(1), 2), (None, 3)]);
    assert!(short.try_get(0).await.is_err(), "its copy in memory has the shorter windows too");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_ttl_that_counts_down_to_a_moment_is_not_cut_short() {
    let (fleet, ends) = (Fleet::memory(), tokio::time::Instant::now() + HOUR);
    let left = move |_: &u64| ends - tokio::time::Instant::now();
    let token = async || fleet.cache().await.named("token", sync_for(HOUR)).ttl_with(left);
    get(&token().await, 1).await;
    sleep(HOUR - secs(60)).await;
    assert_eq!(get(&token().await, 2).await, 1);
}
