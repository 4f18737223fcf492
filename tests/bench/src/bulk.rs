//! Much work for Redis at once, with the default `store_timeout`.

use std::time::Instant;

use cache_core::{Cache, CacheBuilder, Named, Policy};
use futures_util::future::try_join_all;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use test_servers::Redis;
use tokio::task::JoinSet;

use crate::TTL;
use crate::harness::{RUNTIME, compare, on_worker, print_text};

pub fn run(redis: &Redis) {
    let patient = redis::AsyncConnectionConfig::new().set_response_timeout(None);
    let client = redis::Client::open(redis.url()).unwrap();
    let bare = RUNTIME.block_on(client.get_multiplexed_async_connection_with_config(&patient)).unwrap();
    let builder = Cache::builder().redis(redis.url()).max_bytes(1 << 30);
    for count in [20_000, 200_000] {
        invalidate(&builder, &bare, count);
    }
    for (count, size) in [(2_000, 250_000), (100_000, 5_000)] {
        redis.run::<()>("FLUSHALL");
        fill(&builder, &bare, count, size);
        read(&builder, &bare, count, size);
    }
}

fn milliseconds(work: impl Future<Output = ()> + Send + 'static) -> f64 {
    on_worker(async {
        let began = Instant::now();
        work.await;
        began.elapsed().as_secs_f64() * 1e3
    })
}

fn invalidate(builder: &CacheBuilder, bare: &MultiplexedConnection, count: u64) {
    let tags = move || Vec::from_iter((0..count).map(|number| format!("article:{number}")));
    let through = |builder: CacheBuilder| {
        let cache = builder.build().unwrap();
        RUNTIME.block_on(cache.invalidate_tag("first")).unwrap();
        milliseconds(async move { cache.invalidate_tags(tags()).await.unwrap() })
    };
    let mut pipeline = || {
        let mut connection = bare.clone();
        milliseconds(async move {
            let mut pipeline = redis::pipe();
            for tag in tags() {
                pipeline.del(&tag).publish("notices", &tag);
            }
            pipeline.exec_async(&mut connection).await.unwrap();
        })
    };
    compare(
        &format!("invalidating {count} tags, ms"),
        7,
        &mut || through(builder.clone()),
        &mut [("a pipeline of `DEL` and `PUBLISH`", &mut pipeline)],
    );
}

async fn ask_for_all(cache: &Cache, count: u64, size: usize) {
    let texts: Named<u64, String> = cache.named("text", Policy::new(TTL).sync());
    let mut calls = JoinSet::new();
    for key in 0..count {
        let texts = texts.clone();
        calls.spawn(async move {
            let text = texts.get_or_load(&key, async move || std::io::Result::Ok(noise(size))).await;
            assert_eq!(text.unwrap().len(), size);
        });
    }
    calls.join_all().await;
}

/// One pod loads every value at once, under the default lease.
fn fill(builder: &CacheBuilder, bare: &MultiplexedConnection, count: u64, size: usize) {
    let cache = builder.clone().build().unwrap();
    RUNTIME.block_on(async {
        ask_for_all(&cache, count, size).await;
        for key in 0..count {
            bare.clone().set::<_, _, ()>(key, noise(size)).await.unwrap();
        }
    });
    let lost = cache.stats().total().refused_lease_lost;
    print_text(&format!("leases lost by a pod that loads {count} values of {} KB at once", size / 1_000), lost);
}

/// A new pod reads every value at once, and invalidates another tag every 5 ms meanwhile.
fn read(builder: &CacheBuilder, bare: &MultiplexedConnection, count: u64, size: usize) {
    let (mut loads, mut invalidations, mut failures) = (0, 0, 0);
    let mut on_new_pod = || {
        let cache = builder.clone().build().unwrap();
        let reader = cache.clone();
        let reads = std::thread::spawn(move || milliseconds(async move { ask_for_all(&reader, count, size).await }));
        while !reads.is_finished() {
            invalidations += 1;
            failures += u64::from(RUNTIME.block_on(cache.invalidate_tag("unrelated")).is_err());
            std::thread::sleep(std::time::Duration::from_millis(5));
        }
        loads += cache.stats().total().loads_started;
        reads.join().unwrap()
    };
    let mut get_all = || {
        let get =
            |mut connection: MultiplexedConnection, key: u64| async move { connection.get::<_, String>(key).await };
        let gets = Vec::from_iter((0..count).map(|key| get(bare.clone(), key)));
        milliseconds(async move { _ = try_join_all(gets).await.unwrap() })
    };
    let work = format!("a new pod reads {count} values of {} KB at once, ms", size / 1_000);
    compare(&work, 3, &mut on_new_pod, &mut [("`GET`", &mut get_all)]);
    print_text(&format!("its loads, and failed invalidations of {invalidations}"), format!("{loads}, {failures}"));
}

/// It repeats only further apart than compression looks back, so both sides send as much.
fn noise(length: usize) -> String {
    use rand::distr::{Alphanumeric, SampleString};
    static BLOCK: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| Alphanumeric.sample_string(&mut rand::rng(), 70_000));
    let mut text = BLOCK[..length.min(BLOCK.len())].repeat(length.div_ceil(BLOCK.len()));
    text.truncate(length);
    text
}
