//! A pod's own traffic, which must not be taken for an outage.
//!
//! The links here are so slow that the work takes more than twice `store_timeout`.

use std::io;

use cache_core::{Cache, CacheBuilder, Connection, Named};
use futures_util::future::join_all;
use test_servers::{Flow, Proxy, Redis};
use tokio::task::JoinSet;

use crate::support::*;

fn through(proxy: &Proxy) -> CacheBuilder {
    Cache::builder().redis(proxy.url()).store_timeout(secs(2)).max_bytes(1 << 30)
}

/// A debug build on a busy machine needs a longer lease than the default.
fn texts(cache: &Cache) -> Named<u64, String> {
    cache.named("text", sync_for(HOUR).lease(secs(20)))
}

fn ask_for_all(cache: &Cache, count: u64, size: usize) -> JoinSet<()> {
    let ask = move |texts: Named<u64, String>, key| async move {
        let text = texts.get_or_load(&key, async move || io::Result::Ok(noise(size))).await;
        assert_eq!(text.unwrap().len(), size);
    };
    (0..count).map(|key| ask(texts(cache), key)).collect()
}

fn tags(count: u64) -> Vec<String> {
    (0..count).map(|key| format!("item:{key}")).collect()
}

/// A cold pod reads all the values at once, and invalidates other things meanwhile.
async fn reads_everything_and_loads_nothing(count: u64, size: usize, bytes_per_second: u32) {
    let fleet = Fleet::redis();
    ask_for_all(&fleet.cache().await, count, size).join_all().await;
    let proxy = Proxy::to(fleet.server().port).await;
    proxy.set_bandwidth(bytes_per_second);

    let cache = through(&proxy).build().unwrap();
    let reads = tokio::spawn(ask_for_all(&cache, count, size).join_all());
    while !reads.is_finished() {
        cache.invalidate_tag("unrelated").await.unwrap();
        tokio::time::sleep(ms(10)).await;
    }
    reads.await.unwrap();
    let counts = cache.stats().total();
    assert_eq!((counts.loads_started, counts.redis_hits), (0, count));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_pod_reads_hundreds_of_large_values_at_once() {
    reads_everything_and_loads_nothing(200, 250_000, 10_000_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_pod_reads_a_few_huge_values_at_once() {
    reads_everything_and_loads_nothing(3, 12_000_000, 5_000_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_cold_pod_reads_thousands_of_small_values_at_once() {
    reads_everything_and_loads_nothing(2_500, 8_000, 4_000_000).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_writes_many_large_values_at_once_keeps_their_leases() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    proxy.set_bandwidth(10_000_000);
    let cache = through(&proxy).build().unwrap();
    let named = cache.named::<u64, String>("text", sync_for(HOUR));
    let keys = Vec::from_iter(0..200);
    join_all(keys.iter().map(|key| named.get_or_load(key, async || io::Result::Ok(noise(250_000))))).await;
    assert_eq!(redis.keys("*:value").len(), 200);
}

#[tokio::test]
async fn a_read_takes_no_lease_ahead_of_the_commits_that_are_queued() {
    const LOADS: usize = 2_000;
    const COMMITS_AT_ONCE: usize = 1_024;
    let (redis, origin) = (Redis::start(), Origin::default());
    let proxy = Proxy::to(redis.port).await;
    let cache = through(&proxy).store_timeout(secs(30)).build().unwrap();
    let pod = Items::new(cache, sync_for(HOUR).lease(HOUR), &origin);
    // Redis learns the scripts.
    pod.get(u64::MAX).await;
    let gate = origin.hold_all();
    let loads = Vec::from_iter((0..LOADS as u64).map(|key| pod.spawn_get(key)));
    until("every load has its lease", || origin.running() == LOADS).await;

    proxy.set_replies(Flow::Held);
    gate.open();
    until("every load has ended", || origin.running() == 0).await;
    // The poll for an operator's orders may take the place of one.
    until("the first commits have arrived", || redis.keys("*:value").len() >= COMMITS_AT_ONCE).await;
    let commands = redis.monitor();
    let late = texts(&pod.cache);
    let mut read = Box::pin(late.get_or_load(&0, async || io::Result::Ok(String::new())));
    assert!(futures_util::poll!(&mut read).is_pending());
    proxy.set_replies(Flow::Open);
    soon(read).await.unwrap();
    values_of(loads).await;

    let before_the_read = commands.take_while(|command| !command.contains(r#""text""#));
    let commits = before_the_read.filter(|command| command.contains("EVALSHA") && command.contains(":value")).count();
    // The last few get their turn together with the read, so the count is not exact. A read that does not wait sees none.
    assert!(commits > (LOADS - COMMITS_AT_ONCE) / 2, "only {commits} commits went first");
}

#[tokio::test]
async fn a_lock_does_not_queue_behind_a_burst_of_reads() {
    const READS_AT_ONCE: usize = 1_024;
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    let cache = through(&proxy).store_timeout(HOUR).adaptive_limit(false).build().unwrap();
    let pod = Items::new(cache, sync_for(HOUR).lease(HOUR), &Origin::default());
    // Redis learns the scripts.
    pod.get(u64::MAX).await;
    let _first = pod.cache.lock("first", HOUR).acquire(HOUR).await.unwrap();

    proxy.set_replies(Flow::Held);
    let _reads = Vec::from_iter((0..2_000).map(|key| pod.spawn_get(key)));
    let leases = || redis.keys("*:lock").len();
    until("the first reads have arrived", || leases() == 1 + READS_AT_ONCE).await;
    let second = pod.cache.lock("second", HOUR);
    let _waiting = tokio::spawn(async move { second.acquire(HOUR).await });
    until("the lock has been taken", || leases() == 2 + READS_AT_ONCE).await;
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_lease_is_renewed_while_the_late_tags_of_the_old_value_are_checked() {
    let (store, origin) = (cache_core::testing::MemoryStore::new(), Origin::default());
    let pod = async |link| {
        let cache = Cache::builder().memory(link).store_timeout(secs(10)).build().unwrap();
        connected(&cache).await;
        let policy = sync_for(secs(60)).stale_if_error(HOUR).lease(secs(3));
        Items::new(cache, policy, &origin).with(|named| named.tags_with(|_| ["author"]))
    };
    let (fast_link, slow_link) = (store.link(), store.link());
    let (first, slow) = (pod(&fast_link).await, pod(&slow_link).await);
    first.get(7).await;
    tokio::time::sleep(secs(61)).await;

    // A renewal is in time after one round trip of 1.4 s, and too late after two.
    slow_link.set_latency(ms(700));
    slow.get(7).await;
    first.get(7).await;
    assert_eq!((origin.loads(), slow.counts().refused_lease_lost), (2, 0));
}

#[tokio::test(flavor = "multi_thread")]
async fn neither_a_small_read_nor_an_invalidation_waits_behind_bulk() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let filler = fleet.pod(&sync_for(HOUR), &origin).await;
    filler.get(7).await;
    ask_for_all(&filler.cache, 1, 12_000_000).join_all().await;
    let proxy = Proxy::to(fleet.server().port).await;
    // The large value would take two minutes.
    proxy.set_bandwidth(100_000);

    let pod = Items::new(through(&proxy).store_timeout(secs(10)).build().unwrap(), sync_for(HOUR), &origin);
    let _bulk = ask_for_all(&pod.cache, 1, 12_000_000);
    let is_large_output = |line: &str| {
        line.strip_prefix("total_net_output_bytes:").is_some_and(|bytes| bytes.parse::<u64>().unwrap() > 2_000_000)
    };
    let has_sent_it = || fleet.server().run::<String>("INFO stats").lines().any(is_large_output);
    until("the large value is on its way", has_sent_it).await;
    assert_eq!((pod.get(7).await, origin.loads()), (1, 1));
    soon(pod.cache.invalidate_tag("all")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn many_entries_with_many_late_tags_are_written_and_read_at_once() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    proxy.set_bandwidth(2_000_000);
    for (loads, redis_hits) in [(40, 0), (0, 40)] {
        let cache = through(&proxy).build().unwrap();
        let lists = texts(&cache).tags_with(|_| tags(1_000));
        let keys = Vec::from_iter(0..40);
        let get = |key| lists.get_or_load(key, async || io::Result::Ok(String::new()));
        assert!(join_all(keys.iter().map(get)).await.iter().all(Result::is_ok));
        let counts = cache.stats().total();
        assert_eq!((counts.loads_started, counts.redis_hits), (loads, redis_hits));
    }
}

on_each! { [redis, cluster, serverless, postgres, sqlite]
    async fn twenty_thousand_tags_are_invalidated_in_one_call_in_redis_and_in_other_pods(fleet) {
            let origin = Origin::default();
            let reader = fleet.pod(&sync_for(HOUR), &origin).await;
            let keys = [0, 255, 256, 8_192, 19_999];
            reader.cache.invalidate_tag("all").await.unwrap();
            join_all(keys.map(|key| reader.get(key))).await;
            reader.get(20_000).await;
            origin.write();

            let writer = fleet.builder().build().unwrap();
            writer.invalidate_tags(tags(20_000)).await.unwrap();
            let newcomer = fleet.pod(&sync_for(HOUR), &origin).await;
            assert_eq!(join_all(keys.map(|key| newcomer.get(key))).await, [2; 5]);
            hear(&reader.cache, &writer).await;
            assert_eq!(join_all(keys.map(|key| reader.get(key))).await, [2; 5]);
            assert_eq!(reader.get(20_000).await, 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn many_invalidations_take_a_few_round_trips_whether_new_or_owed() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    let cache = through(&proxy).store_timeout(secs(10)).build().unwrap();
    connected(&cache).await;
    // One round trip for each would take five minutes.
    proxy.set_delay(ms(100));
    soon(cache.invalidate_tags(tags(3_000))).await.unwrap();

    proxy.set_all(Flow::Cut);
    assert!(cache.invalidate_tags(tags(3_000)).await.is_err());
    let named = texts(&cache);
    let keys = Vec::from_iter(0..3_000);
    assert!(join_all(keys.iter().map(|key| named.invalidate(key))).await.iter().all(Result::is_err));
    redis.run::<()>("CONFIG RESETSTAT");
    proxy.set_all(Flow::Open);
    // Each key has a notice of its own, and 256 tags share one.
    until("all that is owed has been sent", || redis.calls(&["publish"]) >= 3_000 + 12).await;
}

#[tokio::test]
async fn shutdown_ends_though_redis_never_answers_what_is_owed() {
    let redis = Redis::start();
    let cache = Cache::builder().redis(redis.url()).store_timeout(HOUR).build().unwrap();
    connected(&cache).await;
    redis.process.pause();
    assert!(tokio::time::timeout(ms(10), cache.invalidate_tags(tags(3_000))).await.is_err());
    soon(cache.shutdown()).await;
    assert_eq!(cache.health().connection(), &Connection::ShutDown);
}

#[tokio::test]
async fn a_notice_names_up_to_256_tags() {
    let fleet = Fleet::redis();
    let mut connection = fleet.server().connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("*:notices").unwrap();
    fleet.cache().await.invalidate_tags(tags(300)).await.unwrap();
    for tags in [256, 44] {
        assert_eq!(listener.get_message().unwrap().get_payload::<String>().unwrap().split(',').count(), tags);
    }
}

#[tokio::test]
async fn invalidations_that_are_made_while_one_is_on_its_way_share_a_notice() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let reader = fleet.pod(&sync_for(HOUR), &origin).await;
    let proxy = test_servers::Proxy::to(fleet.server().port).await;
    let writer = fleet.builder().redis(proxy.url()).build().unwrap();
    writer.invalidate_tag("warm-up").await.unwrap();
    for key in 0..200 {
        reader.get(key).await;
    }
    let mut connection = fleet.server().connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("*notices").unwrap();

    origin.write();
    proxy.set_replies(test_servers::Flow::Held);
    let mut all =
        Box::pin(futures_util::future::try_join_all((0..200).map(|key| writer.invalidate_tag(format!("item:{key}")))));
    assert!(futures_util::FutureExt::now_or_never(&mut all).is_none(), "all are under way");
    proxy.set_replies(test_servers::Flow::Open);
    soon(all).await.unwrap();

    let (mut notices, mut tags) = (0, 0);
    while tags < 200 {
        notices += 1;
        tags += listener.get_message().unwrap().get_payload::<String>().unwrap().split(',').count();
    }
    assert!(notices < 20, "{notices} notices");
    reader.hear(&Items::new(writer, sync_for(HOUR), &origin)).await;
    for key in 0..200 {
        assert_eq!(reader.get(key).await, 2);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn renewals_that_are_due_together_share_their_calls() {
    const KEYS: u64 = 1_000;
    let redis = Redis::start();
    let cache = Cache::builder().redis(redis.url()).store_timeout(secs(30)).build().unwrap();
    let named = cache.named::<u64, Option<u64>>("number", sync_for(HOUR).lease(secs(9)));
    let (open, is_open) = tokio::sync::watch::channel(false);
    let load = move |keys: Vec<u64>| {
        let mut is_open = is_open.clone();
        async move {
            is_open.wait_for(|is_open| *is_open).await.unwrap();
            anyhow::Ok(keys.into_iter().map(|key| (key, key)))
        }
    };
    let batch = tokio::spawn(async move { named.get_many(0..KEYS, load).await.unwrap() });
    until("every key has its lease", || redis.keys("*:lock").len() as u64 == KEYS).await;

    let (scripts, extended) = (redis.calls(&["evalsha", "eval"]), redis.calls(&["pexpire"]));
    until("as many leases have been renewed", || redis.calls(&["pexpire"]) - extended >= KEYS).await;
    let scripts = redis.calls(&["evalsha", "eval"]) - scripts;
    assert!(scripts < KEYS * 3 / 4, "{scripts} scripts renewed {KEYS} leases");
    open.send(true).unwrap();
    batch.await.unwrap();
    assert_eq!(redis.keys("*:value").len() as u64, KEYS);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes minutes: tests/full long"]
async fn at_length_a_huge_batch_keeps_all_its_leases_far_from_redis() {
    const KEYS: u64 = 25_000;
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    proxy.set_delay(ms(40));
    let cache = through(&proxy).build().unwrap();
    let named = cache.named::<u64, Option<u64>>("number", sync_for(HOUR));
    let load = async |keys: Vec<u64>| anyhow::Ok(keys.into_iter().map(|key| (key, key)));
    assert_eq!(named.get_many(0..KEYS, load).await.unwrap(), Vec::from_iter((0..KEYS).map(Some)));
    let counts = cache.stats().total();
    assert_eq!((redis.keys("*:value").len() as u64, counts.refused_lease_lost), (KEYS, 0));
}
