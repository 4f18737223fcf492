//! The flags that say where the pods' store is.

use std::path::Path;
#[cfg(feature = "tls")]
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail};
use cache_core::{Cache, CacheBuilder};
use clap::builder::BoolishValueParser;

/// An operator may be much further from the store than the pods are.
const STORE_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(clap::Args)]
#[command(next_help_heading = "Connection")]
pub struct Connection {
    /// The pods' store: a Redis, PostgreSQL, Memcached or DynamoDB URL, or the path of a SQLite file
    #[arg(long, global = true, env = "CACHE_STORE", hide_env_values = true, value_name = "URL")]
    store: Option<String>,
    /// The pods' namespace
    #[arg(long, short, global = true, env = "CACHE_NAMESPACE", default_value = "cache")]
    pub namespace: String,
    /// The store is a Redis Cluster. Separate several URLs with commas
    #[arg(long, global = true, env = "CACHE_CLUSTER", value_parser = BoolishValueParser::new(), conflicts_with_all = ["sentinel", "proxy"])]
    cluster: bool,
    /// The store is the primary with this name, and the URLs are those of its sentinels
    #[arg(long, global = true, env = "CACHE_SENTINEL", hide_env_values = true, value_name = "PRIMARY")]
    sentinel: Option<String>,
    /// The pods connect with `redis_proxy`
    #[arg(long, global = true, env = "CACHE_PROXY", value_parser = BoolishValueParser::new(), conflicts_with = "sentinel")]
    proxy: bool,
    /// Trusts these PEM certificates for rediss://, in place of the system's
    #[cfg(feature = "tls")]
    #[arg(long, global = true, env = "CACHE_CACERT", value_name = "FILE")]
    cacert: Option<PathBuf>,
    /// The PEM certificate chain to present to Redis
    #[cfg(feature = "tls")]
    #[arg(long, global = true, env = "CACHE_CERT", value_name = "FILE", requires = "key")]
    cert: Option<PathBuf>,
    /// Its PEM private key
    #[cfg(feature = "tls")]
    #[arg(long, global = true, env = "CACHE_KEY", value_name = "FILE", requires = "cert")]
    key: Option<PathBuf>,
    /// The name to check Redis's certificate against
    #[cfg(feature = "tls")]
    #[arg(long, global = true, env = "CACHE_SERVER_NAME", value_name = "NAME")]
    server_name: Option<String>,
    /// Accepts any certificate from Redis
    #[cfg(feature = "tls")]
    #[arg(long, global = true)]
    insecure: bool,
}

impl Connection {
    pub fn open(&self) -> anyhow::Result<Cache> {
        let store = self.store.as_deref().map(str::trim).filter(|store| !store.is_empty());
        let store = store.context("no store is given: pass --store, or set CACHE_STORE")?;
        let builder = Cache::builder().operator().namespace(self.namespace.trim()).store_timeout(STORE_TIMEOUT);
        let (scheme, path) = store.split_once("://").unwrap_or(("file", store.trim_start_matches("sqlite:")));
        let builder = match scheme.to_ascii_lowercase().as_str() {
            "redis" | "rediss" | "valkey" | "valkeys" => self.with_redis(builder, store)?,
            _ if self.cluster || self.proxy || self.sentinel.is_some() => {
                bail!("--cluster, --sentinel and --proxy need URLs that begin with redis:// or rediss://")
            }
            "postgres" | "postgresql" => builder.store(cache_postgres::Store::existing(store)?),
            "memcached" | "memcache" | "memcacheds" | "memcached+tls" => {
                builder.store(cache_memcached::Store::new(store)?)
            }
            #[cfg(feature = "dynamodb")]
            "dynamodb" => builder.store(cache_dynamodb::Store::existing(store)?),
            #[cfg(not(feature = "dynamodb"))]
            "dynamodb" => bail!("for DynamoDB, install cachectl with --features dynamodb"),
            "sqlite" | "file" => builder.store(open_existing_file(path)?),
            _ => bail!(
                "--store must begin with redis://, rediss://, postgres://, memcached:// or dynamodb://, or be the path of a SQLite file"
            ),
        };
        Ok(builder.build()?)
    }

    fn with_redis(&self, builder: CacheBuilder, store: &str) -> anyhow::Result<CacheBuilder> {
        #[cfg(feature = "tls")]
        let builder = self.with_tls(builder)?;
        let urls = store.split(',').map(str::trim);
        Ok(match &self.sentinel {
            Some(primary) => builder.redis_sentinel(urls, primary),
            None if self.cluster => builder.redis_cluster(urls),
            None if self.proxy => builder.redis_proxy(store),
            None => builder.redis(store),
        })
    }

    #[cfg(feature = "tls")]
    fn with_tls(&self, mut builder: CacheBuilder) -> anyhow::Result<CacheBuilder> {
        let read = |path: &Path| std::fs::read(path).with_context(|| format!("cannot read {}", path.display()));
        if let Some(roots) = &self.cacert {
            builder = builder.redis_root_certificates(read(roots)?);
        }
        if let (Some(chain), Some(key)) = (&self.cert, &self.key) {
            builder = builder.redis_client_certificate(read(chain)?, read(key)?);
        }
        if let Some(name) = &self.server_name {
            builder = builder.redis_server_name(name);
        }
        Ok(if self.insecure { builder.redis_dangerously_skip_verification() } else { builder })
    }
}

/// The store would create a missing file, and a mistyped path must not look like an empty cache.
fn open_existing_file(path: &str) -> anyhow::Result<cache_sqlite::Store> {
    let path = path.split_once('?').map_or(path, |(path, _)| path);
    if !Path::new(path).is_file() {
        // What comes before an `@` may be a password.
        let shown = path.rsplit('@').next().unwrap_or(path);
        bail!("there is no SQLite file at `{shown}`. For a server, begin with redis:// or postgres://");
    }
    Ok(cache_sqlite::Store::new(path)?)
}
