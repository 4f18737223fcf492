//! The cache beside its peers, interleaved in one run. `tests/bench/run` runs it.

mod admission;
mod build_time;
mod bulk;
mod compression;
mod follow;
mod harness;
mod hit_ratio;
mod hits;
mod inherit;
mod late_tags;
mod layers;
mod memory;
mod misses;
mod ours;
mod proxy;
mod scaling;
mod shared;
mod sql;
mod stores;
mod waiters;
mod writes;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use metrics_exporter_prometheus::PrometheusBuilder;
use test_servers::Redis;

pub const CAPACITY: u64 = 100_000;
pub const TTL: Duration = Duration::from_secs(3600);

pub fn moka(capacity: u64) -> moka::future::Cache<u64, u64> {
    moka::future::Cache::builder().max_capacity(capacity).time_to_live(TTL).build()
}

pub fn tiny_ufo(capacity: u64) -> tinyufo::TinyUfo<u64, u64> {
    tinyufo::TinyUfo::new(capacity as usize, capacity as usize)
}

pub fn foyer(capacity: u64) -> foyer_memory::Cache<u64, u64> {
    foyer_memory::CacheBuilder::new(capacity as usize).build()
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Hits,
    Misses,
    Admission,
    Inherit,
    HitRatio,
    Memory,
    Redis,
    Stores,
    Compression,
    Follow,
    Sql,
    Writes,
    Bulk,
    LateTags,
    Waiters,
    Layers,
    Proxy,
    Build,
    Scaling,
}

#[derive(Parser)]
struct Arguments {
    /// The parts to run [default: all]
    #[arg(value_enum, ignore_case = true)]
    parts: Vec<Part>,
    /// In the part `build`: one round
    #[arg(long)]
    quick: bool,
    #[arg(long, hide = true, num_args = 4)]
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
    let Arguments { parts, quick, weigh } = Arguments::parse();
    if let Some(arguments) = weigh {
        return memory::weigh(&arguments);
    }
    harness::print_header();
    for part in Part::value_variants().iter().filter(|part| parts.is_empty() || parts.contains(part)) {
        match part {
            Part::Hits => hits::run(&Redis::start()),
            Part::Misses => misses::run(),
            Part::Admission => admission::run(),
            Part::Inherit => inherit::run(),
            Part::HitRatio => hit_ratio::run(),
            Part::Memory => memory::run(),
            Part::Redis => shared::run(&Redis::start()),
            Part::Stores => stores::run(&Redis::start()),
            Part::Compression => compression::run(&Redis::start()),
            Part::Follow => follow::run(),
            Part::Sql => sql::run(&Redis::start()),
            Part::Writes => writes::run(&Redis::start()),
            Part::Bulk => bulk::run(&Redis::start()),
            Part::LateTags => late_tags::run(&Redis::start()),
            Part::Waiters => waiters::run(),
            Part::Layers => layers::run(&Redis::start()),
            Part::Proxy => proxy::run(),
            Part::Build => build_time::run(quick),
            Part::Scaling => scaling::run(&Redis::start()),
        }
    }
}
