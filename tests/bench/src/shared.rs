//! Work that goes through Redis.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use amalgam::provider::{JsonSerializer, RedisBackplane, RedisDistributedCache, RedisDistributedLocker};
use cache_core::Cache;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use redis::AsyncCommands;
use serde::{Deserialize, Serialize};
use test_servers::Redis;
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use crate::harness::{RUNTIME, compare, on_worker, print_alone};
use crate::ours;

pub const KEYS: u64 = 1_000;
pub const ROUNDS: usize = 15;

/// About 300 bytes.
#[derive(Clone, Serialize, Deserialize)]
struct Product {
    id: u64,
    title: String,
    prices: Vec<u32>,
}

async fn product(id: u64) -> Product {
    Product { id, title: "a pen ".repeat(40), prices: vec![1999; 12] }
}

pub fn read_all(cache: Cache) -> f64 {
    read_among(1, cache)
}

fn read_among(callers: u64, cache: Cache) -> f64 {
    per_key(callers, move |id| {
        let cache = cache.clone();
        async move { ours::through(&cache, id, product(id)).await }
    })
}

/// Each entry has a tag of its own that only its load names.
fn read_with_late_tags(callers: u64, cache: Cache) -> f64 {
    #[cache_core::cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"), cache = cache, skip(cache))]
    async fn with_late_tag(cache: &Cache, id: u64) -> Product {
        cache_core::depends_on(format!("price:{id}"));
        product(id).await
    }
    per_key(callers, move |id| {
        let cache = cache.clone();
        async move { with_late_tag(&cache, id).await }
    })
}

/// Microseconds for each key, when this many tasks share the keys among them.
fn per_key<F: Future<Output = Product> + Send>(callers: u64, read: impl Fn(u64) -> F + Clone + Send + 'static) -> f64 {
    on_worker(async move {
        let began = Instant::now();
        let mut tasks = JoinSet::new();
        for first in 0..callers {
            let read = read.clone();
            tasks.spawn(async move {
                for id in (first..KEYS).step_by(callers as usize) {
                    assert_eq!(read(id).await.id, id);
                }
            });
        }
        tasks.join_all().await;
        began.elapsed().as_secs_f64() * 1e6 / KEYS as f64
    })
}

/// Round trips for each key that a new pod reads alone. Each read and each commit asks for Redis's time once.
fn round_trips(redis: &Redis) -> f64 {
    let before = redis.calls(&["time"]);
    read_all(ours::pod(redis));
    (redis.calls(&["time"]) - before) as f64 / KEYS as f64
}

pub fn run(redis: &Redis) {
    // This one fills Redis for the next two.
    print_alone("a cold miss's round trips, with a tag", round_trips(redis));
    redis_hit(redis);
    print_alone("its round trips, with a tag", round_trips(redis));
    hand_over(redis);
}

fn redis_hit(redis: &Redis) {
    let client = redis::Client::open(redis.url()).unwrap();
    let mut connection = RUNTIME.block_on(client.get_multiplexed_async_connection()).unwrap();
    RUNTIME.block_on(async {
        for id in 0..KEYS {
            let bytes = rmp_serde::to_vec_named(&product(id).await).unwrap();
            connection.set_ex::<_, _, ()>(format!("product:{id}"), bytes, 3600).await.unwrap();
        }
    });
    let get = move |id| {
        let mut connection = connection.clone();
        async move {
            let bytes: Vec<u8> = connection.get(format!("product:{id}")).await.unwrap();
            rmp_serde::from_slice(&bytes).unwrap()
        }
    };
    for (work, callers) in [("memory miss, Redis hit, µs", 1), ("the same with 64 callers, µs between answers", 64)] {
        compare(
            work,
            ROUNDS,
            &mut || read_among(callers, ours::pod(redis)),
            &mut [("`GET` and decode", &mut || per_key(callers, get.clone()))],
        );
    }
    read_with_late_tags(64, ours::pod(redis));
    compare(
        "the same with a late tag on each entry",
        ROUNDS,
        &mut || read_with_late_tags(64, ours::pod(redis)),
        &mut [("`GET` and decode", &mut || per_key(64, get.clone()))],
    );
}

type Origin = BoxFuture<'static, u64>;

/// Milliseconds from the end of one pod's load to the answer in another that waits for it.
fn delay<F: Future<Output = u64> + Send + 'static>(round: &mut u64, call: impl Fn(usize, u64, Origin) -> F) -> f64 {
    *round += 1;
    let ((started, has_started), (ended, has_ended)) = (oneshot::channel(), oneshot::channel());
    // Varied, so that the end does not fall in step with a peer's polling.
    let length = Duration::from_millis(50 + *round * 37 % 200);
    let load = async move {
        started.send(()).unwrap();
        tokio::time::sleep(length).await;
        ended.send(Instant::now()).unwrap();
        1
    };
    let (leader, waiter) = (call(0, KEYS + *round, load.boxed()), call(1, KEYS + *round, async { 2 }.boxed()));
    on_worker(async move {
        let leader = tokio::spawn(leader);
        has_started.await.unwrap();
        assert_eq!(waiter.await, 1, "it waited for the other pod");
        let delay = has_ended.await.unwrap().elapsed();
        leader.await.unwrap();
        delay.as_secs_f64() * 1e3
    })
}

/// Two pods, and a round of [`delay`] between them.
pub fn our_delay(pod: impl Fn() -> Cache) -> impl FnMut() -> f64 {
    let pods = [pod(), pod()];
    let mut round = 0;
    move || {
        delay(&mut round, |pod, id, origin| {
            let cache = pods[pod].clone();
            async move { ours::through(&cache, id, origin).await }
        })
    }
}

fn hand_over(redis: &Redis) {
    let peer = async |name: &str| {
        amalgam::Cache::<u64>::builder()
            .distributed(Arc::new(RedisDistributedCache::connect(redis.url()).await.unwrap()))
            .serializer(Arc::new(JsonSerializer))
            .backplane(Arc::new(RedisBackplane::connect(redis.url()).await.unwrap()))
            .distributed_locker(Arc::new(RedisDistributedLocker::connect(redis.url()).await.unwrap()))
            .instance_id(name)
            .try_build()
            .unwrap()
    };
    let theirs = ["a", "b"].map(|name| RUNTIME.block_on(peer(name)));
    let through_theirs = |pod: usize, id: u64, origin: Origin| {
        let cache = theirs[pod].clone();
        async move { cache.get_or_set(id.to_string(), |_| origin.map(Ok::<_, Infallible>)).await.unwrap() }
    };
    let mut their_round = 0;
    compare(
        "from a load's end to the answer in another pod, ms",
        ROUNDS,
        &mut our_delay(|| ours::pod(redis)),
        &mut [("amalgam-cache", &mut || delay(&mut their_round, through_theirs))],
    );
    theirs.iter().for_each(|cache| _ = RUNTIME.block_on(cache.shutdown()).unwrap());
}
