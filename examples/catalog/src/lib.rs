//! `GET` and `PUT /products/{id}`, with each way of caching the read.

pub mod database;
pub mod sharing;

use std::time::{Duration, Instant};

use axum::extract::{Path, Request, State};
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn, map_request};
use axum::response::Response;
use axum::routing::get;
use axum::{Extension, Json, Router};
use cache_core::{Cache, CacheKey, cached};
use cache_tower::CacheLayer;
use metrics::histogram;
use serde::{Deserialize, Serialize};

use crate::database::{Database, ProductView};

/// Short, so that a run of seconds sees several expiries.
pub const TTL: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum Mode {
    CheckThenLoad,
    Local,
    Sync,
    SyncStale,
    Layer,
}

#[derive(Clone, CacheKey)]
pub struct Tenant(pub String);

/// Stands in for authentication: it believes the `X-Tenant` header.
pub fn identify<B>(mut request: http::Request<B>) -> http::Request<B> {
    let named = request.headers().get("x-tenant").map(|name| String::from_utf8_lossy(name.as_bytes()));
    let tenant = Tenant(named.map_or("acme".to_owned(), |name| name.to_lowercase()));
    request.extensions_mut().insert(tenant);
    request
}

pub fn product_tag(tenant: &str, id: i64) -> String {
    format!("product:{tenant}:{id}")
}

#[derive(Clone)]
pub struct Catalog {
    pub cache: Cache,
    pub database: Database,
}

type Found = anyhow::Result<Option<ProductView>>;

impl Catalog {
    /// Without `sync`, every caller that misses runs the query, as with most caches.
    #[cached(name = "check_then_load", ttl = TTL, cache = self.cache, skip(self), tags("product:{tenant}:{id}"))]
    async fn check_then_load(&self, tenant: &str, id: i64) -> Found {
        Ok(self.database.product(tenant, id).await?)
    }

    #[cached(name = "local", sync, local, ttl = TTL, cache = self.cache, skip(self), tags("product:{tenant}:{id}"))]
    async fn once_per_pod(&self, tenant: &str, id: i64) -> Found {
        Ok(self.database.product(tenant, id).await?)
    }

    #[cached(name = "sync", sync, ttl = TTL, cache = self.cache, skip(self), tags("product:{tenant}:{id}"))]
    async fn once_per_fleet(&self, tenant: &str, id: i64) -> Found {
        Ok(self.database.product(tenant, id).await?)
    }

    #[cached(
        name = "sync_stale", sync, ttl = TTL, stale = "1m",
        cache = self.cache, skip(self), tags("product:{tenant}:{id}"),
    )]
    async fn in_the_background(&self, tenant: &str, id: i64) -> Found {
        Ok(self.database.product(tenant, id).await?)
    }

    pub async fn rename(&self, tenant: &str, id: i64, title: &str) -> anyhow::Result<()> {
        self.database.rename(tenant, id, title).await?;
        // After the commit: before it, another pod could load the old row again.
        Ok(self.cache.invalidate_tag(product_tag(tenant, id)).await?)
    }
}

async fn product(
    State((catalog, mode)): State<(Catalog, Mode)>,
    Extension(Tenant(tenant)): Extension<Tenant>,
    Path(id): Path<i64>,
) -> Result<Json<ProductView>, (StatusCode, String)> {
    let found = match mode {
        Mode::CheckThenLoad => catalog.check_then_load(&tenant, id).await,
        Mode::Local => catalog.once_per_pod(&tenant, id).await,
        Mode::Sync => catalog.once_per_fleet(&tenant, id).await,
        Mode::SyncStale => catalog.in_the_background(&tenant, id).await,
        Mode::Layer => catalog.database.product(&tenant, id).await.map_err(Into::into),
    };
    found.map_err(unavailable)?.map(Json).ok_or((StatusCode::NOT_FOUND, format!("no product {id}\n")))
}

#[derive(Deserialize)]
struct Renaming {
    title: String,
}

async fn rename(
    State((catalog, _)): State<(Catalog, Mode)>,
    Extension(Tenant(tenant)): Extension<Tenant>,
    Path(id): Path<i64>,
    Json(Renaming { title }): Json<Renaming>,
) -> Result<StatusCode, (StatusCode, String)> {
    catalog.rename(&tenant, id, &title).await.map_err(unavailable)?;
    Ok(StatusCode::NO_CONTENT)
}

fn unavailable(error: anyhow::Error) -> (StatusCode, String) {
    (StatusCode::SERVICE_UNAVAILABLE, format!("{error}\n"))
}

async fn timed(request: Request, next: Next) -> Response {
    let start = Instant::now();
    let response = next.run(request).await;
    histogram!("catalog_request_seconds", "status" => response.status().as_str().to_owned()).record(start.elapsed());
    response
}

pub fn router(catalog: Catalog, mode: Mode) -> Router {
    let layer = CacheLayer::keyed(catalog.cache.clone(), |parts| parts.extensions.get::<Tenant>().cloned())
        .name("layer")
        .ttl(TTL)
        .tags(|parts| {
            let id = parts.uri.path().rsplit('/').next().and_then(|id| id.parse().ok());
            parts.extensions.get().zip(id).map(|(Tenant(tenant), id)| product_tag(tenant, id))
        });
    let routes = Router::new().route("/products/{id}", get(product).put(rename)).with_state((catalog, mode));
    let routes = if mode == Mode::Layer { routes.layer(layer) } else { routes };
    routes.layer(map_request(async |request: Request| identify(request))).layer(from_fn(timed))
}
