use std::sync::LazyLock;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, CacheBuilder, Confirm, Policy};
use tempfile::TempDir;
use test_servers::{Cluster, Haproxy, Hosted, PgBouncer, Postgres, Redis, Rules};

use super::{HOUR, Items, Origin, connected, eventually, secs};

/// What pods share.
#[allow(clippy::large_enum_variant, reason = "a test has one")]
pub enum Fleet {
    /// Every "pod" is the same cache, with no Redis.
    Alone(Cache),
    Memory(MemoryStore),
    Redis(Redis),
    Cluster(Cluster),
    Haproxy(Haproxy, Redis),
    Hosted(Hosted),
    Postgres(Postgres),
    /// PostgreSQL through transaction pooling, which allows the least.
    PgBouncer(PgBouncer, Postgres),
    Sqlite(TempDir),
}

impl Fleet {
    pub fn alone() -> Self {
        Self::Alone(Cache::default())
    }

    pub fn memory() -> Self {
        Self::Memory(MemoryStore::new())
    }

    pub fn redis() -> Self {
        Self::Redis(Redis::start())
    }

    pub fn cluster() -> Self {
        Self::Cluster(Cluster::start())
    }

    pub fn valkey() -> Self {
        Self::Redis(Redis::of("valkey-server", ""))
    }

    pub fn oldest_redis() -> Self {
        Self::Redis(Redis::oldest())
    }

    pub fn haproxy() -> Self {
        let primary = Redis::start();
        Self::Haproxy(Haproxy::to(primary.port), primary)
    }

    pub fn serverless() -> Self {
        Self::Hosted(Hosted::start(Rules::ELASTICACHE_SERVERLESS))
    }

    pub fn enterprise() -> Self {
        Self::Hosted(Hosted::start(Rules::ENTERPRISE))
    }

    pub fn postgres() -> Self {
        Self::Postgres(Postgres::start())
    }

    pub fn pgbouncer() -> Self {
        let server = Postgres::start();
        Self::PgBouncer(PgBouncer::to(&server), server)
    }

    pub fn sqlite() -> Self {
        Self::Sqlite(TempDir::new().unwrap())
    }

    /// With a long deadline, so that a busy test machine is not taken for an outage.
    pub fn builder(&self) -> CacheBuilder {
        let builder = Cache::builder().store_timeout(secs(10));
        match self {
            Self::Alone(_) => builder,
            Self::Memory(store) => builder.memory(&store.link()),
            Self::Redis(redis) => builder.redis(redis.url()),
            Self::Cluster(cluster) => builder.redis_cluster(cluster.urls()),
            Self::Haproxy(proxy, _) => builder.redis(proxy.url()),
            Self::Hosted(service) => builder.redis_proxy(service.url()),
            Self::Postgres(server) => builder.store(cache_postgres::Store::new(server.url()).unwrap()),
            Self::PgBouncer(pooler, _) => builder.store(cache_postgres::Store::new(pooler.url()).unwrap()),
            Self::Sqlite(directory) => {
                builder.store(cache_sqlite::Store::new(directory.path().join("cache.db")).unwrap())
            }
        }
    }

    pub async fn cache(&self) -> Cache {
        let cache = if let Self::Alone(cache) = self { cache.clone() } else { self.builder().build().unwrap() };
        connected(&cache).await;
        cache
    }

    pub async fn pod(&self, policy: &Policy, origin: &Origin) -> Items {
        Items::new(self.cache().await, policy.clone(), origin)
    }

    pub async fn pods<const N: usize>(&self, policy: &Policy, origin: &Origin) -> [Items; N] {
        let mut pods = Vec::new();
        for _ in 0..N {
            pods.push(self.pod(policy, origin).await);
        }
        pods.try_into().ok().unwrap()
    }

    /// Empties the store behind the pods' backs.
    pub fn flush(&self) {
        match self {
            Self::Memory(store) => store.flush(),
            Self::Postgres(server) | Self::PgBouncer(_, server) => _ = server.run("TRUNCATE cache.store"),
            Self::Sqlite(directory) => {
                let file = rusqlite::Connection::open(directory.path().join("cache.db")).unwrap();
                file.execute_batch("DELETE FROM records").unwrap();
            }
            _ => self.primaries().iter().for_each(|server| server.run("FLUSHALL")),
        }
    }

    /// Every Redis server that holds the fleet's data.
    pub fn primaries(&self) -> &[Redis] {
        match self {
            Self::Alone(_) | Self::Memory(_) | Self::Postgres(_) | Self::PgBouncer(..) | Self::Sqlite(_) => &[],
            Self::Redis(redis) | Self::Haproxy(_, redis) => std::slice::from_ref(redis),
            Self::Cluster(cluster) => &cluster.nodes,
            Self::Hosted(service) => &service.shards,
        }
    }

    pub fn server(&self) -> &Redis {
        let Self::Redis(redis) = self else { panic!("not a single server") };
        redis
    }
}

impl Items {
    pub async fn hear(&self, sender: &Self) {
        hear(&self.cache, &sender.cache).await;
    }
}

/// Returns once `listener` has handled the notices of what `sender` has invalidated so far. It
/// watches entries of its own vanish, on enough keys to cover each shard of a Cluster.
pub async fn hear(listener: &Cache, sender: &Cache) {
    static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy::new(HOUR));
    let [own, theirs] = [listener, sender].map(|cache| cache.named_local::<u64, ()>("marker", POLICY.clone()));
    for key in 0..24 {
        own.get_or_load(&key, || async { anyhow::Ok(()) }).await.unwrap();
        Confirm::Store.scope(theirs.invalidate(&key)).await.unwrap();
        eventually("the notice arrives", async || own.peek(&key).await.unwrap().is_none()).await;
    }
}

/// Runs `async fn name(fleet: Fleet)` once on each kind of fleet that is listed. `postgres` stands for `pgbouncer` too.
macro_rules! on_each {
    ($kinds:tt $(async fn $name:ident($fleet:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            async fn run($fleet: Fleet) $body
            on_each!(@tests $kinds);
        }
    )*};
    (@tests [$($kind:ident),*]) => {$(
        on_each!(@test $kind);
    )*};
    (@test postgres) => {
        on_each!(@kind postgres);
        on_each!(@kind pgbouncer);
    };
    (@test $kind:ident) => { on_each!(@kind $kind); };
    (@kind $kind:ident) => {
        test_servers::test_on!($kind, run(Fleet::$kind()).await);
    };
}
