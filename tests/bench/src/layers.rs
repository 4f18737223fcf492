//! A hit in the HTTP layer: a request is made, answered, and its body read.

use std::convert::Infallible;
use std::fmt::Debug;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Request, Response, Uri, header};
use bytes::{Buf, Bytes};
use cache_tower::CacheLayer;
use http_body_util::{BodyExt, Full};
use test_servers::Redis;
use tower::{Layer, Service, ServiceExt, service_fn};
use tower_http_cache::prelude::InMemoryBackend;

use crate::harness::{compare, per_call};
use crate::{CAPACITY, TTL, ours};

const KB: usize = 1 << 10;
const MB: usize = 1 << 20;
const ROUNDS: usize = 41;
static ORIGIN_CALLS: AtomicUsize = AtomicUsize::new(0);

/// Does nothing until it is polled: one peer calls it on a hit too, and drops the future.
async fn origin<B: From<Vec<u8>>, const LENGTH: usize>(_: Request<Body>) -> Result<Response<B>, Infallible> {
    ORIGIN_CALLS.fetch_add(1, Relaxed);
    Ok(Response::builder().header(header::CONTENT_TYPE, "application/json").body(vec![b'x'; LENGTH].into()).unwrap())
}

fn time<S, B>(threads: usize, service: &S, length: usize) -> f64
where
    S: Service<Request<Body>, Response = Response<B>, Error: Debug> + Clone + Sync,
    B: HttpBody<Error: Debug> + Unpin,
{
    per_call(threads, 20_000, || {
        let (mut service, uri) = (service.clone(), Uri::from_static("/products/42"));
        async move |_| {
            let mut request = Request::new(Body::empty());
            *request.uri_mut() = uri.clone();
            request.headers_mut().insert(header::HOST, HeaderValue::from_static("shop.example"));
            let mut response = service.ready().await.unwrap().call(request).await.unwrap();
            let frame = response.body_mut().frame().await.unwrap().unwrap();
            assert_eq!(frame.data_ref().map(Buf::remaining), Some(length));
        }
    })
}

pub fn run(redis: &Redis) {
    let pod = ours::pod(redis);
    let layer = |name: &str| {
        let layer = CacheLayer::public(pod.clone()).name(name).tags(|_| ["products"]);
        layer.ttl(TTL).jitter(Duration::from_secs(15)).stale(Duration::from_secs(900))
    };
    let ours = layer("http").layer(service_fn(origin::<Body, KB>));
    let large = layer("large").layer(service_fn(origin::<Body, MB>));
    let first = axum_response_cache::CacheLayer::with_lifespan(TTL).layer(service_fn(origin::<Body, KB>));
    let second = tower_http_cache::prelude::CacheLayer::builder(InMemoryBackend::new(CAPACITY)).ttl(TTL).build();
    let second = second.layer(service_fn(origin::<Full<Bytes>, KB>));
    for threads in [1, 2] {
        compare(
            &format!("layer hit, 1 KB, {threads} thread(s), ns"),
            ROUNDS,
            &mut || time(threads, &ours, KB),
            &mut [
                ("axum-response-cache", &mut || time(threads, &first, KB)),
                ("tower-http-cache", &mut || time(threads, &second, KB)),
                ("ours, 1 MB", &mut || time(threads, &large, MB)),
            ],
        );
    }
    assert_eq!(ORIGIN_CALLS.load(Relaxed), 4, "every timed call was a hit");
}
