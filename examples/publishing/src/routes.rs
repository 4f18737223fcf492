//! Which handler answers which request, and which of them are behind the layer.

use std::time::Duration;

use axum::Router;
use axum::routing::{delete, get, post, put};
use cache_core::Cache;
use cache_tower::{CacheLayer, ReadYourWritesLayer, ScopeLayer};
use sqlx::PgPool;

use crate::{editing, pages};

const HOUR: Duration = Duration::from_secs(3600);

pub fn router(db: PgPool, cache: Cache) -> Router {
    // Whatever invalidates a cached call that a handler made now invalidates that handler's page too.
    let page_cache = CacheLayer::public(cache.clone()).ttl(HOUR);
    let pages = Router::new()
        .route("/", get(pages::front))
        .route("/articles", get(pages::newest))
        .route("/articles/{id}", get(pages::article))
        .route("/authors/{id}", get(pages::author))
        .route_layer(page_cache);

    let editing = Router::new()
        .route("/authors", post(editing::add_author))
        .route("/authors/{id}/name", put(editing::rename_author))
        .route("/articles", post(editing::publish))
        .route("/articles", delete(editing::delete_articles))
        .route("/articles/{id}/title", put(editing::retitle))
        .route("/articles/{id}/feature", post(editing::feature))
        // Without this, an editor who reloads within a few milliseconds could still see the old page.
        .route_layer(ReadYourWritesLayer::new(cache.clone()));

    // The reads must use the layer's cache. The scope gives it to them in place of the global one.
    pages.merge(editing).with_state(db).layer(ScopeLayer::new(cache))
}
