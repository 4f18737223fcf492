//! Clients that leave their downloads unread.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use futures_util::{StreamExt, stream};

use super::*;

const MEBIBYTE: usize = 1 << 20;

/// `/hot` has 200 KB. Any other path streams this many MiB, with no length, and counts those that were asked for.
fn downloads(mebibytes: usize, produced: &Arc<AtomicUsize>) -> Upstream {
    let produced = Arc::clone(produced);
    Upstream::scripted(move |head, _| {
        if head.uri.path() == "/hot" {
            return response("200", vec![b'x'; 200_000]);
        }
        let produced = Arc::clone(&produced);
        let chunks = stream::iter(0..mebibytes).map(move |_| {
            produced.fetch_add(1, SeqCst);
            Ok::<_, Infallible>(Bytes::from(vec![7; MEBIBYTE]))
        });
        response("200 | cache-control: max-age=600", Body::from_stream(chunks))
    })
}

async fn is_cached(app: &App, path: &str) -> bool {
    app.open(&format!("GET {path}")).await;
    app.open(&format!("GET {path}")).await.headers()["cache-status"].to_str().unwrap().contains("hit")
}

#[tokio::test]
async fn unread_downloads_hold_bounded_memory_and_cost_a_hot_page_nothing() {
    // The first kind is stored and then evicted. The second is too large to store.
    for mebibytes in [7, 9] {
        let produced = Arc::default();
        let cache = Cache::builder().max_bytes(32 << 20).build().unwrap();
        let app =
            downloads(mebibytes, &produced).behind(CacheLayer::public(cache).ttl(HOUR).max_buffered_bytes(32 << 20));
        let mut unread = Vec::new();
        for number in 0..40 {
            unread.push(app.open(&format!("GET /file?{number}")).await);
        }
        // The cache's own limit, the layer's, and the one chunk that each response was refused at.
        assert!(produced.load(SeqCst) <= 32 + 32 + 40, "{produced:?} MiB");
        assert!(is_cached(&app, "/hot").await);

        for response in unread {
            assert_eq!(response.collect().await.unwrap().to_bytes().len(), mebibytes * MEBIBYTE);
        }
        assert_eq!(is_cached(&app, "/another-file").await, mebibytes == 7);
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn slow_downloads_that_are_stored_take_nothing_from_the_budget_while_they_stay_unread() {
    let upstream = Upstream::scripted(|_, _| {
        let chunks = stream::iter(0..8).then(async |number| {
            sleep(ms(10)).await;
            Ok::<_, Infallible>(vec![number; 1_000_000])
        });
        response("200", Body::from_stream(chunks))
    });
    let app = upstream.cached(&Cache::default());
    let mut unread = Vec::new();
    for number in 0..18 {
        let mut body = app.open(&format!("GET /file?{number}")).await.into_body();
        body.frame().await.unwrap().unwrap();
        unread.push(body);
        sleep(secs(1)).await;
    }
    assert!(app.open("GET /file?17").await.headers()["cache-status"].to_str().unwrap().contains("hit"));
    let rest = unread.pop().unwrap().collect().await.unwrap().to_bytes();
    assert!(rest == Vec::from_iter((1..8).flat_map(|number| vec![number; 1_000_000])));
}

#[tokio::test]
async fn large_bodies_from_the_store_are_not_handed_to_slow_clients_without_bound() {
    let fleet = Fleet::memory();
    let upstream = downloads(2, &Arc::default());
    let filler = upstream.cached(&fleet.cache().await);
    let small = fleet.builder().max_bytes(8 << 20).build().unwrap();
    let app = upstream.behind(CacheLayer::public(small).ttl(HOUR).max_buffered_bytes(8 << 20));
    let mut unread = Vec::new();
    for number in 0..20 {
        let head = format!("GET /file?{number}");
        filler.send(&head).await;
        unread.push(app.open(&head).await);
    }
    let says = |words| {
        unread.iter().filter(|response| response.headers()["cache-status"].to_str().unwrap().contains(words)).count()
    };
    assert!(says("hit") < 15 && says("hit") + says("buffers-full") == 20, "{}", says("hit"));
}
