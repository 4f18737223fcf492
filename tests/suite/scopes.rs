//! Private caches for tests.

use axum::Router;
use axum::body::Body;
use axum::routing::get;
use cache_core::{Cache, cached, keep_warm};
use cache_tower::{CacheLayer, ScopeLayer};
use http::Request;
#[cfg(feature = "paused-clock")]
use tokio::time::advance;
use tower::ServiceExt;

use crate::support::*;

#[cached(sync, ttl = "10s", stale = "1h", name = "scoped.outer", skip(origin))]
async fn outer(origin: Origin) -> u64 {
    tokio::task::yield_now().await;
    inner(origin).await
}

#[cached(ttl = "1s", name = "scoped.inner", handle = inner_entry, tags("scoped"), skip(origin))]
async fn inner(origin: Origin) -> u64 {
    origin.load().await.unwrap()
}

fn inner_loads(cache: &Cache) -> u64 {
    cache.stats().of("scoped.inner").loads_started
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_scope_has_its_own_entries_and_follows_loads_refreshes_and_kept_keys() {
    let ([a, b], origin) = (<[Cache; 2]>::default(), Origin::default());
    assert_eq!(a.scope(outer(origin.clone())).await, 1);
    origin.write();
    assert_eq!(b.scope(outer(origin.clone())).await, 2);
    advance(secs(11)).await;
    assert_eq!(a.scope(outer(origin.clone())).await, 1);
    settle().await;
    assert_eq!(b.scope(a.scope(outer(origin.clone()))).await, 2);
    let mut kept = None;
    b.scope(async { kept = Some(keep_warm([origin], 1, async |origin| anyhow::Ok(inner(origin).await))) }).await;
    settle().await;
    assert_eq!([&a, &b, &Cache::global()].map(inner_loads), [2, 2, 0]);
}

#[tokio::test]
async fn handles_and_the_global_cache_are_the_scopes() {
    let test = async {
        inner_entry().set(7).await.unwrap();
        assert_eq!(inner(Origin::default()).await, 7);
        Cache::global().invalidate_tag("scoped").await.unwrap();
        assert_eq!(inner(Origin::default()).await, 1);
    };
    Cache::default().scope(test).await;
    assert_eq!(inner_loads(&Cache::global()), 0);
}

#[tokio::test]
async fn the_layer_scopes_every_request_also_under_a_cache_layer() {
    let cache = Cache::default();
    let app = Router::new().route("/", get(async || outer(Origin::default()).await.to_string()));
    let app = app.layer(CacheLayer::public(cache.clone()).ttl(HOUR)).layer(ScopeLayer::new(cache.clone()));
    let response = tokio::spawn(app.oneshot(Request::new(Body::empty()))).await.unwrap().unwrap();
    assert_eq!((response.status().as_u16(), [&cache, &Cache::global()].map(inner_loads)), (200, [1, 0]));
}
