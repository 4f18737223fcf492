//! Section 3: what is stored.

use super::*;

async fn is_reused(app: &App) -> bool {
    app.get().await == app.get().await
}

#[tokio::test]
async fn the_layers_ttl_is_for_statuses_that_are_cacheable_by_default() {
    for status in (200..600).map(|status: u16| status.to_string()) {
        let is_default =
            ["200", "203", "204", "300", "301", "308", "404", "405", "410", "414", "501"].contains(&&*status);
        assert_eq!(is_reused(&Upstream::saying(&status).cached(&Cache::default())).await, is_default, "{status}");
    }
}

#[tokio::test]
async fn a_response_is_stored_only_if_its_status_and_directives_allow() {
    for (head, is_stored) in [
        ("200", false),
        ("200 | cache-control: public | last-modified: Sun, 06 Nov 1994 08:49:37 GMT", false),
        ("302 | cache-control: max-age=60", true),
        ("500 | cache-control: max-age=60", true),
        ("299 | cache-control: max-age=60, x-unknown=\"no-store\"", true),
        ("299 | cache-control: max-age=60, must-understand", false),
        ("200 | cache-control: max-age=60, must-understand, no-store", true),
        ("206 | cache-control: max-age=60", false),
        ("304 | cache-control: max-age=60", false),
        ("429 | cache-control: max-age=60", false),
        ("200 | cache-control: max-age=60, No-Store", false),
        ("200 | cache-control: max-age=60 | cache-control: PRIVATE", false),
        ("200 | cache-control: max-age=60; private", false),
        ("200 | cache-control: max-age=60, private=\"vary\"", false),
        ("200 | cache-control: max-age=60, no-cache", false),
        ("200 | cache-control: max-age=60, public | set-cookie: a=b", false),
        ("200 | cache-control: max-age=60, no-cache=\"set-cookie\" | set-cookie: a=b", false),
        ("200 | cache-control: max-age=60 | pragma: no-cache", true),
    ] {
        assert_eq!(is_reused(&Upstream::saying(head).proxied()).await, is_stored, "{head}");
    }
}

#[tokio::test]
async fn an_override_replaces_lifetimes_and_no_prohibition() {
    for (head, is_stored) in [
        ("200 | cache-control: max-age=0", true),
        ("200 | expires: 0", true),
        ("500 | cache-control: max-age=0", false),
        ("200 | cache-control: no-store", false),
        ("200 | cache-control: no-cache", false),
        ("200 | pragma: no-cache", false),
        ("200 | cache-control: private", false),
    ] {
        let app = Upstream::saying(head).behind(CacheLayer::public(Cache::default()).override_ttl(HOUR));
        assert_eq!(is_reused(&app).await, is_stored, "{head}");
    }
}

on_each! { [alone, redis, postgres, sqlite]
    async fn every_end_to_end_field_is_stored_and_no_other(fleet) {
        let kept = "x-new: a | x-new: b | cache-control: max-age=60, no-transform, private=\"X-Mine\", no-cache=x-once";
        let dropped = ["connection", "x-hop", "keep-alive", "proxy-authenticate", "proxy-authentication-info", "proxy-authorization", "x-mine", "x-once"];
        let upstream = Upstream::saying(&format!("200 | {kept} | {}", dropped.map(|name| format!("{name}: X-Hop")).join("|")));
        let own = upstream.cached(&fleet.cache().await).send("GET / | cache-control: x-for-the-origin").await;
        assert_eq!((own.header("x-mine"), own.header("cache-status")), ("X-Hop".into(), "http; fwd=miss; stored".into()));
        assert_eq!(upstream.last().headers["cache-control"], "x-for-the-origin");

        let replay = upstream.cached(&fleet.cache().await).send("GET /").await;
        assert_eq!((replay.header("x-new"), replay.header("cache-control")), ("a, b".into(), own.header("cache-control")));
        assert!(replay.text == "1" && replay.headers.contains_key("date") && replay.header("cache-status").starts_with("http; hit; ttl="));
        assert_eq!(dropped.map(|name| replay.header(name)).concat(), "");
    }

    async fn head_is_answered_from_a_stored_get_and_never_fills_the_cache(fleet) {
        let upstream = Upstream::saying("200");
        let app = upstream.cached(&fleet.cache().await);
        app.send("HEAD /").await;
        assert_eq!((upstream.last().method.as_str(), &*app.get().await), ("HEAD", "2"));
        let reply = upstream.cached(&fleet.cache().await).send("HEAD /").await;
        assert_eq!((&*reply.text, &*reply.header("content-length"), upstream.calls()), ("", "1", 2));
    }
}

#[tokio::test]
async fn other_requests_neither_read_nor_fill_the_cache() {
    let upstream = Upstream::saying("200");
    let app = upstream.cached(&Cache::default());
    let fields = ["Range", "Upgrade", "If-Match", "If-Unmodified-Since", "If-Range", "X-HTTP-Method-Override"];
    let others = Vec::from_iter(
        fields.map(|name| format!("GET / | {name}: x")).into_iter().chain(["OPTIONS /".into(), "TRACE /".into()]),
    );
    for head in others.iter().chain([&"GET /".into()]).chain(&others) {
        assert_eq!(app.text(head).await, upstream.calls().to_string(), "{head}");
    }
    let with_body = app.0.clone().oneshot(request("GET /").body(Body::from("a body")).unwrap()).await.unwrap();
    assert_eq!(with_body.headers()["cache-status"], "http; fwd=bypass; detail=request-body");
    assert_eq!((&*app.get().await, upstream.calls()), ("9", 18));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_clients_directives_store_nothing_and_force_no_load_unless_they_are_honored() {
    let upstream = Upstream::saying("200");
    let [no_store, only, no_cache, max_age] =
        ["no-store", "only-if-cached", "no-cache", "max-age=5"].map(|it| format!("GET / | cache-control: {it}"));
    let app = upstream.cached(&Cache::default());
    assert_eq!((app.send(&only).await.status, upstream.calls()), (504, 0));
    assert_eq!(
        app.texts(&[&no_store, "GET /", &no_store, &only, &no_cache, "GET / | pragma: no-cache"]).await,
        "1 2 2 2 2 2"
    );

    let app = upstream.behind(CacheLayer::public(Cache::default()).ttl(HOUR).honor_client_no_cache());
    assert_eq!(app.texts(&[&no_cache, &no_cache, "GET /", "GET / | pragma: no-cache", &max_age]).await, "3 4 4 5 5");
    advance(secs(6)).await;
    assert_eq!(app.texts(&[&max_age, "GET /"]).await, "6 6");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn closures_decide_what_is_cached_and_for_how_long() {
    let upstream =
        Upstream::scripted(|head, number| response(&format!("200 | x-seconds: {}", &head.uri.path()[1..]), number));
    let layer = CacheLayer::public(Cache::default())
        .ttl_with(|head| secs(head.headers["x-seconds"].to_str().unwrap().parse().unwrap()))
        .store_if(|head| head.headers["x-seconds"] != "99")
        .when(|head| !head.headers.contains_key("x-old-tenant"));
    let app = upstream.behind(layer);
    assert_eq!(
        app.texts(&["GET /5", "GET /9", "GET /0", "GET /0", "GET /99", "GET /99", "GET /5 | x-old-tenant: 1"]).await,
        "1 2 3 4 5 6 7"
    );
    advance(secs(6)).await;
    assert_eq!(app.texts(&["GET /5", "GET /9"]).await, "8 2");
}
