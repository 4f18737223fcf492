//! `Range` and `If-Range`.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use futures_util::stream;

use super::*;

const DIGITS: &str = "0123456789";

fn digits(fields: &str) -> Upstream {
    let head = format!("200 | content-type: text/plain | {fields}");
    Upstream::scripted(move |_, _| response(&head, DIGITS))
}

#[tokio::test]
async fn a_stored_response_answers_each_form_of_range() {
    let upstream = digits("");
    let app = upstream.cached(&Cache::default());
    app.get().await;
    for (range, status, text, content_range) in [
        ("bytes=2-4", 206, "234", "bytes 2-4/10"),
        ("Bytes = 7 - ,", 206, "789", "bytes 7-9/10"),
        ("bytes=-2", 206, "89", "bytes 8-9/10"),
        ("bytes=-99", 206, DIGITS, "bytes 0-9/10"),
        ("bytes=8-99999999999999999999999", 206, "89", "bytes 8-9/10"),
        ("bytes=50-60, 0-0", 206, "0", "bytes 0-0/10"),
        ("bytes=10-", 416, "", "bytes */10"),
        ("bytes=-0", 416, "", "bytes */10"),
        ("bytes=0-,0-", 200, DIGITS, ""),
        (&format!("bytes={}0-0", "50-50,".repeat(16)), 200, DIGITS, ""),
    ] {
        let reply = app.send(&format!("GET / | range: {range}")).await;
        assert_eq!(
            (reply.status, &*reply.text, &*reply.header("content-range")),
            (status, text, content_range),
            "{range}"
        );
        assert_eq!(reply.header("content-length"), text.len().to_string());
    }
    assert_eq!(upstream.calls(), 1);
    for malformed in ["bytes=4-2", "lines=1-2", "bytes=", "bytes=a-b", "bytes=+1-2"] {
        assert!(
            app.send(&format!("GET / | range: {malformed}")).await.header("cache-status").contains("bypass"),
            "{malformed}"
        );
    }
}

#[tokio::test]
async fn several_ranges_are_a_multipart_body_and_none_is_a_copy() {
    let app = digits("").cached(&Cache::default());
    let first_chunk =
        async |head| app.open(head).await.into_body().frame().await.unwrap().unwrap().into_data().unwrap();
    let whole = first_chunk("GET /").await;
    assert_eq!(first_chunk("GET / | range: bytes=3-4").await.as_ptr(), whole[3..].as_ptr());

    let reply = app.send("GET / | range: bytes=0-1, -1").await;
    let content_type = reply.header("content-type");
    let boundary = content_type.strip_prefix("multipart/byteranges; boundary=").unwrap();
    let part = |range, text| {
        format!("--{boundary}\r\nContent-Type: text/plain\r\nContent-Range: bytes {range}/10\r\n\r\n{text}\r\n")
    };
    assert_eq!(reply.text, format!("{}{}--{boundary}--", part("0-1", "01"), part("9-9", "9")));
}

#[tokio::test]
async fn if_range_gives_a_part_only_of_the_same_bytes() {
    let (old, now) = (date_in(-60), date_in(0));
    for (fields, condition, status) in [
        ("etag: \"a\"", "\"a\"", 206),
        ("etag: \"a\"", "\"b\"", 200),
        ("etag: W/\"a\"", "W/\"a\"", 200),
        ("etag: W/\"a\"", "\"a\"", 200),
        (&format!("last-modified: {old}"), &old, 206),
        (&format!("last-modified: {old}"), &now, 200),
        (&format!("last-modified: {now} | date: {now}"), &now, 200),
        ("", "nonsense", 200),
        ("etag: \"a\" | accept-ranges: none", "\"a\"", 200),
    ] {
        let app = digits(fields).cached(&Cache::default());
        for _cold_then_stored in 0..2 {
            assert_eq!(
                app.send(&format!("GET / | range: bytes=1-2 | if-range: {condition}")).await.status,
                status,
                "{fields}"
            );
        }
    }
}

#[tokio::test]
async fn range_requests_on_a_cold_uri_are_merged_and_fill_the_cache() {
    let cache = Cache::default();
    let upstream = digits("");
    let app = upstream.cached(&cache);
    let replies = app.burst(&cache, &upstream, &["GET / | range: bytes=1-2", "GET /", "GET / | range: bytes=8-"]).await;
    assert_eq!(Vec::from_iter(replies.iter().map(|reply| &*reply.text)), ["12", DIGITS, "89"]);
    assert!(!upstream.last().headers.contains_key("range"));
    assert_eq!((&*app.get().await, upstream.calls()), (DIGITS, 1));
}

#[tokio::test]
async fn a_response_that_is_too_large_is_cut_as_it_streams_once_and_then_the_origin_does_that() {
    let upstream = Upstream::scripted(|_, _| {
        response(
            "200 | content-length: 10",
            Body::from_stream(stream::iter(["012", "345", "678", "9"].map(Ok::<_, Infallible>))),
        )
    });
    let app = upstream.behind(CacheLayer::public(Cache::default()).ttl(HOUR).max_body_bytes(5));
    let is_forwarded = async |head: &str| {
        app.send(head).await;
        upstream.last().headers.contains_key("range")
    };
    assert!(is_forwarded("GET / | range: bytes=5-").await && is_forwarded("GET / | range: bytes=-1").await);
    let reply = app.send("GET / | range: bytes=4-7").await;
    assert_eq!((reply.status, &*reply.text, &*reply.header("content-range")), (206, "4567", "bytes 4-7/10"));
    assert!(is_forwarded("GET / | range: bytes=4-7").await);
}

#[tokio::test]
async fn a_download_that_may_have_begun_compressed_is_not_resumed_with_plain_bytes() {
    let app = Upstream::scripted(|_, _| response("200 | etag: \"a\"", "0123456789")).cached(&Cache::default());
    app.get().await;
    let resume = |coding| format!("GET / | range: bytes=5- | if-range: \"a\" | accept-encoding: {coding}");
    assert_eq!(app.texts(&[&resume("gzip"), &resume("identity")]).await, "0123456789 56789");
}

/// A file server, whose bodies have their length only in a header. It counts the bytes that are read from it.
fn file_of(length: usize) -> (Upstream, Arc<AtomicUsize>) {
    const CHUNK: usize = 500;
    let read = Arc::new(AtomicUsize::new(0));
    let counter = Arc::clone(&read);
    let upstream = Upstream::scripted(move |request, _| {
        let (head, length) = match request.headers.get("range").map(|range| range.to_str().unwrap()) {
            Some(range) => (format!("206 | content-range: {}/{length}", range.replace('=', " ")), 1_000),
            None => ("200".to_owned(), length),
        };
        let counter = Arc::clone(&counter);
        let chunks = (0..length / CHUNK).map(move |_| {
            counter.fetch_add(CHUNK, SeqCst);
            Ok::<_, Infallible>(vec![b'x'; CHUNK])
        });
        response(&format!("{head} | content-length: {length}"), Body::from_stream(stream::iter(chunks)))
    });
    (upstream, read)
}

fn thousand_from(start: usize) -> String {
    format!("GET / | range: bytes={start}-{}", start + 999)
}

#[tokio::test]
async fn a_range_of_a_file_that_is_too_large_reads_little_more_than_itself() {
    for (start, most_read) in [(0, 1_000), (2_000, 3_000), (5_000_000, 1_000), (50_000_000, 1_000)] {
        let (upstream, read) = file_of(100_000_000);
        let app = upstream.cached(&Cache::default());
        for most_read in [most_read, 1_000] {
            let reply = app.send(&thousand_from(start)).await;
            assert_eq!((reply.status, reply.text.len(), read.swap(0, SeqCst)), (206, 1_000, most_read), "{start}");
        }
    }
}

#[tokio::test]
async fn nothing_is_read_ahead_of_a_client_whose_response_says_that_it_is_too_large() {
    for head in ["GET /", "GET / | authorization: ada"] {
        let (file, read) = file_of(100_000_000);
        let script = Arc::clone(&file.script.lock());
        let upstream = Upstream::scripted(move |request, number| {
            let mut response = script(request, number);
            response.headers_mut().insert("cache-control", "public".parse().unwrap());
            response
        });
        let unread = upstream.cached(&Cache::default()).open(head).await;
        assert!(unread.headers()["cache-status"].to_str().unwrap().ends_with("too-large"), "{head}");
        assert_eq!(read.load(SeqCst), 0, "{head}");
    }
}

#[tokio::test]
async fn a_range_far_into_a_file_fills_the_cache_once_the_file_is_known_to_fit() {
    let (upstream, read) = file_of(200_000);
    let app = upstream.cached(&Cache::default());
    for _ in 0..4 {
        assert_eq!(app.text(&thousand_from(150_000)).await.len(), 1_000);
    }
    assert_eq!((upstream.calls(), read.load(SeqCst)), (2, 201_000));
}
