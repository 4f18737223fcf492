//! What a pod does on request. Both releases compile this file, so it uses only the API of 0.1.0.
//!
//! A pod caches under four names: `attribute`, `named`, `http` and `local`. In each, the entry for
//! key 7 has the tags `all` and `item:7`. So it has in `brief`, whose stale window is short.
//!
//! Four more names have no tags in 0.1.0. In this tree, `late`, `brief-late` and `valued` get the
//! tag `author` at the end of their load, and `heir` inherits from the same key of `named`.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use cache_core::{Cache, LockGuard, Named, Policy, cached};
use cache_tower::{CacheLayer, Public};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Full};
use tokio::sync::Mutex;
use tower::{Layer, ServiceExt};

use crate::late_tags;
use crate::origin::{Origin, Product};

const HOUR: Duration = Duration::from_secs(3600);
const BRIEF_WINDOW: Duration = Duration::from_secs(1);

/// Long, so that a busy machine is not taken for an outage.
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Pod {
    pub cache: Cache,
    pub origin: Origin,
    parts: HashMap<&'static str, Named<u64, Product>>,
    layer: CacheLayer<Public>,
    held_lock: Mutex<Option<LockGuard>>,
}

/// A command with nothing to report answers `ok`.
pub async fn run(pod: Arc<Pod>, command: String) -> anyhow::Result<String> {
    let words: Vec<&str> = command.split(' ').collect();
    match words[..] {
        ["connection"] => return Ok(format!("{:?}", pod.cache.health().connection())),
        ["count", counter] => return Ok(pod.count(counter)?.to_string()),
        ["get", name, key] => return pod.get(name, key.parse()?).await,
        ["peek", name, key] => {
            let product = pod.part(name)?.peek(&key.parse::<u64>()?).await?;
            return Ok(product.map_or_else(|| "nothing".to_owned(), |product| product.source));
        }
        ["gate", "close"] => pod.origin.set_gate(false),
        ["gate", "open"] => pod.origin.set_gate(true),

        ["invalidate", "key", "attribute", key] => entry(key.parse()?).invalidate().await?,
        ["invalidate", "key", "http", key] => pod.layer.purge(&format!("/{key}").parse()?).await?,
        ["invalidate", "key", name, key] => pod.part(name)?.invalidate(&key.parse::<u64>()?).await?,
        ["invalidate", "tag", tag] => pod.cache.invalidate_tag(tag).await?,
        ["invalidate", "name", name] => pod.cache.invalidate_name(name).await?,
        ["invalidate", "namespace"] => pod.cache.invalidate_all().await?,
        ["mark", "key", "attribute", key] => entry(key.parse()?).mark_stale().await?,
        ["mark", "key", name, key] => pod.part(name)?.mark_stale(&key.parse::<u64>()?).await?,
        ["mark", "tag", tag] => pod.cache.mark_tag_stale(tag).await?,

        ["lock", "try"] => match pod.cache.lock("job", HOUR).try_acquire().await? {
            Some(guard) => *pod.held_lock.lock().await = Some(guard),
            None => return Ok("taken".to_owned()),
        },
        ["lock", "acquire"] => {
            let guard = pod.cache.lock("job", HOUR).acquire(PATIENCE).await?;
            *pod.held_lock.lock().await = Some(guard);
        }
        ["lock", "release"] => {
            let guard = pod.held_lock.lock().await.take().context("this pod does not hold the lock")?;
            guard.release().await?;
        }
        _ => bail!("unknown command {command:?}"),
    }
    Ok("ok".to_owned())
}

#[cached(
    sync, ttl = HOUR, stale = HOUR, name = "attribute", tags("all", "item:{key}"),
    skip(origin), handle = entry,
)]
async fn product(origin: &Origin, key: u64) -> anyhow::Result<Product> {
    origin.clone().load().await
}

/// The tag is named only after the gate.
async fn load_late(origin: Origin) -> anyhow::Result<Product> {
    let product = origin.load().await?;
    late_tags::depends_on("author");
    Ok(product)
}

/// If the inner call hits, the gate holds this load after that call.
async fn load_heir(origin: Origin, inner: Named<u64, Product>, key: u64) -> anyhow::Result<Product> {
    let inner_origin = origin.clone();
    inner.get_or_load(&key, move || inner_origin.load()).await?;
    origin.load().await
}

fn tags(key: impl std::fmt::Display) -> [String; 2] {
    ["all".to_owned(), format!("item:{key}")]
}

impl Pod {
    pub fn new(name: &'static str, redis: &str) -> anyhow::Result<Self> {
        let cache = Cache::builder().redis(redis).redis_timeout(PATIENCE).build()?;
        cache.install()?;
        let policy = Policy::new(HOUR).sync().stale(HOUR);
        let layer = CacheLayer::public(cache.clone()).policy(policy.clone());
        let brief = policy.clone().stale(BRIEF_WINDOW);
        let parts = HashMap::from([
            ("named", cache.named("named", policy.clone()).tags(|key| tags(key))),
            ("local", cache.named_local("local", policy.clone()).tags(|key| tags(key))),
            ("brief", cache.named("brief", brief.clone()).tags(|key| tags(key))),
            ("late", cache.named("late", policy.clone())),
            ("brief-late", cache.named("brief-late", brief)),
            ("valued", late_tags::tag_values(cache.named("valued", policy.clone()), "author")),
            ("heir", late_tags::inherit(cache.named("heir", policy))),
        ]);
        Ok(Self {
            origin: Origin::new(name),
            parts,
            layer: layer.tags(|request| tags(request.uri.path().trim_start_matches('/'))),
            held_lock: Mutex::default(),
            cache,
        })
    }

    fn part(&self, name: &str) -> anyhow::Result<&Named<u64, Product>> {
        self.parts.get(name).with_context(|| format!("unknown name {name:?}"))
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

    /// Answers with the value's [`Product::source`].
    async fn get(&self, name: &str, key: u64) -> anyhow::Result<String> {
        let origin = self.origin.clone();
        match name {
            "attribute" => Ok(product(&origin, key).await?.source),
            "http" => self.request(key).await,
            "late" | "brief-late" => Ok(self.part(name)?.get_or_load(&key, move || load_late(origin)).await?.source),
            "heir" => {
                let inner = self.part("named")?.clone();
                Ok(self.part(name)?.get_or_load(&key, move || load_heir(origin, inner, key)).await?.source)
            }
            _ => Ok(self.part(name)?.get_or_load(&key, move || origin.load()).await?.source),
        }
    }

    /// The handler's status is not the default, and its source is also in a header, so that a replay
    /// which loses either is noticed.
    async fn request(&self, key: u64) -> anyhow::Result<String> {
        const STATUS: StatusCode = StatusCode::NON_AUTHORITATIVE_INFORMATION;
        let origin = self.origin.clone();
        let handler = tower::service_fn(move |_: Request<Empty<Bytes>>| {
            let load = origin.clone().load();
            async {
                let source = load.await?.source;
                let response = Response::builder().status(STATUS).header("x-source", &source);
                anyhow::Ok(response.body(Full::<Bytes>::from(source))?)
            }
        });
        let request = Request::get(format!("/{key}")).header("host", "shop.test").body(Empty::new())?;
        let (head, body) = self.layer.layer(handler).oneshot(request).await?.into_parts();
        let source = String::from_utf8(body.collect().await?.to_bytes().into())?;
        ensure!(head.status == STATUS, "the status is {}", head.status);
        ensure!(head.headers.get("x-source").is_some_and(|value| *value == source), "the header was lost");
        Ok(source)
    }
}
