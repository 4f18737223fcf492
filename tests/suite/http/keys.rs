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
async fn one_shop_never_gets_anothers_page_where_the_prefix_cannot_be_seen() {
    // As with a release of axum that the crate has no feature for.
    let hide = tower::util::MapRequestLayer::new(|mut request: Request<Body>| {
        request.extensions_mut().remove::<OriginalUri>();
        request
    });
    let upstream = Upstream::saying("200");
    let logs = Logs::capture();
    let unnamed = CacheLayer::public(Cache::default()).ttl(HOUR);
    let named = |name| unnamed.clone().name(name);
    let routes = |layer| axum::Router::new().route_service("/a", upstream.service()).layer(layer).layer(hide.clone());
    let app = axum::Router::new()
        .nest("/unnamed/{shop}", routes(unnamed.clone()))
        .nest("/named/{shop}", routes(named("named")))
        .nest_service("/service/{shop}", hide.layer(named("service").layer(upstream.service())))
        .nest("/alike/{shop}", routes(named("alike").ignore_nesting()))
        .merge(routes(named("top")));
    let app = App::new(app);
    for prefix in ["unnamed", "named", "service"] {
        let first = app.send(&format!("GET /{prefix}/acme/a")).await;
        assert_ne!(first.text, app.text(&format!("GET /{prefix}/globex/a")).await, "{prefix}");
        assert!(first.header("cache-status").ends_with("fwd=bypass; detail=nested-router"));
    }
    assert_eq!(app.texts(&["GET /alike/acme/a", "GET /alike/globex/a", "GET /a", "GET /a"]).await, "7 7 8 8");
    assert_eq!(logs.count("cannot see where its axum router is nested"), 1);
}

#[tokio::test]
async fn a_named_layer_in_axum_0_7_keeps_shops_apart_and_reads_its_parameters() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR).name("shop").route_tags(["shop:{shop}"]);
    let routes = axum_07::Router::new()
        .route_service("/a", upstream.service().map_request(|request: Request<_>| request.map(Body::new)));
    let app = App::new(axum_07::Router::new().nest("/shops/:shop", routes.layer(layer)));
    let heads = ["GET /shops/acme/a", "GET /shops/globex/a"].repeat(2);
    assert_eq!(app.texts(&heads).await, "1 2 1 2");
    cache.invalidate_tag("shop:acme").await.unwrap();
    assert_eq!(app.texts(&heads).await, "3 2 3 2");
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

#[tokio::test]
async fn ignored_parameters_can_reach_the_handler_and_each_redirect_keeps_its_own() {
    let upstream = Upstream::scripted(|head, _| match head.uri.path() {
        "/old" => response(&format!("301 | location: /new?{}", head.uri.query().unwrap_or_default()), ""),
        _ => response("200", head.uri.to_string()),
    });
    let app =
        upstream.behind(CacheLayer::public(Cache::default()).ttl(HOUR).ignore_query(["utm_*"]).pass_ignored_query());
    for query in ["utm_id=a", "utm_id=b", "", "utm_id=c", ""] {
        assert_eq!(app.send(&format!("GET /old?{query}")).await.header("location"), format!("/new?{query}"));
    }
    assert_eq!(upstream.calls(), 4);
    assert_eq!(
        app.texts(&["GET /new?utm_id=a", "GET /new?utm_id=b", "GET /new"]).await,
        ["/new?utm_id=a"; 3].join(" ")
    );
    app.send("PUT /new").await;
    assert_eq!(app.text("GET /new?utm_id=b").await, "/new?utm_id=b");
}
