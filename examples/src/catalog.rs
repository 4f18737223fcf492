//! `GET /products/{id}`, with each way of caching it.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::get;
use axum::{Json, Router};
use cache_core::{Cache, cached};
use cache_tower::CacheLayer;
use serde::{Deserialize, Serialize};

use crate::database::{Database, ProductView};

/// Short, so that a run of seconds sees several expiries.
pub const TTL: Duration = Duration::from_millis(1500);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    CheckThenLoad,
    Local,
    Sync,
    SyncStale,
    Layer,
}

#[derive(Clone)]
struct Catalog {
    cache: Cache,
    database: Database,
    mode: Mode,
}

impl Catalog {
    /// Without `sync`, every caller that misses runs the query, as with most caches.
    #[cached(ttl = TTL, cache = self.cache, skip(self))]
    async fn check_then_load(&self, id: i64) -> sqlx::Result<Option<ProductView>> {
        self.database.product(id).await
    }

    #[cached(sync, local, ttl = TTL, cache = self.cache, skip(self))]
    async fn once_per_pod(&self, id: i64) -> sqlx::Result<Option<ProductView>> {
        self.database.product(id).await
    }

    #[cached(sync, ttl = TTL, cache = self.cache, skip(self))]
    async fn once_per_fleet(&self, id: i64) -> sqlx::Result<Option<ProductView>> {
        self.database.product(id).await
    }

    #[cached(sync, ttl = TTL, stale = "1m", cache = self.cache, skip(self))]
    async fn in_the_background(&self, id: i64) -> sqlx::Result<Option<ProductView>> {
        self.database.product(id).await
    }
}

async fn product(State(catalog): State<Catalog>, Path(id): Path<i64>) -> Result<Json<ProductView>, StatusCode> {
    let found = match catalog.mode {
        Mode::CheckThenLoad => catalog.check_then_load(id).await,
        Mode::Local => catalog.once_per_pod(id).await,
        Mode::Sync => catalog.once_per_fleet(id).await,
        Mode::SyncStale => catalog.in_the_background(id).await,
        Mode::Layer => catalog.database.product(id).await,
    };
    found.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?.map(Json).ok_or(StatusCode::NOT_FOUND)
}

pub fn router(cache: Cache, database: Database, mode: Mode) -> Router {
    let routes = Router::new().route("/products/{id}", get(product)).with_state(Catalog {
        cache: cache.clone(),
        database,
        mode,
    });
    if mode == Mode::Layer { routes.layer(CacheLayer::public(cache).ttl(TTL)) } else { routes }
}
