//! What a pod does on request. Both releases compile these files, so they use only the API of the last one.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail};
use cache_core::{Cache, CacheBuilder, LockGuard};
use cache_postgres::Changes;
use tokio::sync::{Mutex, OnceCell};

use crate::entries::{Entries, HOUR};
use crate::operator;
use crate::origin::Origin;

/// Long, so that a busy machine is not taken for an outage.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Pod {
    builder: CacheBuilder,
    cache: Cache,
    origin: Origin,
    entries: Entries,
    held_lock: Mutex<Option<LockGuard>>,
    changes: OnceCell<Changes>,
}

/// A command with nothing to report answers `ok`.
pub async fn run(pod: Arc<Pod>, command: String) -> anyhow::Result<String> {
    let words: Vec<&str> = command.split(' ').collect();
    let Pod { cache, entries, .. } = &*pod;
    match words[..] {
        ["connection"] => return Ok(format!("{:?}", cache.health().connection())),
        ["count", counter] => return Ok(pod.count(counter)?.to_string()),
        ["gate", "close"] => pod.origin.set_gate(false),
        ["gate", "open"] => pod.origin.set_gate(true),

        ["get", name, key] => return entries.get(name, key.parse()?).await,
        ["peek", name, key] => return entries.peek(name, key.parse()?).await,
        ["set", name, key, value] => entries.set(name, key.parse()?, value).await?,

        ["invalidate", "key", name, key] => entries.invalidate(name, key.parse()?).await?,
        ["invalidate", "tag", tag] => cache.invalidate_tag(tag).await?,
        ["invalidate", "tags", ref tags @ ..] => cache.invalidate_tags(tags.to_vec()).await?,
        ["invalidate", "name", name] => cache.invalidate_name(name).await?,
        ["invalidate", "namespace"] => cache.invalidate_all().await?,
        ["mark", "key", name, key] => entries.mark_stale(name, key.parse()?).await?,
        ["mark", "tag", tag] => cache.mark_tag_stale(tag).await?,

        ["lock", "try"] => match cache.lock("job", HOUR).try_acquire().await? {
            Some(guard) => *pod.held_lock.lock().await = Some(guard),
            None => return Ok("taken".to_owned()),
        },
        ["lock", "acquire"] => {
            let guard = cache.lock("job", HOUR).acquire(PATIENCE).await?;
            *pod.held_lock.lock().await = Some(guard);
        }
        ["lock", "release"] => {
            let guard = pod.held_lock.lock().await.take().context("this pod does not hold the lock")?;
            guard.release().await?;
        }

        ["install", url] => cache_postgres::install(url).await?,
        ["follow", url] => _ = pod.changes.get_or_try_init(async || cache_postgres::follow(cache, url).await).await?,
        ["catch-up"] => pod.changes.get().context("this pod follows no database")?.catch_up().await?,

        ["operator", ref order @ ..] => return operator::run(pod.builder.clone(), order).await,
        _ => bail!("unknown command {command:?}"),
    }
    Ok("ok".to_owned())
}

impl Pod {
    pub fn new(name: &str, builder: CacheBuilder) -> anyhow::Result<Self> {
        let cache = builder.clone().build()?;
        cache.install()?;
        let origin = Origin::new(name);
        let entries = Entries::new(&cache, &origin);
        Ok(Self { builder, cache, origin, entries, held_lock: Mutex::default(), changes: OnceCell::new() })
    }

    fn count(&self, counter: &str) -> anyhow::Result<u64> {
        let counts = self.cache.stats().total();
        match counter {
            "loads" => Ok(self.origin.loads()),
            "hits" => Ok(counts.hits),
            "leases_contended" => Ok(counts.leases_contended),
            _ => bail!("unknown counter {counter:?}"),
        }
    }
}
