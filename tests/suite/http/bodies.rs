//! Bodies that are slow, endless, huge or broken.

use std::io;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use http_body::Frame;
use http_body_util::StreamBody;
use tokio::sync::mpsc;

use super::*;

type Feed = mpsc::UnboundedSender<io::Result<Frame<Bytes>>>;

/// Each response's body is fed by the test.
fn fed(head: &'static str) -> (Upstream, mpsc::UnboundedReceiver<Feed>) {
    let (feeds, taken) = mpsc::unbounded_channel();
    let upstream = Upstream::scripted(move |_, _| {
        let (feed, mut frames) = mpsc::unbounded_channel();
        feeds.send(feed).unwrap();
        response(head, Body::new(StreamBody::new(stream::poll_fn(move |context| frames.poll_recv(context)))))
    });
    (upstream, taken)
}

fn data(text: &'static str) -> io::Result<Frame<Bytes>> {
    Ok(Frame::data(text.into()))
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_endless_body_streams_promptly_and_holds_up_its_waiters_briefly() {
    for (head, wait) in [("200 | content-type: Text/Event-Stream; charset=utf-8", ms(0)), ("200", secs(2))] {
        let (upstream, mut feeds) = fed(head);
        let app = upstream.cached(&Cache::default());
        let began = tokio::time::Instant::now();
        let mut body = app.open("GET /").await.into_body().into_data_stream();
        let feed = feeds.recv().await.unwrap();
        feed.send(data("one")).unwrap();
        assert!(body.next().await.unwrap().unwrap() == "one" && began.elapsed() <= ms(20));
        let _second = app.open("GET /").await;
        assert!(upstream.calls() == 2 && began.elapsed() <= wait + ms(1));
        feed.send(data("two")).unwrap();
        drop(feed);
        assert_eq!(body.map(Result::unwrap).collect::<Vec<_>>().await, ["two"]);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_slow_body_is_stored_with_its_trailers_though_its_own_caller_reads_nothing() {
    let fleet = Fleet::memory();
    let (upstream, mut feeds) = fed("200 | cache-control: max-age=60");
    let _unread = upstream.cached(&fleet.cache().await).open("GET /").await;
    let feed = feeds.recv().await.unwrap();
    feed.send(data("one")).unwrap();
    sleep(secs(10)).await;
    feed.send(Ok(Frame::trailers(response("200 | x-sum: 3", "").into_parts().0.headers))).unwrap();
    drop(feed);
    let (head, body) = upstream.cached(&fleet.cache().await).open("GET /").await.into_parts();
    let body = body.collect().await.unwrap();
    assert!(
        body.trailers().unwrap()["x-sum"] == "3" && !head.headers.contains_key("x-sum") && head.headers["age"] == "10"
    );
    assert_eq!((body.to_bytes(), upstream.calls()), ("one".into(), 1));
}

#[tokio::test]
async fn a_body_that_fails_or_ends_early_reaches_its_caller_as_it_is_and_is_not_stored() {
    for (head, fails) in [("200", true), ("200 | content-length: 8", false)] {
        let upstream = Upstream::scripted(move |_, _| {
            response(
                head,
                Body::from_stream(stream::iter(
                    [Ok("half")].into_iter().chain(fails.then(|| Err(io::Error::other("cut")))),
                )),
            )
        });
        let app = upstream.cached(&Cache::default());
        for calls in 1..=2 {
            let mut body = app.open("GET /").await.into_body().into_data_stream();
            assert_eq!((body.next().await.unwrap().unwrap(), upstream.calls()), ("half".into(), calls));
            assert_eq!(body.next().await.map(|end| end.unwrap_err().to_string()), fails.then(|| "cut".to_owned()));
        }
    }
}

#[tokio::test]
async fn a_body_past_the_cap_streams_through_intact() {
    for (mebibytes, has_length, calls) in [(8, false, 1), (8, true, 1), (9, false, 2), (9, true, 2)] {
        let chunks = move || (0..mebibytes).map(|number| vec![number; 1 << 20]);
        let upstream = Upstream::scripted(move |_, _| match has_length {
            true => response("200", Vec::from_iter(chunks()).concat()),
            false => response("200", Body::from_stream(stream::iter(chunks().map(Ok::<_, Infallible>)))),
        });
        let app = upstream.cached(&Cache::default());
        for _ in 0..2 {
            assert!(app.open("GET /").await.collect().await.unwrap().to_bytes() == Vec::from_iter(chunks()).concat());
        }
        assert_eq!(upstream.calls(), calls, "{mebibytes} MiB");
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn all_buffering_shares_one_cap_which_is_given_back() {
    let (upstream, mut feeds) = fed("200");
    let cache = Cache::default();
    let app = upstream.behind(CacheLayer::public(cache.clone()).ttl(HOUR).max_buffered_bytes(1500));
    let mut start = async |path: &str| {
        let response = app.open(&format!("GET {path}")).await;
        let feed = feeds.recv().await.unwrap();
        feed.send(Ok(Frame::data(vec![7; 1000].into()))).unwrap();
        settle().await;
        (response, feed)
    };
    let finish = async |(response, feed): (Response<Body>, Feed)| {
        drop(feed);
        assert_eq!(response.collect().await.unwrap().to_bytes(), vec![7; 1000]);
        settle().await;
    };
    let fits = start("/a").await;
    let overflows = start("/b").await;
    finish(overflows).await;
    finish(fits).await;
    finish(start("/c").await).await;
    for (path, status) in [("/a", 200), ("/b", 504), ("/c", 200)] {
        assert_eq!(app.send(&format!("GET {path} | cache-control: only-if-cached")).await.status, status, "{path}");
    }
}
