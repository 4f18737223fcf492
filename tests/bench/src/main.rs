//! The cache beside its peers, interleaved in one run. `tests/bench/run` runs it.

mod harness;
mod hits;
mod layers;
mod memory;
mod misses;
mod scaling;
mod shared;
mod waiters;

use std::time::Duration;

use cache_core::{Cache, cached};
use clap::{Parser, ValueEnum};
use metrics_exporter_prometheus::PrometheusBuilder;
use test_servers::Redis;

use crate::harness::RUNTIME;

pub const CAPACITY: u64 = 100_000;
pub const TTL: Duration = Duration::from_secs(3600);

/// Our side, where a row needs a cache of its own.
#[cached(sync, ttl = "1h", jitter = "15s", stale = "15m", tags("product:{id}"), cache = cache, skip(cache, origin))]
pub async fn through<V: cache_core::Value + serde::Serialize + serde::de::DeserializeOwned>(
    cache: &Cache,
    id: u64,
    origin: impl Future<Output = V> + Send + 'static,
) -> V {
    origin.await
}

pub fn moka(capacity: u64) -> moka::future::Cache<u64, u64> {
    moka::future::Cache::builder().max_capacity(capacity).time_to_live(TTL).build()
}

/// A pod that has connected.
pub fn pod(redis: &Redis) -> Cache {
    let _inside = RUNTIME.enter();
    let cache = Cache::builder().redis(redis.url()).max_entries(2 * CAPACITY).build().unwrap();
    test_servers::wait_for("a pod to connect", || cache.health().is_ready());
    cache
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Hits,
    Misses,
    Memory,
    Redis,
    Waiters,
    Layers,
    Scaling,
}

#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    #[arg(value_enum, ignore_case = true)]
    parts: Vec<Part>,
    #[arg(long, hide = true, num_args = 3)]
    weigh: Option<Vec<String>>,
}

fn main() {
    let recorder = PrometheusBuilder::new().set_buckets(&[0.001, 0.01, 0.1, 1.0]).unwrap().install_recorder().unwrap();
    // As the exporter's own server does. Histograms keep their samples until then.
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_millis(100));
            recorder.run_upkeep();
        }
    });
    let Arguments { parts, weigh } = Arguments::parse();
    if let Some(arguments) = weigh {
        return memory::weigh(&arguments);
    }
    harness::print_header();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        let redis = Redis::start();
        match part {
            Part::Hits => hits::run(&redis),
            Part::Misses => misses::run(),
            Part::Memory => memory::run(),
            Part::Redis => shared::run(&redis),
            Part::Waiters => waiters::run(),
            Part::Layers => layers::run(&redis),
            Part::Scaling => scaling::run(&redis),
        }
    }
}
