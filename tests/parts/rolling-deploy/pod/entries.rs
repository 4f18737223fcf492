//! What a pod caches.
//!
//! | Name | The tags of its entry for key 7 |
//! |---|---|
//! | `attribute`, `named`, `http` | `all` and `item:7` |
//! | `local` | the same. It never leaves the pod |
//! | `late` | `author`, from `depends_on` |
//! | `valued` | `author`, from `tags_with` |
//! | `heir` | those of `named`, from which it inherits |
//! | `brief`, `brief-late` | as `named` and `late`, with a short stale window |

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use bytes::Bytes;
use cache_core::{Cache, Named, Policy, cached, depends_on};
use cache_tower::{CacheLayer, Public};
use http::{Request, Response, StatusCode};
use http_body_util::{BodyExt, Empty, Full};
use tower::{Layer, ServiceExt};

use crate::origin::{Origin, Product};

pub const HOUR: Duration = Duration::from_secs(3600);
const BRIEF_WINDOW: Duration = Duration::from_secs(1);

pub struct Entries {
    origin: Origin,
    named: HashMap<&'static str, Named<u64, Product>>,
    layer: CacheLayer<Public>,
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
    depends_on("author");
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

impl Entries {
    pub fn new(cache: &Cache, origin: &Origin) -> Self {
        let policy = Policy::new(HOUR).sync().stale(HOUR);
        let layer = CacheLayer::public(cache.clone()).policy(policy.clone());
        let brief = policy.clone().stale(BRIEF_WINDOW);
        let named = HashMap::from([
            ("named", cache.named("named", policy.clone()).tags(|key| tags(key))),
            ("local", cache.named_local("local", policy.clone()).tags(|key| tags(key))),
            ("brief", cache.named("brief", brief.clone()).tags(|key| tags(key))),
            ("late", cache.named("late", policy.clone())),
            ("brief-late", cache.named("brief-late", brief)),
            ("valued", cache.named("valued", policy.clone()).tags_with(|_| ["author"])),
            ("heir", cache.named("heir", policy).inherit()),
        ]);
        let layer = layer.tags(|request| tags(request.uri.path().trim_start_matches('/')));
        Self { origin: origin.clone(), named, layer }
    }

    fn named(&self, name: &str) -> anyhow::Result<&Named<u64, Product>> {
        self.named.get(name).with_context(|| format!("unknown name {name:?}"))
    }

    /// Answers with the value's [`Product::source`].
    pub async fn get(&self, name: &str, key: u64) -> anyhow::Result<String> {
        let origin = self.origin.clone();
        let product = match name {
            "attribute" => product(&origin, key).await?,
            "http" => return self.request(key).await,
            "late" | "brief-late" => self.named(name)?.get_or_load(&key, move || load_late(origin)).await?,
            "heir" => {
                let inner = self.named("named")?.clone();
                self.named(name)?.get_or_load(&key, move || load_heir(origin, inner, key)).await?
            }
            _ => self.named(name)?.get_or_load(&key, move || origin.load()).await?,
        };
        Ok(product.source)
    }

    pub async fn peek(&self, name: &str, key: u64) -> anyhow::Result<String> {
        Ok(self.named(name)?.peek(&key).await?.map_or_else(|| "nothing".to_owned(), |product| product.source))
    }

    pub async fn set(&self, name: &str, key: u64, source: &str) -> anyhow::Result<()> {
        let product = Product { source: source.to_owned() };
        match name {
            "attribute" => entry(key).set(product).await?,
            _ => self.named(name)?.set(&key, product).await?,
        }
        Ok(())
    }

    pub async fn invalidate(&self, name: &str, key: u64) -> anyhow::Result<()> {
        match name {
            "attribute" => entry(key).invalidate().await?,
            "http" => self.layer.purge(&format!("/{key}").parse()?).await?,
            _ => self.named(name)?.invalidate(&key).await?,
        }
        Ok(())
    }

    pub async fn mark_stale(&self, name: &str, key: u64) -> anyhow::Result<()> {
        match name {
            "attribute" => entry(key).mark_stale().await?,
            _ => self.named(name)?.mark_stale(&key).await?,
        }
        Ok(())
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
