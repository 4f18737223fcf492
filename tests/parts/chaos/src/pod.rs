//! A process that reads, writes and invalidates until its standard input closes.

use std::iter::successors;
use std::pin::Pin;
use std::time::Duration;

use anyhow::Context;
use cache_core::{Cache, Connection, Credentials, Named, Policy, depends_on};
use redis::AsyncCommands;
use test_servers::Sentinel;
use tokio::io::AsyncReadExt;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::entries::{KEYS, Name, Part, Scope, Value, author_of, group_of};
use crate::event::{Event, Span, now, tell};
use crate::origin::{Database, Origin};

pub const MAX_DISCONNECTED: Duration = Duration::from_secs(4);
pub const MAX_LAG: Duration = Duration::from_secs(1);
pub const USER: &str = "pod";

/// Where the origin keeps a single server's password.
pub const PASSWORD_KEY: &str = "password";

const STUCK_AFTER: Duration = Duration::from_secs(15);
const READERS: usize = 12;
const WRITERS: usize = 3;

#[derive(clap::Args)]
pub struct Settings {
    /// A Redis of its own that no fault touches, with a counter per key.
    origin: String,
    route: Route,
    /// For a Cluster, several with commas between them.
    url: String,
    /// Follows this database and loads from it, and writes nothing.
    #[arg(long)]
    follow: Option<String>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Route {
    Direct,
    Sentinel,
    Cluster,
    Proxy,
    Postgres,
    Sqlite,
    Memcached,
    #[cfg(feature = "dynamodb")]
    Dynamodb,
}

#[derive(Clone)]
struct Pod {
    cache: Cache,
    origin: Origin,
    /// How many times as long as usual a load takes.
    slowness: u32,
    keys: u8,
}

async fn pause(millis: std::ops::Range<u64>) {
    sleep(Duration::from_millis(fastrand::u64(millis))).await;
}

async fn sleep_unless_zero(time: Duration) {
    if !time.is_zero() {
        sleep(time).await;
    }
}

pub async fn run(Settings { origin, route, url, follow }: Settings) -> anyhow::Result<()> {
    let builder = Cache::builder().max_entries(1_000).max_disconnected(MAX_DISCONNECTED).max_concurrent_loads(32);
    let patient = redis::AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let counters = redis::Client::open(origin)?.get_multiplexed_async_connection_with_config(&patient).await?;
    let vault = counters.clone();
    let provider = move || {
        let mut vault = vault.clone();
        async move { vault.get(PASSWORD_KEY).await.map(|password: String| Credentials::new(USER, password)) }
    };
    // An invalidation takes many calls in these stores. Loads must outlast it, or none would come during one.
    let slowness = if matches!(route, Route::Direct | Route::Sentinel | Route::Cluster | Route::Proxy) { 1 } else { 6 };
    // moto answers only about a hundred calls a second.
    let is_light = url.starts_with("dynamodb");
    let (keys, readers, writers) = if is_light { (3, 2, 1) } else { (KEYS, READERS, WRITERS) };
    let builder = match route {
        Route::Direct => builder.redis(url).redis_credentials(provider),
        Route::Sentinel => builder.redis_sentinel([url], Sentinel::SERVICE).redis_credentials(provider),
        Route::Cluster => builder.redis_cluster(url.split(',')),
        Route::Proxy => builder.redis_proxy(url),
        Route::Postgres => builder.store(cache_postgres::Store::new(url)?),
        Route::Sqlite => builder.store(cache_sqlite::Store::new(url)?),
        Route::Memcached => builder.store(cache_memcached::Store::new(url)?),
        #[cfg(feature = "dynamodb")]
        Route::Dynamodb => builder.store(cache_dynamodb::Store::new(url)?),
    };
    let cache = builder.build()?;
    let origin = match &follow {
        Some(url) => {
            cache_postgres::follow(&cache, url).max_lag(MAX_LAG).await?;
            Origin::Table(Database::new(url))
        }
        None => Origin::Counters(counters),
    };
    let (pod, mut tasks) = (Pod { cache, origin, slowness, keys }, JoinSet::new());
    (0..readers).for_each(|_| _ = tasks.spawn(pod.clone().keep_reading()));
    if follow.is_none() {
        (0..writers).for_each(|_| _ = tasks.spawn(pod.clone().keep_writing()));
        tasks.spawn(pod.clone().keep_invalidating_inherited_names());
    } else {
        tasks.spawn(pod.clone().keep_catching_up());
    }
    if !is_light {
        tasks.spawn(pod.clone().churn());
    }
    tasks.spawn(pod.clone().watch());
    let mut input = tokio::io::stdin();
    tokio::select! {
        _ = input.read_u8() => {}
        Some(ended) = tasks.join_next() => ended??,
    }
    tasks.shutdown().await;

    let every_entry = Name::ALL.into_iter().flat_map(|name| (0..keys).map(move |key| (name, key)));
    every_entry.map(|(name, key)| pod.clone().read(name, key)).collect::<JoinSet<_>>().join_all().await;
    pod.cache.shutdown().await;
    Ok(())
}

fn random_entry(keys: u8) -> (Name, u8) {
    (Name::ALL[fastrand::usize(..Name::ALL.len())], fastrand::u8(..keys))
}

/// For a write that gave the key this version. It reaches the entry itself or one that it inherits from.
fn random_scope(name: Name, key: u8, version: u64) -> Scope {
    let nested = Vec::from_iter(successors(Some(name), |name| name.inner(key)));
    let innermost = nested[nested.len() - 1];
    let any = nested[fastrand::usize(..nested.len())];
    match fastrand::u16(..1000) {
        0..400 => Scope::Key(any, key),
        400..997 if innermost.has_late_tag() => Scope::AuthorTag(author_of(key, version - 1)),
        400..600 => Scope::Key(innermost, key),
        600..900 => Scope::KeyTag(key),
        900..997 => Scope::GroupTag(group_of(key)),
        997..999 => Scope::Name(any),
        _ => Scope::Namespace,
    }
}

fn author_tag(part: &Part) -> String {
    format!("author:{}", author_of(part.key, part.version))
}

impl Pod {
    fn named(&self, name: Name) -> Named<u8, Value> {
        let policy = match name {
            Name::Brief => {
                Policy::new(Duration::from_millis(200)).jitter(Duration::from_millis(100)).stale(Duration::from_secs(2))
            }
            _ => Policy::new(Duration::from_secs(30)).stale_if_error(Duration::from_secs(30)),
        };
        let named = self.cache.named(&format!("{name:?}"), policy.sync());
        match name {
            Name::Brief | Name::Lasting => {
                named.tags(|key| [format!("key:{key}"), format!("group:{}", group_of(*key))])
            }
            Name::Late => named,
            Name::Valued => named.tags_with(|value: &Value| [author_tag(&value[0])]),
            Name::Section | Name::Page => named.inherit(),
        }
    }

    /// Boxed, since a load may call it again.
    fn get(self, name: Name, key: u8) -> Pin<Box<dyn Future<Output = anyhow::Result<Value>> + Send>> {
        Box::pin(async move { self.named(name).get_or_load(&key, move || self.load(name, key)).await })
    }

    async fn load(self, name: Name, key: u8) -> anyhow::Result<Value> {
        let began = now();
        let version = self.origin.version(key).await?;
        let mut value = vec![Part { name, key, version }];
        let mut named_at = None;
        let length = Duration::from_millis(fastrand::u64(10..90)) * self.slowness;
        // The late tag or the inner call comes at the very start, the very end, or anywhere between.
        let before = length.mul_f64([0.0, fastrand::f64(), 1.0][fastrand::usize(..3)]);
        sleep_unless_zero(before).await;
        if name == Name::Late {
            depends_on(author_tag(&value[0]));
            named_at = Some(now());
        }
        if let Some(inner) = name.inner(key) {
            value.extend(self.get(inner, key).await?);
        }
        sleep_unless_zero(length.saturating_sub(before)).await;
        if name == Name::Valued {
            named_at = Some(now());
        }
        tell(&Event::Load { value: value.clone(), span: Span::since(began), named_at });
        Ok(value)
    }

    async fn read(self, name: Name, key: u8) {
        let began = now();
        tell(&match timeout(STUCK_AFTER, self.get(name, key)).await {
            Ok(value) => Event::Read { name, span: Span::since(began), value: value.ok() },
            Err(_) => Event::Stuck { name, key },
        });
    }

    async fn keep_reading(self) -> anyhow::Result<()> {
        loop {
            let (name, key) = random_entry(self.keys);
            self.clone().read(name, key).await;
            pause(1..20).await;
        }
    }

    async fn keep_writing(self) -> anyhow::Result<()> {
        loop {
            let (name, key) = random_entry(self.keys);
            let write = || self.clone().write(key, move |version| random_scope(name, key, version));
            write().await?;
            // The entry is gone now, so this read loads it, and a second write meets that load at some point.
            let second_write = async {
                pause(0..90).await;
                write().await?;
                // At once, or after a load that was overtaken has tried to store its value.
                pause(0..120).await;
                self.clone().read(name, key).await;
                anyhow::Ok(())
            };
            let ((), written) = tokio::join!(self.clone().read(name, key), second_write);
            written?;
            pause(50..150).await;
        }
    }

    /// The writers seldom choose a name, since in a Cluster it costs a command for each slot. This
    /// makes sure of a few in the shortest run.
    async fn keep_invalidating_inherited_names(self) -> anyhow::Result<()> {
        loop {
            pause(5_000..15_000).await;
            let name = Name::INHERITED[fastrand::usize(..Name::INHERITED.len())];
            let is_heir = |key: &u8| name == Name::Section || Name::Section.inner(*key) == Some(name);
            let key = fastrand::choice(Vec::from_iter((0..KEYS).filter(is_heir))).context("no key inherits it")?;
            self.clone().write(key, |_| Scope::Name(name)).await?;
            self.clone().read(Name::Page, key).await;
        }
    }

    /// Gives the key a new version, and then invalidates what `choose` makes of that.
    async fn write(mut self, key: u8, choose: impl FnOnce(u64) -> Scope) -> anyhow::Result<()> {
        let Origin::Counters(counters) = &mut self.origin else { anyhow::bail!("a pod that follows does not write") };
        let version = counters.incr(key, 1).await?;
        let scope = choose(version);
        let began = now();
        let result = match scope {
            Scope::Key(name, key) => self.named(name).invalidate(&key).await,
            Scope::KeyTag(key) => self.cache.invalidate_tag(format!("key:{key}")).await,
            Scope::GroupTag(group) => self.cache.invalidate_tag(format!("group:{group}")).await,
            Scope::AuthorTag(author) => self.cache.invalidate_tag(format!("author:{author}")).await,
            Scope::Name(name) => self.named(name).invalidate_all().await,
            Scope::Namespace => self.cache.invalidate_all().await,
        };
        tell(&Event::Invalidation { scope, key, span: Span::since(began), version, is_confirmed: result.is_ok() });
        Ok(())
    }

    /// Each call does a round of the relay's work, so they are too rare to take its place.
    async fn keep_catching_up(self) -> anyhow::Result<()> {
        loop {
            pause(500..2_500).await;
            let began = now();
            if self.cache.catch_up().await.is_ok() {
                tell(&Event::CaughtUp(Span::since(began)));
            }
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
