//! The cache, its builder, its locks and the stand-in for Redis.

use std::time::Duration;

use cache_core::testing::{MemoryLink, MemoryStore};
use cache_core::{Cache, CacheBuilder, Connection, Counts, Error, Health, Lock, LockGuard, OnOutage, Overrides};
use cache_core::{Policy, Stats};
use metrics_exporter_prometheus::PrometheusBuilder;
use test_servers::Redis;

use crate::{HOUR, PATIENCE, until};

async fn load(cache: &Cache) -> anyhow::Result<u64> {
    let items = cache.named::<u64, u64>("item", Policy::new(HOUR).sync()).tags(|_| ["items"]);
    items.get_or_load(&7, async || anyhow::Ok(1)).await
}

fn loads(cache: &Cache) -> u64 {
    cache.stats().total().loads_started
}

#[tokio::test]
async fn a_cache_on_redis_is_built_installed_and_shut_down() -> anyhow::Result<()> {
    let redis = Redis::start();
    let builder: CacheBuilder = Cache::builder()
        .namespace("shop")
        .max_entries(1000)
        .max_bytes(1 << 20)
        .max_concurrent_loads(4)
        .max_queued_loads(8)
        .max_background_loads(2)
        .max_disconnected(PATIENCE)
        .on_outage(OnOutage::Bypass)
        .redis_timeout(PATIENCE)
        .redis(redis.url());
    let cache = builder.build()?;
    until("it connects", async || *cache.health().connection() == Connection::Connected).await;
    assert!(cache.health().is_ready());

    cache.install()?;
    assert_eq!(cache.install(), Err(Error::AlreadyInstalled));
    load(&Cache::global()).await?;
    assert_eq!(loads(&cache), 1);

    cache.shutdown().await;
    assert_eq!(*cache.health().connection(), Connection::ShutDown);
    Ok(())
}

#[tokio::test]
async fn a_bad_setting_is_named() {
    let refused = |builder: CacheBuilder| match builder.build() {
        Err(Error::Config { setting, reason, .. }) if !reason.is_empty() => setting,
        other => panic!("{other:?}"),
    };
    assert_eq!(refused(CacheBuilder::default().redis_cluster(["not a URL"])), "redis_cluster");
    assert_eq!(refused(Cache::builder().redis_sentinel(["not a URL"], "primary")), "redis_sentinel");
    let with_tls = Cache::builder().redis_root_certificates("not PEM").redis_client_certificate("not PEM", "not PEM");
    assert_eq!(refused(with_tls.redis("not a URL")), "redis");
}

#[tokio::test]
async fn each_way_to_invalidate_or_switch_off_causes_a_load() -> anyhow::Result<()> {
    let cache = Cache::default();
    let expect_load = async || {
        let before = cache.stats().total().hits;
        load(&cache).await.unwrap();
        assert_eq!(cache.stats().total().hits, before);
    };
    expect_load().await;
    cache.invalidate_tag("items").await?;
    expect_load().await;
    cache.invalidate_tags(["other", "items"]).await?;
    expect_load().await;
    cache.mark_tag_stale("items").await?;
    expect_load().await;
    cache.invalidate_name("item").await?;
    expect_load().await;
    cache.invalidate_all().await?;
    expect_load().await;
    cache.set_name_enabled("item", false);
    expect_load().await;
    cache.set_name_enabled("item", true);
    cache.set_enabled(false);
    expect_load().await;
    assert_eq!(cache.stats().total().bypassed, 2);
    Ok(())
}

#[tokio::test]
async fn overrides_come_from_a_file() -> anyhow::Result<()> {
    let cache = Cache::default();
    let overrides: Overrides = toml::from_str(r#"item = { ttl = "0s" }"#)?;
    cache.set_overrides(overrides)?;
    load(&cache).await?;
    load(&cache).await?;
    assert_eq!(loads(&cache), 2);
    Ok(())
}

#[tokio::test]
async fn counters_are_read_and_published() -> anyhow::Result<()> {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _guard = cache_core::metrics::set_default_local_recorder(&recorder);
    let cache = Cache::default();
    load(&cache).await?;
    load(&cache).await?;

    let stats: Stats = cache.stats();
    let counts: Counts = stats.of("item");
    assert_eq!(stats.entries(), 1);
    assert_eq!(Vec::from_iter(stats.iter()), [("item", &counts)]);
    let once: [u64; 3] = [counts.hits, counts.misses, counts.loads_started];
    assert_eq!(once, [1; 3]);
    let never: [u64; 12] = [
        counts.bypassed,
        counts.evictions,
        counts.leases_acquired,
        counts.leases_contended,
        counts.loads_coalesced,
        counts.loads_failed,
        counts.redis_hits,
        counts.rejected,
        counts.stale_served,
        counts.timeouts,
        counts.uncacheable,
        counts.undecodable,
    ];
    assert_eq!(never, [0; 12]);

    cache_core::publish_metrics();
    assert!(recorder.handle().render().contains("cache_"));
    Ok(())
}

#[tokio::test]
async fn a_lock_has_one_holder() -> Result<(), Error> {
    let lock: Lock = Cache::default().lock("report", HOUR);
    let guard: LockGuard = lock.acquire(PATIENCE).await?;
    assert!(guard.is_held());
    assert!(lock.try_acquire().await?.is_none());
    assert_eq!(lock.acquire(Duration::from_millis(1)).await.err(), Some(Error::LockTimeout));
    assert!(tokio::time::timeout(Duration::from_millis(1), guard.lost()).await.is_err());
    guard.release().await?;
    assert_eq!(lock.block(PATIENCE, || async { "done" }).await?, "done");
    Ok(())
}

fn describe(health: &Health) -> String {
    match health.connection() {
        Connection::NotConfigured => "alone".to_owned(),
        Connection::Connecting | Connection::Connected | Connection::ShutDown => "shared".to_owned(),
        Connection::Unreachable { reason, .. } => format!("unreachable: {reason}"),
        Connection::Denied { reason, .. } => format!("denied: {reason}"),
        _ => "unknown".to_owned(),
    }
}

#[tokio::test]
async fn pods_share_a_store_in_memory_that_can_fail() -> anyhow::Result<()> {
    let store = MemoryStore::new();
    let link: MemoryLink = store.link();
    link.cut_subscription(false);
    link.hold_notices(false);
    link.hold_replies(false);
    link.lose_replies(false);
    link.set_latency(Duration::ZERO);
    let pod = || Cache::builder().memory(&link).redis_timeout(PATIENCE).on_outage(OnOutage::Reject).build();

    load(&pod()?).await?;
    let reader = pod()?;
    load(&reader).await?;
    assert_eq!(loads(&reader), 0);
    store.flush();
    let after_the_flush = pod()?;
    load(&after_the_flush).await?;
    assert_eq!(loads(&after_the_flush), 1);

    link.set_down(true);
    let cut_off = pod()?;
    let error: Error = load(&cut_off).await.unwrap_err().downcast()?;
    assert!(matches!(error, Error::Unavailable { reason, .. } if !reason.is_empty()));
    until("it says so", async || describe(&cut_off.health()).starts_with("unreachable")).await;
    assert_eq!(describe(&Cache::default().health()), "alone");
    Ok(())
}

#[test]
fn errors_turn_into_the_usual_types() {
    for error in [Error::LockLost, Error::Overloaded, Error::Panicked, Error::Timeout] {
        let text = error.to_string();
        assert_eq!(String::from(error.clone()), text);
        assert_eq!(std::io::Error::from(error.clone()).to_string(), text);
        assert!(sqlx::Error::from(error).to_string().contains(&text));
    }
}
