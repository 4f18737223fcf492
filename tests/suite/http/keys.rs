//! Which requests are the same.

use axum::extract::OriginalUri;
use axum::routing::get;

use super::*;

#[tokio::test]
async fn hosts_schemes_nested_routers_and_queries_have_their_own_entries() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200");
    let nested = || {
        axum::Router::new().route_service("/a", upstream.service()).layer(CacheLayer::public(cache.clone()).ttl(HOUR))
    };
    let app = App::new(axum::Router::new().nest("/users", nested()).nest("/orders", nested()));
    let heads = [
        "GET /users/a",
        "GET /orders/a",
        "GET /users/a?page=2",
        "GET /users/a | host: other.test",
        "GET https://shop.test/users/a | host: shop.test",
        "GET http://shop.test/users/a | host: other.test",
        "GET /users/a | x-forwarded-host: other.test",
        "GET /users/a | x-forwarded-proto: other.test",
        "GET /users/a | forwarded: for=10.0.0.1; Host=\"other.test,a\"",
        "GET /users/a | forwarded: for=10.0.0.1; Host=\"other.test,b\"",
    ];
    assert_eq!(app.texts(&heads.repeat(2)).await, ["1 2 3 4 5 6 7 8 9 10"; 2].join(" "));
    assert_eq!(
        app.text("GET /users/a | host: SHOP.test | forwarded: for=10.0.0.2 | x-forwarded-for: 10.0.0.2").await,
        "1"
    );
}

#[tokio::test]
async fn a_router_whose_prefix_cannot_be_seen_is_cached_only_under_a_name() {
    // As with another release of axum, or without the feature.
    let hide = tower::util::MapRequestLayer::new(|mut request: Request<Body>| {
        request.extensions_mut().remove::<OriginalUri>();
        request
    });
    let upstream = Upstream::saying("200");
    let logs = Logs::capture();
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR);
    let nested = |layer| axum::Router::new().route_service("/a", upstream.service()).layer(layer).layer(hide.clone());
    let app = axum::Router::new().nest("/users", nested(layer.clone())).nest("/orders", nested(layer.clone()));
    let app = App::new(app.nest("/named", nested(layer.name("named"))));
    assert_eq!(app.texts(&["GET /users/a", "GET /orders/a", "GET /named/a", "GET /named/a"]).await, "1 2 3 3");
    assert_eq!(logs.count("cannot see where its axum router is nested"), 1);
}

#[tokio::test]
async fn a_refusal_of_one_spelling_of_a_host_is_not_stored_for_all() {
    let upstream = Upstream::scripted(|head, number| {
        response(if head.headers["host"] == "shop.test" { "200" } else { "404" }, number)
    });
    let app = upstream.cached(&Cache::default());
    assert_eq!((app.send("GET / | host: Shop.Test").await.status, app.send("GET /").await.status), (404, 200));
}

#[tokio::test]
async fn names_versions_and_named_headers_are_in_the_key() {
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR);
    for (layer, expected) in
        [(layer.clone(), "1"), (layer.clone().name("b"), "2"), (layer.clone().version(2), "3"), (layer.clone(), "1")]
    {
        assert_eq!(upstream.behind(layer).get().await, expected);
    }
    let app = upstream.behind(layer.clone().key_header("X-Currency".parse().unwrap()));
    assert_eq!(app.texts(&["GET / | x-currency: eur", "GET / | x-currency: usd"].repeat(2)).await, "4 5 4 5");
    let app = upstream.behind(layer.assume_https());
    assert_eq!(app.texts(&["GET /", "GET https://shop.test/ | host: shop.test"]).await, "6 6");
}

#[tokio::test]
async fn an_ignored_parameter_cannot_shape_the_entry() {
    let echo = get(async |OriginalUri(full): OriginalUri, own: http::Uri| format!("{full},{own}"));
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR).ignore_query(["utm_*", "ref"]);
    let app = App::new(axum::Router::new().nest("/n", axum::Router::new().route("/a", echo).layer(layer)));
    assert_eq!(
        app.texts(&["GET /n/a?utm%5Fx=1&b=2&ref&refs=3", "GET /n/a?ref=9"]).await,
        "/n/a?b=2&refs=3,/a?b=2&refs=3 /n/a,/a"
    );
    for head in ["GET /n/a?b=2&refs=3", "GET /n/a?utm_y=2"] {
        assert!(app.send(head).await.header("cache-status").contains("hit"), "{head}");
    }
}
