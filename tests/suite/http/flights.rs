//! What the callers that wait for a request are given.

use std::io::ErrorKind;

use super::*;

on_each! { [alone, redis, postgres, sqlite]
    async fn a_burst_reaches_the_handler_once(fleet) {
        let cache = fleet.cache().await;
        let upstream = Upstream::saying("200");
        let replies = upstream.cached(&cache).burst(&cache, &upstream, &["GET /"; 20]).await;
        assert_eq!((distinct_texts(&replies), upstream.calls()), (1, 1));
        assert!(replies[1].header("cache-status").starts_with("http; fwd=miss; collapsed"));
    }

    async fn twenty_anonymous_callers_get_twenty_cookies(fleet) {
        let upstream = Upstream::scripted(|_, number| response(&format!("200 | set-cookie: id={number}"), number));
        let cache = fleet.cache().await;
        let replies = upstream.cached(&cache).burst(&cache, &upstream, &["GET /"; 20]).await;
        assert!(replies.iter().all(|reply| reply.header("set-cookie") == format!("id={}", reply.text)));
        assert_eq!(distinct_texts(&replies), 20);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn callers_of_an_uncacheable_uri_queue_once_and_then_never() {
    let slow = service_fn(async |_| {
        sleep(ms(200)).await;
        Ok::<_, Infallible>(response("200 | cache-control: no-store", ""))
    });
    let app = App::new(CacheLayer::public(Fleet::memory().cache().await).ttl(HOUR).layer(slow));
    for expected in [400, 200, 200, 200, 200] {
        let began = tokio::time::Instant::now();
        try_join_all((0..100).map(|_| app.spawn("GET /"))).await.unwrap();
        assert_eq!(began.elapsed(), ms(expected));
        sleep(secs(20)).await;
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_uri_that_becomes_cacheable_is_protected_again_within_a_second() {
    let upstream = Upstream::saying("200 | cache-control: no-store");
    let app = upstream.cached(&Cache::default());
    app.get().await;
    upstream.say("200");
    sleep(secs(1)).await;
    assert_eq!(app.texts(&["GET /"; 3]).await, "2 2 2");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_request_that_probes_a_marker_is_answered_however_long_it_takes() {
    let upstream = Upstream::saying("200 | cache-control: no-store");
    let app = upstream.behind(CacheLayer::public(Cache::default()).load_limit(secs(2)));
    app.get().await;
    sleep(secs(1)).await;
    let gate = upstream.origin.hold_next();
    let probe = app.spawn("GET /");
    sleep(secs(10)).await;
    gate.open();
    assert_eq!((&*probe.await.unwrap().text, upstream.calls()), ("2", 2));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn on_a_server_error_all_get_the_old_response_or_else_the_waiters_a_503() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200 | cache-control: max-age=1, stale-if-error=10");
    let app = upstream.cached(&cache);
    app.get().await;
    upstream.origin.fail_with(ErrorKind::Other);
    for (pause, statuses, calls) in [(5, [200; 3], 2), (10, [502, 503, 503], 3), (0, [502, 503, 503], 4)] {
        sleep(secs(pause)).await;
        let replies = app.burst(&cache, &upstream, &["GET /"; 3]).await;
        assert_eq!(
            (Vec::from_iter(replies.iter().map(|reply| reply.status)), upstream.calls()),
            (statuses.to_vec(), calls)
        );
        assert_eq!(replies[1].header("retry-after").is_empty(), statuses[1] == 200);
    }
}

#[tokio::test]
async fn a_leader_that_disconnects_or_panics_leaves_no_caller_waiting() {
    for panics in [false, true] {
        let cache = Cache::default();
        let upstream = Upstream::saying("200");
        let app = upstream.cached(&cache);
        let gate = upstream.origin.hold_next();
        let leader = app.spawn("GET /");
        gate.reached().await;
        let waiter = app.spawn("GET /");
        until("it waits", || cache.stats().total().loads_coalesced == 1).await;
        if panics {
            gate.panic();
        } else {
            leader.abort();
        }
        assert_eq!(leader.await.unwrap_err().is_panic(), panics);
        gate.open();
        assert_eq!((waiter.await.unwrap().status, &*app.get().await), if panics { (503, "2") } else { (200, "1") });
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_fallback_answers_in_place_of_the_layers_own_errors() {
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(Cache::default()).ttl(HOUR).timeout(secs(1));
    let app = upstream.behind(layer.fallback(|error| Response::new(error.to_string())));
    let gate = upstream.origin.hold_next();
    let reply = app.send("GET /").await;
    assert!(reply.status == 200 && reply.text.contains("timed out") && reply.header("cache-control") == "no-store");
    gate.open();
    assert_eq!(app.get().await, "1");
}
