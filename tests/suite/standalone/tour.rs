//! One program that uses each way in, on real servers. It installs the global cache, so it has a
//! process of its own.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Body;
use axum::routing::get;
use axum::{Extension, Router};
use cache_core::{Cache, CacheKey, Policy, cached};
use cache_tower::{CacheLayer, GrpcCacheLayer};
use serde::{Deserialize, Serialize};
use sqlx::PgPool;
use test_servers::{Postgres, Redis};
use tower::ServiceExt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct ProductView {
    title: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Price(u64);

#[derive(Clone, CacheKey)]
struct Tenant(&'static str);

#[cached(sync, ttl = "45s", jitter = "15s", stale = "15m", skip(db), tags("product:{tenant}:{id}"))]
async fn product(db: &PgPool, tenant: &str, id: u64) -> anyhow::Result<Option<ProductView>> {
    let query = sqlx::query_scalar("SELECT title FROM products WHERE tenant = $1 AND id = $2");
    Ok(query.bind(tenant).bind(i64::try_from(id)?).fetch_optional(db).await?.map(|title| ProductView { title }))
}

struct Catalog {
    cache: Cache,
    tenant: String,
}

impl Catalog {
    #[cached(sync, ttl = "5m", cache = self.cache, key = "{self.tenant}:{filter}")]
    async fn search(&self, filter: &Filter) -> Arc<Vec<ProductView>> {
        Arc::new(vec![ProductView { title: format!("{} of {}", filter.text, self.tenant) }])
    }
}

#[derive(Clone, CacheKey)]
struct Filter {
    text: String,
    locale: String,
}

async fn fetch(id: u64) -> anyhow::Result<Price> {
    Ok(Price(id))
}

async fn build() -> &'static str {
    "the report"
}

async fn cache_status(router: &Router) -> anyhow::Result<String> {
    let response = router.clone().oneshot(http::Request::get("/").header("host", "shop").body(Body::empty())?).await?;
    Ok(response.headers()["cache-status"].to_str()?.to_owned())
}

#[tokio::test]
async fn the_attribute_the_plain_api_and_the_layers_work_together() -> anyhow::Result<()> {
    let (redis, postgres) = (Redis::start(), Postgres::start());
    postgres.run("CREATE TABLE products AS SELECT 'acme' AS tenant, 42 AS id, 'a pen' AS title");
    let db = PgPool::connect(&postgres.url()).await?;
    let [ttl, window, lease, wait] = [45, 900, 10, 5].map(Duration::from_secs);

    let cache = Cache::builder().redis(redis.url()).store_timeout(wait).namespace("shop").build()?;
    cache.install()?;
    let title = async || anyhow::Ok(product(&db, "acme", 42).await?.map(|product| product.title));
    assert_eq!(title().await?.as_deref(), Some("a pen"));
    postgres.run("UPDATE products SET title = 'a pencil'");
    assert_eq!(title().await?.as_deref(), Some("a pen"));
    cache.invalidate_tag("product:acme:42").await?;
    assert_eq!(title().await?.as_deref(), Some("a pencil"));

    let catalog = Catalog { cache: Cache::default(), tenant: "acme".into() };
    let filter = Filter { text: "pens".into(), locale: "en".into() };
    assert!(Arc::ptr_eq(&catalog.search(&filter).await, &catalog.search(&filter).await));

    let prices = cache.named::<u64, Price>("price", Policy::new(ttl).sync().stale(window));
    let price = prices.get_or_load(&42, || async { fetch(42).await }).await?;
    prices.invalidate(&42).await?;
    let report = cache.lock("nightly-report", lease).block(wait, || async { build().await }).await?;
    assert_eq!((price, prices.peek(&42).await?, report), (Price(42), None, "the report"));

    let router = || Router::new().route("/", get(async || "hello"));
    let public = router().layer(CacheLayer::public(cache.clone()).ttl(ttl));
    let keyed =
        router().layer(CacheLayer::keyed(cache.clone(), |parts| parts.extensions.get::<Tenant>().cloned()).ttl(ttl));
    for router in [public, keyed.layer(Extension(Tenant("acme")))] {
        assert!(cache_status(&router).await?.contains("; stored"));
        assert!(cache_status(&router).await?.contains("; hit"));
    }

    let server = tonic::transport::Server::builder();
    _ = server.layer(GrpcCacheLayer::public(cache.clone()).method("/shop.Catalog/GetProduct", Policy::new(ttl)));
    Ok(())
}
