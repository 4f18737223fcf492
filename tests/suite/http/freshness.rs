//! Section 4.2 and RFC 5861: how long a response is served.

use std::io::ErrorKind;

use super::*;

/// The whole seconds until the upstream is asked again.
async fn lifetime(head: &str, configure: fn(CacheLayer) -> CacheLayer) -> u64 {
    let app = Upstream::saying(head).behind(configure(CacheLayer::public(Cache::default())));
    app.get().await;
    for seconds in 0..200 {
        if app.get().await != "1" {
            return seconds;
        }
        advance(secs(1)).await;
    }
    200
}

#[tokio::test(start_paused = true)]
async fn the_responses_own_lifetime_wins_and_jitter_never_lengthens_it() {
    let [hour_ago, past, now, soon, later] = [-3600, -30, 0, 20, 100].map(date_in);
    for (fields, expected) in [
        ("cache-control: max-age=10".to_owned(), 10..=10),
        ("Cache-Control: MAX-AGE=\"010\"".to_owned(), 10..=10),
        ("cache-control: max-age=10, max-age=50".to_owned(), 10..=10),
        ("cache-control: max-age=50, s-maxage=10".to_owned(), 10..=10),
        ("cache-control: max-age=99999999999999999999999".to_owned(), 200..=200),
        ("cache-control: max-age=-5".to_owned(), 0..=0),
        ("cache-control: max-age=ten".to_owned(), 0..=0),
        (format!("cache-control: max-age=10 | expires: {later}"), 10..=10),
        ("cache-control: max-age=10 | expires: 0".to_owned(), 10..=10),
        (format!("date: {now} | expires: {soon}"), 15..=20),
        (format!("date: {later} | expires: {}", date_in(110).to_lowercase()), 10..=15),
        (format!("date: nonsense | expires: {soon} | expires: {later}"), 15..=20),
        (format!("expires: {}", later.replace("GMT", "PST")), 0..=0),
        (format!("expires: {past}"), 0..=0),
        ("expires: 0".to_owned(), 0..=0),
        (format!("cache-control: max-age=60 | date: {past}"), 25..=31),
        (format!("cache-control: max-age=60 | date: {hour_ago}"), 0..=0),
        ("cache-control: max-age=60 | age: 50, 1 | age: 2".to_owned(), 10..=10),
        ("cache-control: max-age=60 | age: -50".to_owned(), 60..=60),
        ("cache-control: max-age=60 | age: 99999999999999999999".to_owned(), 0..=0),
    ] {
        let measured = lifetime(&format!("200 | {fields}"), |layer| layer.ttl(secs(150)).jitter(HOUR)).await;
        assert!(expected.contains(&measured), "{fields}: {measured}");
    }
    assert_eq!(lifetime("200", |layer| layer.ttl(secs(30))).await, 30);
    assert_eq!(lifetime("200 | cache-control: max-age=100", |layer| layer.override_ttl(secs(30))).await, 30);
}

#[tokio::test(start_paused = true)]
async fn negative_ttl_is_the_whole_life_of_a_missing_resource() {
    let configure = |layer: CacheLayer| layer.ttl(secs(30)).stale(secs(9)).negative_ttl(secs(3));
    for (head, expected) in [("404", 3), ("410", 3), ("404 | cache-control: s-maxage=7", 7), ("200", 31)] {
        assert_eq!(lifetime(head, configure).await.min(31), expected, "{head}");
    }
}

#[tokio::test(start_paused = true)]
async fn age_adds_the_upstreams_the_wait_for_it_and_the_time_in_store() {
    let upstream = Upstream::saying("200 | cache-control: max-age=100 | age: 20 | cache-status: cdn; hit");
    let app = upstream.behind(CacheLayer::public(Cache::default()).name("shop \"é\""));
    let gate = upstream.origin.hold_next();
    let first = app.spawn("GET /");
    gate.reached().await;
    advance(secs(5)).await;
    gate.open();
    first.await.unwrap();
    advance(secs(7)).await;
    let reply = app.send("GET /").await;
    assert_eq!(
        (&*reply.header("age"), &*reply.header("cache-status")),
        ("32", "cdn; hit, \"shop %22%C3%A9%22\"; hit; ttl=68")
    );
}

/// Asks for a response 5 s past its lifetime, while the upstream fails. Returns whether it was served
/// as a stale hit, and whether it was served at all.
async fn staleness(directives: &str, configure: fn(CacheLayer) -> CacheLayer) -> (bool, bool) {
    let upstream = Upstream::saying(&format!("200 | cache-control: {directives}"));
    let app = upstream.behind(configure(CacheLayer::public(Cache::default())));
    app.get().await;
    advance(secs(15)).await;
    upstream.origin.fail_with(ErrorKind::Other);
    let reply = app.send("GET /").await;
    assert_eq!(reply.status == 200, reply.text == "1");
    (reply.header("cache-status").contains("hit; ttl=-5"), reply.status == 200)
}

#[tokio::test(start_paused = true)]
async fn stale_windows_apply_only_where_the_response_permits() {
    for (directives, expected) in [
        ("max-age=10", (false, false)),
        ("max-age=10, stale-while-revalidate=6", (true, true)),
        ("max-age=10, stale-while-revalidate=4", (false, false)),
        ("max-age=10, stale-if-error=6", (false, true)),
        ("max-age=10, stale-if-error=4", (false, false)),
        ("max-age=0, stale-if-error=16", (false, true)),
        ("max-age=0, stale-if-error=14", (false, false)),
        ("s-maxage=10, stale-while-revalidate=6", (true, true)),
        ("max-age=10, must-revalidate, stale-while-revalidate=6, stale-if-error=6", (false, false)),
    ] {
        assert_eq!(staleness(directives, |layer| layer).await, expected, "{directives}");
    }
    for (directives, expected) in [
        ("max-age=10", (true, true)),
        ("max-age=10, stale-while-revalidate=1", (false, true)),
        ("max-age=10, must-revalidate", (false, false)),
        ("max-age=10, proxy-revalidate", (false, false)),
        ("max-age=10, no-cache | etag: \"a\"", (false, false)),
        ("s-maxage=10", (false, false)),
    ] {
        assert_eq!(
            staleness(directives, |layer| layer.stale(HOUR).stale_if_error(HOUR)).await,
            expected,
            "{directives}"
        );
    }
}
