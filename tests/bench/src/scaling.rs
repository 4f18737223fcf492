//! How Redis's work and a pod's grow with the fleet. Each pod is a `Cache` with its own connections.

use std::time::{Duration, Instant};

use cache_core::{Cache, Confirm, Policy};
use futures_util::FutureExt;
use futures_util::future::join_all;
use test_servers::Redis;
use tokio::time::sleep;

use crate::harness::RUNTIME;
use crate::ours;

const LOAD: Duration = Duration::from_millis(20);
const TTL: Duration = Duration::from_millis(500);

pub fn run(redis: &Redis) {
    println!(
        "\n| Pods | Commands per expiry | With `stale` | Redis CPU per command, µs | Per invalidation, µs | With 100 at once, µs | With 1,000 at once, µs |"
    );
    println!("|---|---|---|---|---|---|---|");
    for size in [2, 8, 32] {
        print_fleet(redis, size);
    }
    println!("\n| Contended loads elsewhere | Invalidations elsewhere | Messages to a pod |");
    println!("|---|---|---|");
    for (loads, invalidations) in [(100, 100), (1_000, 100), (100, 1_000)] {
        println!("| {loads} | {invalidations} | {} |", overheard(redis, loads, invalidations));
    }
}

fn print_fleet(redis: &Redis, size: usize) {
    let pods = Vec::from_iter((0..size).map(|_| ours::pod(redis)));
    let (waiting, cpu) = per_expiry(redis, &pods, Duration::ZERO);
    let (stale, _) = per_expiry(redis, &pods, 100 * TTL);
    let [alone, hundred, thousand] = [(5_000, 1), (100_000, 100), (100_000, 1_000)].map(|(tags, at_once)| {
        let before = cpu_microseconds(redis);
        invalidate(&pods[0], tags, at_once);
        (cpu_microseconds(redis) - before) / tags as f64
    });
    println!("| {size} | {waiting:.1} | {stale:.1} | {cpu:.0} | {alone:.0} | {hundred:.2} | {thousand:.2} |");
    RUNTIME.block_on(join_all(pods.iter().map(Cache::shutdown)));
}

/// The whole process's, so with its reads and writes of sockets.
fn cpu_microseconds(redis: &Redis) -> f64 {
    let info: redis::InfoDict = redis.run("INFO cpu");
    ["used_cpu_sys", "used_cpu_user"].map(|field| info.get::<f64>(field).unwrap() * 1e6).iter().sum()
}

fn invalidate(cache: &Cache, tags: u64, at_once: u64) {
    for _ in 0..tags / at_once {
        let invalidations = (0..at_once).map(async |tag| cache.invalidate_tag(tag.to_string()).await.unwrap());
        RUNTIME.block_on(Confirm::Store.scope(join_all(invalidations)));
    }
}

/// Scripts per load of a key that every pod asks for each millisecond, and Redis's time in one.
fn per_expiry(redis: &Redis, pods: &[Cache], stale: Duration) -> (f64, f64) {
    redis.run::<()>("FLUSHALL");
    redis.run::<()>("CONFIG RESETSTAT");
    let name = format!("stale for {stale:?}");
    let end = Instant::now() + 10 * TTL;
    RUNTIME.block_on(join_all(pods.iter().map(async |pod| {
        let named = pod.named::<u64, ()>(&name, Policy::new(TTL).sync().stale(stale));
        while Instant::now() < end {
            named.get_or_load(&42, || sleep(LOAD).map(Ok::<_, cache_core::Error>)).await.unwrap();
            sleep(Duration::from_millis(1)).await;
        }
    })));
    let loads: u64 = pods.iter().map(|pod| pod.stats().of(&name).loads_started).sum();
    let stats: String = redis.run::<redis::InfoDict>("INFO commandstats").get("cmdstat_evalsha").unwrap();
    let cpu = stats.split(',').find_map(|field| field.strip_prefix("usec_per_call=")?.parse().ok()).unwrap();
    (redis.calls(&["evalsha"]) as f64 / loads as f64, cpu)
}

/// The messages on the channels of a pod that takes no part.
fn overheard(redis: &Redis, loads: u64, invalidations: u64) -> usize {
    redis.run::<()>("FLUSHALL");
    test_servers::wait_for("earlier pods to leave", || redis.run::<Vec<String>>("PUBSUB CHANNELS").is_empty());
    let _bystander = ours::pod(redis);
    let channels = redis.run::<Vec<String>>("PUBSUB CHANNELS");
    let mut connection = redis.connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.subscribe((&channels, "end")).unwrap();

    let busy = [ours::pod(redis), ours::pod(redis)];
    for id in 0..loads {
        let load = || async { sleep(Duration::from_millis(1)).await };
        RUNTIME.block_on(join_all(busy.iter().map(|pod| ours::through(pod, id, load()))));
    }
    invalidate(&busy[0], invalidations, 1);
    redis.run::<()>("PUBLISH end now");
    std::iter::repeat_with(|| listener.get_message().unwrap()).take_while(|it| it.get_channel_name() != "end").count()
}
