//! No failed request costs others a usable page.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use futures_util::stream;

use super::*;

const PAGE: &str = "cache-control: max-age=1, stale-if-error=600";

#[tokio::test(start_paused = true)]
async fn a_stale_page_outlasts_every_error_whatever_that_says_of_itself() {
    for status in [400, 402, 405, 406, 409, 413, 414, 422, 429, 431, 500, 501, 503] {
        let cache = Cache::default();
        let upstream = Upstream::saying(&format!("200 | {PAGE}"));
        let app = upstream.cached(&cache);
        app.get().await;
        sleep(secs(2)).await;
        upstream.say(&format!("{status} | {PAGE}"));
        let replies = app.burst(&cache, &upstream, &["GET /"; 200]).await;
        assert!(replies.iter().all(|reply| reply.status == 200 && reply.text == "1"), "{status}");
        assert_eq!((upstream.calls(), &*app.get().await), (2, "1"), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_page_outlasts_a_body_that_breaks_off() {
    let upstream = Upstream::scripted(|_, number| {
        let cut = (number != "1").then(|| Err(io::Error::other("cut")));
        response(&format!("200 | {PAGE}"), Body::from_stream(stream::iter([Ok(number)].into_iter().chain(cut))))
    });
    let app = upstream.proxied();
    app.get().await;
    sleep(secs(2)).await;
    assert_eq!(app.texts(&["GET /"; 2]).await, "1 1");
}

#[tokio::test(start_paused = true)]
async fn refreshes_wait_for_retry_after() {
    for window in ["stale-if-error", "stale-while-revalidate"] {
        for (status, retry_after) in [(429, "60".to_owned()), (503, format!("{} | date: {}", date_in(60), date_in(0)))]
        {
            let upstream = Upstream::saying(&format!("200 | cache-control: max-age=1, {window}=600"));
            let app = upstream.cached(&Fleet::memory().cache().await);
            app.get().await;
            upstream.say(&format!("{status} | retry-after: {retry_after}"));
            for _ in 0..29 {
                sleep(secs(2)).await;
                assert_eq!(app.get().await, "1");
            }
            assert_eq!(upstream.calls(), 2, "{window} {status}");

            upstream.say("200");
            sleep(secs(20)).await;
            app.get().await;
            settle().await;
            assert_eq!(app.get().await, "3", "{window} {status}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn one_clients_bad_request_is_not_stored_and_does_not_stop_others_from_being_merged() {
    for status in [400, 406, 413, 431] {
        let cache = Cache::default();
        let upstream = Upstream::scripted(move |head, number| {
            let status = if head.headers.contains_key("x-bad") { status } else { 200 };
            response(&format!("{status} | cache-control: max-age=60"), number)
        });
        let app = upstream.behind(CacheLayer::public(cache.clone()).ttl(HOUR).ignore_header("x-bad".parse().unwrap()));
        let mut heads = ["GET /"; 20];
        heads[0] = "GET / | x-bad: 1";
        let replies = app.burst(&cache, &upstream, &heads).await;
        assert_eq!((replies[0].status, distinct_texts(&replies[1..]), replies[1].status), (status, 1, 200));
        assert_eq!(upstream.calls(), 2);
    }
}

#[tokio::test(start_paused = true)]
async fn an_error_for_a_request_with_authorization_replaces_nothing() {
    let upstream = Upstream::saying("200 | cache-control: public, max-age=60");
    let app = upstream.proxied();
    app.get().await;
    upstream.say("401 | cache-control: public, max-age=60");
    assert_eq!(app.send("GET / | authorization: wrong").await.status, 401);
    assert_eq!(app.get().await, "1");
}

#[tokio::test(start_paused = true)]
async fn an_old_response_stands_in_for_an_unreachable_service_only_on_request_and_where_it_may() {
    for (control, window, is_served) in [
        ("max-age=1", 60, true),
        ("max-age=0 | etag: \"a\"", 60, true),
        ("max-age=1", 0, false),
        ("max-age=1", 5, false),
        ("max-age=1, must-revalidate | etag: \"a\"", 60, false),
        ("s-maxage=1 | etag: \"a\"", 60, false),
        ("no-cache | etag: \"a\"", 60, false),
    ] {
        let upstream = Upstream::saying(&format!("200 | cache-control: {control}"));
        let is_down = Arc::new(AtomicBool::new(false));
        let down = Arc::clone(&is_down);
        let service = upstream.service();
        let inner = service_fn(move |request| {
            let (service, is_down) = (service.clone(), down.load(SeqCst));
            async move { if is_down { Err("refused") } else { Ok(service.oneshot(request).await.unwrap()) } }
        });
        let layer = CacheLayer::public(Cache::default()).stale_if_unreachable(secs(window));
        let cached = layer.layer(inner);
        let app = App::new(service_fn(move |request| {
            let answer = cached.clone().oneshot(request);
            async { Ok(answer.await.map_or_else(|error| response("502", error), |response| response.map(Body::new))) }
        }));
        app.get().await;
        sleep(secs(10)).await;

        is_down.store(true, SeqCst);
        let reply = app.send("GET /").await;
        assert_eq!(
            (&*reply.text, &*reply.header("age")),
            if is_served { ("1", "10") } else { ("refused", "") },
            "{control}"
        );
        is_down.store(false, SeqCst);
        upstream.say("500");
        assert_eq!(app.send("GET /").await.status, 500, "{control}");
    }
}

#[tokio::test(start_paused = true)]
async fn the_time_that_a_response_took_counts_against_its_own_lifetime() {
    for (max_age, fresh_for) in [(5, 0), (15, 5)] {
        let upstream = Upstream::saying(&format!("200 | cache-control: max-age={max_age}"));
        let app = upstream.proxied();
        let gate = upstream.origin.hold_next();
        let slow = app.spawn("GET /");
        sleep(secs(10)).await;
        gate.open();
        slow.await.unwrap();
        if fresh_for > 0 {
            sleep(secs(fresh_for - 1)).await;
            assert_eq!(app.send("GET /").await.header("age"), "14");
            sleep(secs(1)).await;
        }
        assert_eq!(app.get().await, "2");
    }
}

#[tokio::test(start_paused = true)]
async fn one_callers_error_leaves_the_others_merged_and_cached_also_with_error_ttl() {
    for status in ["400", "401", "403", "451"] {
        let cache = Cache::default();
        let upstream = Upstream::scripted(move |head, number| {
            response(if head.headers.contains_key("origin") { status } else { "200" }, number)
        });
        let app = upstream.behind(CacheLayer::public(cache.clone()).ttl(HOUR).error_ttl(secs(5)));
        app.send("GET / | origin: https://refused.test").await;
        assert_eq!(distinct_texts(&app.burst(&cache, &upstream, &["GET /"; 200]).await), 1, "{status}");
        assert_eq!((upstream.calls(), &*app.get().await), (2, "2"), "{status}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_stale_page_outlasts_a_body_that_stalls() {
    let upstream = Upstream::scripted(|_, number| match &*number {
        "1" => response("200", number),
        "2" => response("200", Body::from_stream(stream::pending::<io::Result<String>>())),
        _ => response("500", number),
    });
    let app = upstream.behind(CacheLayer::public(Cache::default()).ttl(secs(1)).stale(HOUR));
    app.get().await;
    sleep(secs(2)).await;
    app.get().await;
    sleep(secs(5)).await;
    assert_eq!(app.texts(&["GET /"; 2]).await, "1 1");
}

#[tokio::test(start_paused = true)]
async fn retry_after_holds_for_a_page_that_needs_validation() {
    let upstream = Upstream::saying("200 | cache-control: max-age=0, stale-if-error=600 | etag: \"a\"");
    let app = upstream.proxied();
    app.get().await;
    upstream.say("429 | retry-after: 60");
    assert_eq!((&*app.texts(&["GET /"; 3]).await, upstream.calls()), ("1 1 1", 2));
    sleep(secs(61)).await;
    assert_eq!((&*app.get().await, upstream.calls()), ("1", 3));
}

#[tokio::test(start_paused = true)]
async fn a_good_answer_ends_the_pause_of_retry_after() {
    let upstream = Upstream::saying(&format!("200 | {PAGE}"));
    let app = upstream.proxied();
    app.get().await;
    sleep(secs(2)).await;
    upstream.say("429 | retry-after: 3600");
    app.get().await;
    upstream.say(&format!("200 | {PAGE}"));
    assert_eq!(app.texts(&["POST /", "GET /"]).await, "3 4");
    sleep(secs(2)).await;
    assert_eq!(app.get().await, "5");
}
