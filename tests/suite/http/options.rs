//! What a CDN's user turns on, and what `Cache-Status` says.

use http::HeaderName;

use super::*;

fn layer() -> CacheLayer {
    CacheLayer::public(Cache::default())
}

/// The seconds for which the second request finds the response fresh.
async fn fresh_for(layer: CacheLayer, fields: &str) -> Option<u32> {
    let app = Upstream::saying(fields).behind(layer);
    app.get().await;
    let seconds =
        app.send("GET /").await.header("cache-status").strip_prefix("http; hit; ttl=")?.parse::<u32>().unwrap();
    // The test itself takes a moment.
    Some(seconds.next_multiple_of(10))
}

#[tokio::test]
async fn cdn_cache_control_replaces_the_other_fields_for_a_cdn_alone() {
    for (fields, for_cdn, for_others) in [
        ("cdn-cache-control: max-age=600 | cache-control: max-age=60", Some(600), Some(60)),
        ("cdn-cache-control: max-age=600 | cache-control: no-store", Some(600), None),
        ("cdn-cache-control: max-age=600;a=b, new=(1 2) | expires: 0", Some(600), None),
        ("cdn-cache-control: max-age=600 | cdn-cache-control: no-store | cache-control: max-age=60", None, Some(60)),
        ("cdn-cache-control: private, max-age=600", None, None),
        ("cdn-cache-control: private=\"x-mine\", max-age=600, no-store=?0", Some(600), None),
        ("cdn-cache-control: max-age=600 | set-cookie: a=b", None, None),
        ("cdn-cache-control: max-age=\"600\" | cache-control: max-age=60", None, Some(60)),
        (&format!("cdn-cache-control: public | expires: {} | date: {}", date_in(59), date_in(0)), None, Some(60)),
        ("cdn-cache-control: max-age=600, &&& | cache-control: max-age=60", Some(60), Some(60)),
        ("cdn-cache-control: | cache-control: max-age=60", Some(60), Some(60)),
    ] {
        let head = format!("200 | {fields}");
        assert_eq!(
            (fresh_for(layer().cdn(), &head).await, fresh_for(layer(), &head).await),
            (for_cdn, for_others),
            "{fields}"
        );
    }
}

#[tokio::test]
async fn a_lifetime_is_guessed_from_last_modified_only_where_none_is_given() {
    let changed = |seconds_ago: i64| format!("last-modified: {} | date: {}", date_in(-seconds_ago), date_in(0));
    for (head, expected) in [
        (format!("200 | {}", changed(2_990)), Some(300)),
        (format!("200 | {}", changed(900_000)), Some(3_600)),
        (format!("200 | {}", changed(-500)), None),
        (format!("200 | {} | cache-control: max-age=60", changed(2_990)), Some(60)),
        (format!("200 | {} | expires: 0", changed(2_990)), None),
        (format!("302 | {}", changed(2_990)), None),
        (format!("302 | {} | cache-control: public", changed(2_990)), Some(300)),
        ("200".to_owned(), None),
    ] {
        assert_eq!(fresh_for(layer().heuristic_ttl(HOUR), &head).await, expected, "{head}");
    }
}

#[tokio::test]
async fn a_generated_etag_gives_304_on_any_pod_until_the_body_changes() {
    let app_with = |text: &'static str| {
        Upstream::scripted(move |_, _| response("200", text)).behind(layer().ttl(HOUR).generate_etags())
    };
    let app = app_with("same");
    let tag = app.send("GET /").await.header("etag");
    let conditional = format!("GET / | if-none-match: {tag}");
    for (app, status) in [(app, 304), (app_with("same"), 304), (app_with("other"), 200)] {
        assert_eq!(app.send(&conditional).await.status, status);
    }
    let app = Upstream::saying("200 | etag: \"own\"").behind(layer().ttl(HOUR).generate_etags());
    app.get().await;
    assert_eq!(app.send("GET /").await.header("etag"), "\"own\"");
}

#[tokio::test]
async fn the_origin_is_never_asked_about_a_generated_etag() {
    let upstream = Upstream::saying(&format!("200 | cache-control: no-cache | last-modified: {}", date_in(-60)));
    let app = upstream.behind(layer().generate_etags());
    let tag = app.send("GET /").await.header("etag");
    upstream.say("304");
    assert_eq!(app.send(&format!("GET / | if-none-match: {tag}")).await.status, 304);
    let asked = upstream.last().headers;
    assert!(asked.contains_key("if-modified-since") && !asked.contains_key("if-none-match"));
}

#[tokio::test]
async fn per_request_fields_reach_only_their_own_caller_and_the_list_can_be_changed() {
    let names = ["x-request-id", "traceparent", "server-timing", "x-ratelimit-remaining", "x-node"];
    let upstream = Upstream::saying(&format!("200 | {}: 1", names.join(": 1 | ")));
    let shown = async |app: &App| {
        let reply = app.send("GET /").await;
        names.map(|name| reply.headers.contains_key(name))
    };
    let fleet = Fleet::memory();
    let changed =
        CacheLayer::public(fleet.cache().await).ttl(HOUR).replay_header(HeaderName::from_static("server-timing"));
    let app = upstream.behind(changed.per_request_header(HeaderName::from_static("x-node")));
    assert_eq!(shown(&app).await, [true; 5]);
    assert_eq!(shown(&app).await, [false, false, true, false, false]);
    // The other pod has stored a field that this one does not replay.
    assert_eq!(shown(&upstream.cached(&fleet.cache().await)).await, [false; 5]);
}

#[tokio::test]
async fn cache_status_says_why() {
    for (request, answer, expected) in [
        ("GET / | cookie: a=b", "200", "bypass; detail=credentials"),
        ("GET / | authorization: a", "200", "bypass; detail=credentials"),
        ("GET / | if-match: *", "200", "bypass; detail=request-header"),
        ("GET /excluded", "200", "bypass; detail=when"),
        ("HEAD /", "200", "miss; detail=read-only"),
        ("GET /", "302", "miss; detail=status"),
        ("GET /", "500", "miss; detail=status"),
        ("GET /", "200", "miss; detail=no-lifetime"),
        ("GET /", "200 | set-cookie: a=b", "miss; detail=set-cookie"),
        ("GET /", "200 | cache-control: private", "miss; detail=private"),
        ("GET /", "200 | cache-control: no-store", "miss; detail=no-store"),
        ("GET /", "200 | cache-control: max-age=0", "miss; detail=expired"),
        ("GET /", "200 | cache-control: max-age=9 | vary: *", "miss; detail=vary"),
        ("GET /", "200 | cache-control: max-age=9", "miss; detail=too-large"),
        ("GET /", "200 | content-type: text/event-stream", "miss; detail=stream"),
        ("GET /", "203", "miss; detail=store-if"),
    ] {
        let layer = layer().when(|head| head.uri != "/excluded").store_if(|head| head.status != 203).max_body_bytes(0);
        let reply = Upstream::saying(answer).behind(layer).send(request).await;
        assert_eq!(reply.header("cache-status"), format!("http; fwd={expected}"), "{request}, {answer}");
    }
    let app = Upstream::saying("200").proxied();
    app.get().await;
    assert_eq!(app.send("GET /").await.header("cache-status"), "http; fwd=miss; detail=uncacheable");
}

#[tokio::test]
async fn a_cdn_directive_with_a_list_still_restricts() {
    let upstream = Upstream::saying("200 | cdn-cache-control: max-age=60, private=(\"x-user\")");
    assert_eq!(upstream.behind(CacheLayer::public(Cache::default()).cdn()).texts(&["GET /"; 2]).await, "1 2");
}

#[tokio::test]
async fn a_per_request_trailer_is_not_replayed() {
    let app = Upstream::scripted(|_, number| {
        let trailers = response("200 | server-timing: db | x-checksum: 7", "").headers().clone();
        response("200", Body::new(Body::from(number).with_trailers(async { Some(Ok(trailers)) })))
    })
    .cached(&Cache::default());
    for fields in [2, 1] {
        let body = app.open("GET /").await.into_body().collect().await.unwrap();
        assert_eq!(body.trailers().unwrap().len(), fields);
    }
}
