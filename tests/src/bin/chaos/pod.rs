//! A process that reads, writes and invalidates until its standard input closes.

use std::time::Duration;

use anyhow::Context;
use cache_core::{Cache, Connection, Named, Policy};
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use test_servers::Sentinel;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::event::{Event, KEYS, Name, Span, group_of, now};

pub const MAX_DISCONNECTED: Duration = Duration::from_secs(4);
const STUCK_AFTER: Duration = Duration::from_secs(15);
const READERS: usize = 12;
const WRITERS: usize = 3;

#[derive(clap::Args)]
pub struct Settings {
    /// A Redis of its own that no fault touches, with a counter per key.
    origin: String,
    url: String,
    #[arg(long)]
    is_sentinel: bool,
}

#[derive(Clone)]
struct Pod {
    cache: Cache,
    origin: MultiplexedConnection,
}

fn tell(event: &Event) {
    println!("{}", serde_json::to_string(event).expect("events are plain data"));
}

async fn pause(millis: std::ops::Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

pub async fn run(Settings { origin, url, is_sentinel }: Settings) -> anyhow::Result<()> {
    let builder = Cache::builder().max_entries(1_000).max_disconnected(MAX_DISCONNECTED).max_concurrent_loads(32);
    let cache =
        if is_sentinel { builder.redis_sentinel([url], Sentinel::SERVICE) } else { builder.redis(url) }.build()?;
    let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let origin = redis::Client::open(origin)?.get_multiplexed_async_connection_with_config(&patient).await?;
    let (pod, mut tasks) = (Pod { cache, origin }, JoinSet::new());
    (0..READERS).for_each(|_| _ = tasks.spawn(pod.clone().keep_reading()));
    (0..WRITERS).for_each(|_| _ = tasks.spawn(pod.clone().keep_writing()));
    tasks.spawn(pod.clone().churn());
    tasks.spawn(pod.clone().watch());
    let mut input = tokio::io::stdin();
    tokio::select! {
        _ = input.read_u8() => {}
        Some(ended) = tasks.join_next() => ended??,
    }
    tasks.shutdown().await;

    let every_entry = Name::ALL.into_iter().flat_map(|name| (0..KEYS).map(move |key| (name, key)));
    every_entry.map(|(name, key)| pod.clone().read(name, key)).collect::<JoinSet<_>>().join_all().await;
    pod.cache.shutdown().await;
    Ok(())
}

impl Pod {
    fn named(&self, name: Name) -> Named<u8, u64> {
        let policy = match name {
            Name::Brief => {
                Policy::new(Duration::from_millis(200)).jitter(Duration::from_millis(100)).stale(Duration::from_secs(2))
            }
            Name::Lasting => Policy::new(Duration::from_secs(30)).stale_if_error(Duration::from_secs(30)),
        };
        let named = self.cache.named(&format!("{name:?}"), policy.sync());
        named.tags(|key| [format!("key:{key}"), format!("group:{}", group_of(*key))])
    }

    async fn load(mut self, name: Name, key: u8) -> anyhow::Result<u64> {
        let began = now();
        let version: Option<u64> = self.origin.get(key).await?;
        pause(10..90).await;
        tell(&Event::Load { name, key, span: Span::since(began) });
        Ok(version.unwrap_or(0))
    }

    async fn read(self, name: Name, key: u8) {
        let (named, began) = (self.named(name), now());
        tell(&match timeout(STUCK_AFTER, named.get_or_load(&key, move || self.load(name, key))).await {
            Ok(version) => Event::Read { name, key, span: Span::since(began), version: version.ok() },
            Err(_) => Event::Stuck { name, key },
        });
    }

    async fn keep_reading(self) -> anyhow::Result<()> {
        loop {
            self.clone().read(Name::ALL[fastrand::usize(..2)], fastrand::u8(..KEYS)).await;
            pause(1..20).await;
        }
    }

    async fn keep_writing(mut self) -> anyhow::Result<()> {
        loop {
            let (name, key) = (Name::ALL[fastrand::usize(..2)], fastrand::u8(..KEYS));
            let version = self.origin.incr(key, 1).await?;
            let began = now();
            let (scope, result) = match fastrand::u16(..1000) {
                0..600 => (Some(name), self.named(name).invalidate(&key).await),
                600..900 => (None, self.cache.invalidate_tag(format!("key:{key}")).await),
                900..997 => (None, self.cache.invalidate_tag(format!("group:{}", group_of(key))).await),
                997..999 => (Some(name), self.named(name).invalidate_all().await),
                _ => (None, self.cache.invalidate_all().await),
            };
            tell(&Event::Invalidation {
                name: scope,
                key,
                span: Span::since(began),
                version,
                is_confirmed: result.is_ok(),
            });
            // At once, or after a load that was overtaken has tried to store its value.
            pause(0..120).await;
            self.clone().read(name, key).await;
            pause(50..150).await;
        }
    }

    /// Keys and tags that never come back, which memory must not keep.
    async fn churn(self) -> anyhow::Result<()> {
        let named = self.cache.named::<u64, String>("churn", Policy::new(Duration::from_secs(2)).sync());
        let named = named.tags(|key| [format!("once:{key}")]);
        loop {
            _ = named.get_or_load(&fastrand::u64(..), || async { anyhow::Ok("x".repeat(1024)) }).await;
            pause(5..10).await;
        }
    }

    async fn watch(self) -> anyhow::Result<()> {
        let mut was_connected = None;
        loop {
            for _ in 0..50 {
                let is_connected = *self.cache.health().connection() == Connection::Connected;
                if was_connected.replace(is_connected) != Some(is_connected) {
                    tell(&Event::Health { at: now(), is_connected });
                }
                sleep(Duration::from_millis(20)).await;
            }
            let bytes = memory_stats::memory_stats().context("cannot read this process's memory")?.physical_mem;
            tell(&Event::Memory { at: now(), bytes });
        }
    }
}
