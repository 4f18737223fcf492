//! The flag that chooses what the pods share their cache through.

use cache_core::CacheBuilder;
use serde::{Deserialize, Serialize};

#[derive(Clone, Default, Serialize, Deserialize, clap::Args)]
pub struct Sharing {
    /// What the pods share their cache through: a Redis, PostgreSQL, Memcached or DynamoDB URL, or the path of a SQLite file
    #[arg(long, value_name = "URL")]
    pub store: Option<String>,
}

impl Sharing {
    pub fn apply_to(&self, builder: CacheBuilder) -> anyhow::Result<CacheBuilder> {
        let Some(store) = self.store.as_deref().map(str::trim) else { return Ok(builder) };
        let (scheme, path) = store.split_once("://").unwrap_or(("sqlite", store.trim_start_matches("sqlite:")));
        Ok(match scheme.to_ascii_lowercase().as_str() {
            "redis" | "rediss" | "valkey" | "valkeys" => builder.redis(store),
            "postgres" | "postgresql" => builder.store(cache_postgres::Store::new(store)?),
            "memcached" | "memcache" | "memcacheds" | "memcached+tls" => {
                builder.store(cache_memcached::Store::new(store)?)
            }
            #[cfg(feature = "dynamodb")]
            "dynamodb" => builder.store(cache_dynamodb::Store::new(store)?),
            #[cfg(not(feature = "dynamodb"))]
            "dynamodb" => anyhow::bail!("for DynamoDB, give cargo --features dynamodb"),
            "sqlite" if is_address(path) => anyhow::bail!("for a server, begin with redis:// or postgres://"),
            "sqlite" | "file" => builder.store(cache_sqlite::Store::new(path)?),
            _ => anyhow::bail!("expected redis://, rediss://, postgres://, memcached://, dynamodb:// or a path"),
        })
    }
}

/// Such as `localhost:6379`, which would otherwise become the name of a file.
fn is_address(path: &str) -> bool {
    path.rsplit_once(':')
        .is_some_and(|(_, rest)| rest.split('/').next().is_some_and(|port| port.parse::<u16>().is_ok()))
}
