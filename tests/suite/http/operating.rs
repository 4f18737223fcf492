//! The counters, `explain`, `verify` and shadow mode.

use axum::Router;
use axum::routing::get;
use cache_core::{Explanation, Policy};
use cache_tower::Explain;

use super::*;

#[tokio::test]
async fn the_counters_and_the_log_account_for_every_request() {
    let upstream = Upstream::scripted(|request, number| match request.uri.path() {
        "/live" => response("200 | cache-control: no-store", number),
        "/confirm" => response("200 | cache-control: no-cache | etag: \"a\"", number),
        "/vary" => response("200 | vary: accept-language", number),
        "/broken" => response("500", number),
        _ => response("200", number),
    });
    for (head, expected) in [
        ("GET /", (99, 1, 0)),
        ("GET /live", (0, 1, 99)),
        ("GET / | cookie: id=1", (0, 0, 100)),
        ("GET / | authorization: Bearer a", (0, 0, 100)),
        ("HEAD /", (0, 0, 100)),
        ("POST /", (0, 0, 100)),
        ("OPTIONS /", (0, 0, 100)),
        ("GET /confirm", (0, 100, 0)),
        ("GET /broken", (0, 100, 0)),
        ("GET /vary | accept-language: LANGUAGE", (98, 2, 0)),
        ("GET / | cache-control: only-if-cached", (0, 0, 100)),
    ] {
        let (cache, logs) = (Cache::default(), Logs::capture());
        let app = upstream.cached(&cache);
        for language in ["en", "de"].repeat(50) {
            app.send(&head.replace("LANGUAGE", language)).await;
        }
        let counts = cache.stats().of("http");
        assert_eq!((counts.hits, counts.misses, counts.bypassed), expected, "{head}");
        assert_eq!((counts.calls(), logs.count("cache_core::calls") as u64), (100, 100 - counts.hits), "{head}");
    }
}

#[tokio::test]
async fn requests_that_wait_for_a_response_which_is_not_shared_are_counted_once() {
    let (cache, upstream) = (Cache::default(), Upstream::saying("200 | set-cookie: id=1"));
    upstream.cached(&cache).burst(&cache, &upstream, &["GET /"; 5]).await;
    assert_eq!((cache.stats().of("http").calls(), upstream.calls()), (5, 5));
}

#[tokio::test]
async fn explain_finds_a_requests_variant_and_says_why_a_response_was_not_stored() {
    let upstream = Upstream::saying("200 | vary: accept-language");
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR).tags(|_| ["pages"]);
    let app = upstream.behind(layer.clone());
    let explain = async |head| layer.explain(request(head).body(()).unwrap()).await;
    app.texts(&["GET / | accept-language: en", "GET / | accept-language: de"]).await;
    let german = explain("GET / | accept-language: de").await.unwrap();
    assert!(german.memory.is_some() && german.has_tag("pages"), "{german}");
    assert_eq!(explain("GET / | accept-language: fr").await.unwrap().memory, None);

    upstream.say("200 | set-cookie: id=1");
    app.send("GET /login").await;
    let login = explain("GET /login").await.unwrap();
    assert_eq!((login.memory, login.last_unstored.unwrap().reason), (None, "set-cookie"));
    assert_eq!(explain("GET / | cookie: id=1").await.unwrap_err().reason, "credentials");
    assert_eq!(explain("POST /").await.unwrap_err().reason, "method");
    assert_eq!(upstream.calls(), 3);
}

#[tokio::test]
async fn a_marked_request_is_explained_inside_a_nested_router_and_never_sent() {
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR).route_tags(["article:{id}"]);
    let articles = Router::new().route_service("/{id}", upstream.service()).route("/", get(async || "")).layer(layer);
    let app = App::new(Router::new().nest("/articles", articles));
    app.send("GET /articles/7").await;
    let ask =
        async |head| app.0.clone().oneshot(request(head).extension(Explain::new()).body(Body::empty()).unwrap()).await;

    let explanation: Explanation = ask("GET /articles/7").await.unwrap().extensions_mut().remove().unwrap();
    assert!(explanation.memory.is_some() && explanation.has_tag("article:7"), "{explanation}");
    let text = ask("DELETE /articles/7").await.unwrap().into_body().collect().await.unwrap().to_bytes();
    assert_eq!((&text[..], upstream.calls()), (&b"the layer passes this request through: method\n"[..], 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn verify_compares_what_a_response_means() {
    const JSON: &str = "200 | content-type: application/json; charset=utf-8";
    const BODY: &str = r#"{"a":1,"b":[1,2]}"#;
    for (head, body, expected) in [
        (JSON, BODY, (1, 0)),
        (JSON, r#"{"b": [1, 2], "a": 1}"#, (1, 0)),
        ("200 | content-type: application/json; charset=utf-8 | x-server: b", BODY, (1, 0)),
        (JSON, r#"{"a":1,"b":[2,1]}"#, (1, 1)),
        ("200 | content-type: text/plain", BODY, (1, 1)),
        ("404", "", (1, 1)),
        ("503", "", (0, 0)),
        ("429", "", (0, 0)),
    ] {
        let (cache, upstream) = (Cache::default(), Upstream::scripted(|_, _| response(JSON, BODY)));
        let app = upstream.behind(CacheLayer::public(cache.clone()).verify(1.0).policy(Policy::new(HOUR)));
        app.get().await;
        *upstream.script.lock() = Arc::new(move |_, _| response(head, body));
        let reply = app.send("GET / | if-none-match: \"other\" | range: bytes=0-1").await;
        assert!(reply.header("cache-status").contains("hit"));
        sleep(secs(4)).await;
        let counts = cache.stats().of("http");
        assert_eq!((counts.verified, counts.differences), expected, "{head} {body}");
        assert_eq!((counts.hits, counts.calls(), upstream.last().headers.contains_key("range")), (1, 2, false));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn the_user_can_give_the_comparison() {
    let (cache, upstream) = (Cache::default(), Upstream::saying("200 | etag: \"a\""));
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR).verify(1.0);
    let app = upstream.behind(layer.compare(|a, b| a.headers()["etag"] == b.headers()["etag"]).name("pages"));
    app.get().await;
    for (head, differences) in [("200 | etag: \"a\"", 0), ("200 | etag: \"b\"", 1)] {
        upstream.say(head);
        app.get().await;
        sleep(secs(4)).await;
        assert_eq!(cache.stats().of("pages").differences, differences);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn in_shadow_mode_every_request_reaches_the_service() {
    let (fleet, upstream) = (Fleet::memory(), Upstream::saying("200 | vary: accept-language | etag: \"a\""));
    let heads = ["GET /", "GET /", "GET / | accept-language: de", "GET / | accept-language: de", "HEAD /"];
    for expected in ["1 2 3 4 5", "6 7 8 9 10"] {
        let cache = fleet.cache().await;
        let app = upstream.behind(CacheLayer::public(cache.clone()).ttl(HOUR).shadow());
        assert_eq!(app.texts(&heads).await, expected);
        let counts = cache.stats().of("http");
        assert_eq!((counts.calls(), counts.hits), (5, 2));
        if expected.starts_with('6') {
            assert_eq!(app.send("GET /").await.header("cache-status"), "http; fwd=miss; detail=shadow");
            sleep(secs(4)).await;
            assert!(cache.stats().of("http").differences > 0);
        }
    }
}
