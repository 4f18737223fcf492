//! Metrics and spans.

use std::io;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, Policy, publish_metrics};
use metrics_exporter_prometheus::PrometheusBuilder;
#[cfg(feature = "paused-clock")]
use tokio::time::advance;

use crate::support::*;

/// The only test that installs a recorder. Others run beside it, so it has names of its own.
#[tokio::test]
async fn counters_are_exact_and_start_at_zero_whenever_the_recorder_is_installed() {
    let (fleet, origin, policy) = (Fleet::redis(), Origin::default(), sync_for(HOUR).stale(HOUR));
    let pod = async || fleet.pod(&policy, &origin).await;
    let metered = |pod: Items| {
        let named = pod.cache.named("metered \"x\"", policy.clone());
        pod.with(|_| named)
    };
    let (a, b) = (metered(pod().await), metered(pod().await));
    let counts = |pod: &Items| pod.cache.stats().of("metered \"x\"");
    a.get(0).await;

    let exporter = PrometheusBuilder::new().install_recorder().unwrap();
    let read = |series: &str| {
        let text = exporter.render();
        text.lines().find_map(|line| line.strip_prefix(series)?.trim().parse::<f64>().ok())
    };
    let of_name = |series: &str, labels: &str| read(&format!(r#"{series}{{name="metered \"x\""{labels}}}"#));
    until("the thread publishes", || of_name("cache_load_started_total", "") == Some(1.0)).await;
    publish_metrics();

    // Five callers in each of two pods, and one load.
    let (leader, gate) = a.get_held(1).await;
    let waiters = Vec::from_iter([&a; 4].into_iter().chain([&b; 5]).map(|pod| pod.spawn_get(1)));
    until("all wait", || counts(&a).loads_coalesced + counts(&b).loads_coalesced == 9).await;
    gate.open();
    value_of(leader).await;
    values_of(waiters).await;
    a.get(1).await;
    // Three stale answers, and one refresh, which fails.
    a.named.mark_stale(&1).await.unwrap();
    let gate = origin.hold_all();
    origin.fail_with(io::ErrorKind::Other);
    for _ in 0..3 {
        a.get(1).await;
    }
    gate.open();
    until("the refresh fails", || counts(&a).loads_failed == 1).await;
    drop(b);

    let _late = Cache::default().named::<u8, u8>("unused", policy.clone());
    publish_metrics();
    for (series, labels, count) in [
        ("cache_load_started_total", "", 3),
        ("cache_load_coalesced_total", "", 9),
        ("redis_lock_acquired_total", "", 3),
        ("redis_lock_contended_total", "", 1),
        ("cache_stale_served_total", "", 3),
        ("cache_hits_total", r#",tier="memory""#, 1),
        ("cache_hits_total", r#",tier="redis""#, 1),
        ("cache_misses_total", "", 11),
        ("cache_load_failed_total", "", 1),
        ("cache_timeouts_total", "", 0),
        ("cache_load_duration_seconds_count", "", 2),
        ("redis_lock_wait_seconds_count", "", 1),
    ] {
        assert_eq!(of_name(series, labels), Some(count.into()), "{series}{labels}");
        assert_eq!(read(&format!(r#"{series}{{name="unused"{labels}}}"#)), Some(0.0), "{series}{labels}");
    }

    fleet.server().process.pause();
    let cut_off = Cache::builder().redis(fleet.server().url()).build().unwrap();
    cut_off.invalidate_name("unused").await.unwrap_err();
    publish_metrics();
    let (invalidations, errors) =
        (r#"cache_invalidations_total{kind="name"}"#, r#"redis_errors_total{outcome="not_sent"}"#);
    for series in [invalidations, errors, "redis_breaker_open", "cache_entries"] {
        assert!(read(series) >= Some(1.0), "{series}");
    }

    let store = MemoryStore::new();
    let link = store.link();
    let [writer, slow] = [(store.link(), "metered writer"), (link.clone(), "metered reader")]
        .map(|(link, name)| Cache::builder().memory(&link).pod_name(name).build().unwrap());
    Items::new(slow.clone(), policy, &Origin::default()).get(0).await;
    link.hold_notices(true);
    writer.invalidate_tag("all").await.unwrap();
    publish_metrics();
    assert_eq!(read(r#"cache_writes_delayed_total{slow_pod="metered reader"}"#), Some(1.0));
}

#[tokio::test]
async fn following_a_database_with_no_watched_table_is_warned_of() {
    let (logs, server) = (Logs::capture(), test_servers::Postgres::start());
    cache_postgres::install(server.url()).await.unwrap();
    server.run("CREATE TABLE items (id int)");
    for (sql, warnings) in
        [("SELECT", 1), ("SELECT cache.watch('items', 'item:{id}')", 1), ("SELECT cache.unwatch('items')", 2)]
    {
        server.run(sql);
        cache_postgres::follow(&Cache::default(), server.url()).await.unwrap();
        assert_eq!(logs.count("no table is watched"), warnings, "{sql}");
    }
}

#[tokio::test]
async fn only_making_room_counts_as_an_eviction() {
    let pod = Items::new(Cache::builder().max_entries(10).build().unwrap(), Policy::new(HOUR), &Origin::default());
    pod.get(0).await;
    pod.named.set(&0, 2).await.unwrap();
    for key in 0..30 {
        pod.get(key).await;
    }
    assert_eq!((pod.counts().evictions, pod.cache.stats().entries()), (20, 10));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn loads_waits_and_refreshes_have_spans_with_name_digest_and_outcome() {
    let (logs, origin) = (Logs::capture(), Origin::default());
    let [a, b] = Fleet::memory().pods(&sync_for(secs(10)).stale(HOUR), &origin).await;
    let (leader, gate) = a.get_held(987_654_321).await;
    let waiters = b.spawn_waiters(987_654_321, 1).await;
    gate.open();
    value_of(leader).await;
    values_of(waiters).await;
    for failure in [None, Some(io::ErrorKind::Other)] {
        advance(secs(11)).await;
        origin.fail_with(failure);
        a.get(987_654_321).await;
        settle().await;
    }

    let text = logs.text();
    let closed = text.lines().filter(|line| line.contains(" close ")).map(|line| {
        let (span, fields) = line.rsplit_once("cache.").unwrap().1.split_once(r#"{name="item" digest="#).unwrap();
        format!("{span} {}", fields[64..].split('"').nth(1).unwrap())
    });
    let expected = ["load stored", "wait value", "load stored", "refresh stored", "load failed", "refresh failed"];
    assert_eq!(Vec::from_iter(closed), expected);
    assert_eq!((logs.count("a load failed"), logs.count("987654321")), (1, 0));
}
