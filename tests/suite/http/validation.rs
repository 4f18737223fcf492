//! Section 4.3: validators in both directions.

use super::*;

const EARLIER: &str = "Sun, 06 Nov 1994 08:49:36 GMT";
const CHANGED: &str = "Sun, 06 Nov 1994 08:49:37 GMT";

#[tokio::test]
async fn a_clients_conditional_request_is_answered_from_the_store() {
    let upstream =
        Upstream::saying(&format!("200 | etag: W/\"a,b\" | last-modified: {CHANGED} | content-type: text/plain"));
    let app = upstream.cached(&Cache::default());
    for (conditions, status) in [
        ("if-none-match: \"x\", \"a,b\"".to_owned(), 304),
        ("if-none-match: *".to_owned(), 304),
        ("if-none-match: \"a\"".to_owned(), 200),
        (format!("if-none-match: \"x\" | if-modified-since: {CHANGED}"), 200),
        (format!("if-modified-since: {CHANGED}"), 304),
        (format!("if-modified-since: {EARLIER}"), 200),
        ("if-modified-since: yesterday".to_owned(), 200),
    ] {
        let reply = app.send(&format!("GET / | {conditions}")).await;
        assert_eq!(
            (reply.status, reply.text.is_empty(), &*reply.header("etag")),
            (status, status == 304, "W/\"a,b\""),
            "{conditions}"
        );
    }
    assert_eq!(upstream.calls(), 1);

    let missing = Upstream::saying("404 | etag: \"a\"").cached(&Cache::default());
    missing.get().await;
    assert_eq!(missing.send("GET / | if-none-match: \"a\"").await.status, 404);
}

#[tokio::test]
async fn a_shared_load_carries_none_of_its_leaders_conditions() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200 | etag: \"a\"");
    let leader = format!("GET / | if-none-match: \"a\" | if-modified-since: {CHANGED}");
    let replies = upstream.cached(&cache).burst(&cache, &upstream, &[&leader, "GET /"]).await;
    assert_eq!((replies[0].status, replies[1].status, &*replies[1].text), (304, 200, "1"));
    assert_eq!(Vec::from_iter(upstream.last().headers.keys()), ["host"]);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_stale_response_is_revalidated_by_any_pod_and_takes_the_fields_of_the_304() {
    let fleet = Fleet::memory();
    let fields = "cache-control: max-age=10 | age: 3 | x-same: 1 | x-new: 1 | x-new: 1";
    let upstream = Upstream::saying(&format!("200 | etag: \"a\" | last-modified: {CHANGED} | {fields}"));
    upstream.cached(&fleet.cache().await).get().await;
    advance(secs(11)).await;
    upstream.say("304 | etag: \"a\" | cache-control: max-age=50 | x-new: 2 | content-length: 99");

    let app = upstream.cached(&fleet.cache().await);
    let reply = app.send("GET / | if-none-match: \"other\"").await;
    let sent = upstream.last().headers;
    assert!(sent["if-none-match"] == "\"a\"" && sent["if-modified-since"] == CHANGED);
    assert_eq!((reply.status, &*reply.header("cache-status")), (200, "http; fwd=stale; fwd-status=304; stored"));
    advance(secs(40)).await;
    let reply = app.send("GET /").await;
    assert_eq!(["x-same", "x-new", "content-length", "age"].map(|name| reply.header(name)), ["1", "2", "1", "40"]);
    assert_eq!((&*reply.text, upstream.calls()), ("1", 2));

    advance(secs(11)).await;
    upstream.say("200 | etag: \"b\"");
    assert_eq!(app.texts(&["GET /", "GET /"]).await, "3 3");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_304_that_is_about_another_representation_or_sets_a_cookie_updates_nothing() {
    for news in ["etag: \"b\"", "etag: \"a\" | set-cookie: id=1"] {
        let upstream = Upstream::saying("200 | etag: \"a\" | cache-control: max-age=10");
        let app = upstream.proxied();
        app.get().await;
        advance(secs(11)).await;
        upstream.say(&format!("304 | cache-control: max-age=50 | {news}"));
        let reply = app.send("GET /").await;
        assert_eq!((reply.status, &*reply.text, &*reply.header("etag")), (200, "1", "\"a\""));
        upstream.say("200");
        assert_eq!(app.get().await, "3");
        assert!(!upstream.last().headers.contains_key("if-none-match"));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_no_cache_response_is_validated_for_each_caller_and_nobody_queues() {
    for directives in ["no-cache", "max-age=0"] {
        let head = format!("etag: \"a\" | cache-control: {directives}");
        let upstream = Upstream::scripted(move |request, number| {
            response(
                &format!("{} | {head}", if request.headers.contains_key("if-none-match") { 304 } else { 200 }),
                number,
            )
        });
        let cache = Cache::default();
        let app = upstream.cached(&cache);
        let replies = app.burst(&cache, &upstream, &["GET /"; 5]).await;
        assert_eq!((distinct_texts(&replies), upstream.calls()), (1, 5));

        advance(secs(5)).await;
        let gate = upstream.origin.hold_all();
        let later = [(); 5].map(|()| app.spawn("GET /"));
        until("all validate side by side", || upstream.origin.running() == 5).await;
        gate.open();
        assert!(try_join_all(later).await.unwrap().iter().all(|reply| reply.status == 200 && reply.text == "1"));
    }
}
