//! JSON beside random text of the same length, which goes to the store as it is.

use std::time::Instant;

use cache_core::{Cache, Policy};
use rand::distr::{Alphanumeric, SampleString};
use rand::rngs::SmallRng;
use rand::{Rng, SeedableRng};
use test_servers::Redis;

use crate::harness::{RUNTIME, compare, on_worker, print_text};
use crate::{TTL, ours};

const KEYS: u64 = 200;
const ROUNDS: usize = 9;

/// A list of orders, with the mix of ids, words and numbers that an API has.
fn json(random: &mut SmallRng, length: usize) -> String {
    let mut json = String::from("[");
    while json.len() < length {
        let status = ["paid", "shipped", "refunded", "pending"][random.random_range(..4_usize)];
        json += &format!(
            r#"{{"id":"{:016x}","status":"{status}","created_at":"2026-{:02}-{:02}T{:02}:00:00Z","total_cents":{},"currency":"EUR","customer":{{"id":{},"email":"{}@shop.example"}}}},"#,
            random.random::<u64>(),
            random.random_range(1..=12),
            random.random_range(1..=28),
            random.random_range(0..24),
            random.random_range(100..100_000),
            random.random_range(1..1_000_000),
            Alphanumeric.sample_string(random, 8),
        );
    }
    json.truncate(length);
    json
}

/// Microseconds for each key, in a new pod.
fn read_all(cache: Cache, text: &str) -> f64 {
    let (named, text) = (cache.named::<u64, String>(&text[..8], Policy::new(TTL).sync()), text.to_owned());
    let time = on_worker(async move {
        let began = Instant::now();
        for key in 0..KEYS {
            named.get_or_load_borrowed(&key, async || std::io::Result::Ok(text.clone())).await.unwrap();
        }
        began.elapsed().as_secs_f64() * 1e6 / KEYS as f64
    });
    RUNTIME.block_on(cache.shutdown());
    time
}

pub fn run(redis: &Redis) {
    let mut random = SmallRng::seed_from_u64(1);
    let received = || {
        let stats = redis.run::<String>("INFO stats");
        stats.lines().find_map(|line| line.strip_prefix("total_net_output_bytes:")?.parse::<u64>().ok()).unwrap()
    };
    for (size, length) in [("100 KB", 100_000), ("1 KB", 1_000)] {
        let (json, noise) =
            (format!("the json{}", json(&mut random, length)), Alphanumeric.sample_string(&mut random, length + 8));
        let miss = |text: &str| {
            redis.run::<()>("FLUSHALL");
            read_all(ours::pod(redis), text)
        };
        let hit = |text: &str| read_all(ours::pod(redis), text);
        compare(
            &format!("a miss of {size} of JSON, µs"),
            ROUNDS,
            &mut || miss(&json),
            &mut [("random text", &mut || miss(&noise))],
        );
        hit(&json);
        hit(&noise);
        compare("its hit in Redis, µs", ROUNDS, &mut || hit(&json), &mut [("random text", &mut || hit(&noise))]);
        let [ours, theirs] = [&json, &noise].map(|text| {
            let before = received();
            hit(text);
            (received() - before) / KEYS
        });
        print_text("the bytes that Redis sends for that, and for the random text", format_args!("{ours}, {theirs}"));
    }
}
