//! Which handler answers which request, and which of them are behind the layer.

use std::time::Duration;

use axum::Router;
use axum::middleware::from_fn_with_state;
use axum::routing::{delete, get, post, put};
use cache_core::Cache;
use cache_sqlx::Db;
use cache_tower::{CacheLayer, ScopeLayer};

use crate::{editing, pages, sessions};

const HOUR: Duration = Duration::from_secs(3600);

pub fn router(db: &Db, cache: Cache) -> Router {
    let db = db.with_setting("role", "publishing");
    // A request's `Db` has its tenant, so the users of one tenant share a page.
    let page_cache = CacheLayer::keyed(cache.clone(), |parts| parts.extensions.get::<Db>().cloned()).ttl(HOUR);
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
        .route("/articles/{id}/feature", post(editing::feature));

    pages
        .merge(editing)
        // It is outside the cache's layer, since a hit must not skip it.
        .route_layer(from_fn_with_state(db.clone(), sessions::authenticate))
        .route("/session", post(sessions::sign_in).delete(sessions::sign_out))
        .with_state(db)
        // The reads must use the layer's cache. The scope gives it to them in place of the global one.
        .layer(ScopeLayer::new(cache))
}
