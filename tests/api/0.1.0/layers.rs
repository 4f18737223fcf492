//! The layers of `cache-tower`.

use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use bytes::Bytes;
use cache_core::{Cache, Error, Policy};
use cache_tower::{CacheLayer, CacheService, GenericCacheLayer, GenericCacheService, GrpcCacheLayer, GrpcCacheService};
use cache_tower::{Keyed, Public, ResponseBody, ResponseFuture, ScopeLayer, ScopeService};
use http::request::Parts;
use http::{HeaderMap, HeaderName, Request, Response};
use http_body::Body;
use http_body_util::{BodyExt, Empty, Full};
use tonic::server::NamedService;
use tower::{BoxError, Layer, Service, ServiceExt, service_fn};

use crate::{HOUR, PATIENCE};

const TENANT: HeaderName = HeaderName::from_static("x-tenant");
const SECRET: HeaderName = HeaderName::from_static("x-secret");
const METHOD: &str = "/shop.Catalog/GetProduct";

fn tenant(parts: &Parts) -> Option<String> {
    Some(parts.headers.get(TENANT)?.to_str().ok()?.to_owned())
}

/// Sends two requests, purges and sends a third. Each body is the number of the handler's run.
async fn use_http<A>(layer: CacheLayer<A>) -> anyhow::Result<Vec<Bytes>> {
    let runs = Arc::new(AtomicUsize::new(1));
    let handler = service_fn(move |_: Request<Empty<Bytes>>| {
        let body = Full::<Bytes>::from(runs.fetch_add(1, SeqCst).to_string());
        async { Ok::<_, Infallible>(Response::new(body)) }
    });
    let mut service: CacheService<_> = layer.layer(handler);
    let mut bodies = Vec::new();
    for is_purged in [false, false, true] {
        if is_purged {
            layer.purge(&"/pens".parse()?).await?;
        }
        let request = Request::get("/pens").header("host", "shop.test").header(TENANT, "acme").body(Empty::new())?;
        let future: ResponseFuture<Result<_, Infallible>> = service.ready().await?.call(request);
        let body: ResponseBody<Full<Bytes>> = future.await?.into_body();
        assert!(!body.is_end_stream());
        assert_eq!(body.size_hint().exact(), Some(1));
        bodies.push(body.collect().await?.to_bytes());
    }
    Ok(bodies)
}

#[tokio::test]
async fn http_responses_are_cached_and_purged() -> anyhow::Result<()> {
    let public: CacheLayer<Public> = CacheLayer::public(Cache::default())
        .credential_header(SECRET)
        .ignore_cookies()
        .policy(Policy::new(HOUR))
        .ttl(2 * HOUR)
        .jitter(HOUR)
        .refresh(HOUR)
        .stale(HOUR)
        .stale_if_error(HOUR)
        .negative_ttl(HOUR)
        .error_ttl(HOUR)
        .timeout(2 * PATIENCE)
        .soft_timeout(PATIENCE)
        .lease(PATIENCE)
        .load_limit(HOUR)
        .fallback(|error: &Error| Response::new(error.to_string()))
        .name("pages")
        .version(2)
        .key_header(TENANT)
        .ignore_query(["utm_*"])
        .max_body_bytes(1 << 20)
        .max_buffered_bytes(1 << 24)
        .when(|request| request.uri.path() == "/pens")
        .store_if(|response| response.status.is_success())
        .tags(|request| [request.uri.path().to_owned()]);
    assert_eq!(use_http(public).await?, ["1", "1", "2"]);

    let keyed: CacheLayer<Keyed> = CacheLayer::keyed(Cache::default(), tenant)
        .per_user()
        .local()
        .assume_https()
        .honor_client_no_cache()
        .random_jitter(Duration::from_secs(1))
        .ttl_with(|_response| HOUR);
    assert_eq!(use_http(keyed).await?, ["1", "1", "2"]);
    assert_eq!(use_http(CacheLayer::public(Cache::default()).override_ttl(HOUR)).await?, ["1", "1", "2"]);
    assert!(ResponseBody::<Full<Bytes>>::default().is_end_stream());
    Ok(())
}

/// Makes two calls, purges and makes a third. Returns how often the handler ran.
async fn use_grpc<A>(layer: GrpcCacheLayer<A>) -> anyhow::Result<usize> {
    const EMPTY_MESSAGE: Bytes = Bytes::from_static(&[0; 5]);
    let runs = Arc::new(AtomicUsize::new(0));
    let counted = runs.clone();
    let handler = service_fn(move |_: Request<tonic::body::Body>| {
        counted.fetch_add(1, SeqCst);
        let trailers = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), 0.into())]);
        let body = Full::new(EMPTY_MESSAGE).with_trailers(async { Some(Ok(trailers)) });
        async { Response::builder().header("content-type", "application/grpc").body(body) }
    });
    let service: GrpcCacheService<_> = layer.layer(handler);
    for is_purged in [false, false, true] {
        if is_purged {
            layer.purge(METHOD).await?;
        }
        let request = Request::post(format!("http://shop.test{METHOD}")).header("content-type", "application/grpc");
        let request = request.header(TENANT, "acme").body(Full::new(EMPTY_MESSAGE))?;
        let body: tonic::body::Body = service.clone().oneshot(request).await?.into_body();
        assert_eq!(body.collect().await?.to_bytes(), EMPTY_MESSAGE);
    }
    Ok(runs.load(SeqCst))
}

struct Catalog;

impl NamedService for Catalog {
    const NAME: &'static str = "shop.Catalog";
}

#[tokio::test]
async fn grpc_answers_are_cached_and_purged() -> anyhow::Result<()> {
    let public: GrpcCacheLayer<Public> = GrpcCacheLayer::public(Cache::default())
        .credential_header(SECRET)
        .ignore_cookies()
        .method(METHOD, Policy::new(HOUR))
        .name("catalog")
        .version(2)
        .key_header(TENANT)
        .max_body_bytes(1 << 20)
        .max_buffered_bytes(1 << 24)
        .when(|request| request.uri.path() == METHOD)
        .tags(|_request, message| [format!("length:{}", message.len())]);
    assert_eq!(use_grpc(public).await?, 2);
    let keyed: GrpcCacheLayer<Keyed> = GrpcCacheLayer::keyed(Cache::default(), tenant).per_user();
    assert_eq!(use_grpc(keyed.method(METHOD, Policy::new(HOUR))).await?, 2);
    assert_eq!(GrpcCacheService::<Catalog>::NAME, "shop.Catalog");
    Ok(())
}

#[tokio::test]
async fn any_service_is_cached_or_given_a_scope() -> Result<(), BoxError> {
    let cache = Cache::default();
    let lengths = cache.named::<String, usize>("length", Policy::new(HOUR));
    let layer = GenericCacheLayer::new(lengths, |word: &String| Some(word.clone()));
    let measure = service_fn(async |word: String| Ok::<_, BoxError>(word.len()));
    let cached: GenericCacheService<_, String, String, usize> = layer.layer(measure);
    assert_eq!(cached.clone().oneshot("pen".to_owned()).await?, 3);
    assert_eq!(cached.oneshot("pen".to_owned()).await?, 3);

    let count_hits = service_fn(async |()| Ok::<_, BoxError>(Cache::global().stats().of("length").hits));
    let scoped: ScopeService<_> = ScopeLayer::new(cache).layer(count_hits);
    assert_eq!(scoped.oneshot(()).await?, 1);
    Ok(())
}
