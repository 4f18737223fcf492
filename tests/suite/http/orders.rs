//! The layer at any place among tower-http's layers, in nested routers. A stack without it is the judge.
//!
//! `STACK_SEEDS=17..18` replays a seed.

use std::ops::Range;

use fastrand::Rng;
use http::{HeaderValue, StatusCode};
use tower::layer::layer_fn;
use tower::{BoxError, Service};
use tower_http::compression::CompressionLayer;
use tower_http::cors::CorsLayer;
use tower_http::limit::RequestBodyLimitLayer;
use tower_http::normalize_path::NormalizePathLayer;
use tower_http::request_id::{MakeRequestUuid, PropagateRequestIdLayer, SetRequestIdLayer};
use tower_http::timeout::{RequestBodyTimeoutLayer, TimeoutLayer};

use super::*;

const REQUESTS: usize = 120;

type Stack = BoxCloneSyncService<Request<Body>, Response<Body>, Infallible>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Piece {
    Cache,
    Cors,
    Compression,
    RequestId,
    Timeout,
    BodyTimeout,
    BodyLimit,
    NormalizePath,
}

/// Where the pieces are, from the outermost on.
#[derive(Clone, Debug)]
struct Plan {
    is_axum_07: bool,
    is_named: bool,
    around_router: Vec<Piece>,
    on_router: Vec<Piece>,
    on_nested_router: Vec<Piece>,
}

impl Plan {
    fn new(random: &mut Rng) -> Self {
        use Piece::*;
        let mut pieces = vec![Cache, Cors, Compression, RequestId, Timeout, BodyTimeout, BodyLimit, NormalizePath];
        random.shuffle(&mut pieces);
        let on_nested_router = pieces.split_off(random.usize(..=pieces.len()));
        let on_router = pieces.split_off(random.usize(..=pieces.len()));
        Self { is_axum_07: random.bool(), is_named: random.bool(), around_router: pieces, on_router, on_nested_router }
    }

    fn build(&self, cache: Option<&Cache>) -> App {
        let layer = cache.map(|cache| CacheLayer::public(cache.clone()).ttl(HOUR));
        let layer = layer.map(|layer| if self.is_named { layer.name("shop") } else { layer });
        macro_rules! router {
            ($axum:ident, $shop:literal, $item:literal) => {{
                let with = |pieces: &[Piece]| {
                    let (pieces, layer) = (pieces.to_vec(), layer.clone());
                    layer_fn(move |route: $axum::routing::Route| {
                        stack(&pieces, layer.as_ref(), erase(route))
                            .map_request(|request: Request<$axum::body::Body>| request.map(Body::new))
                    })
                };
                let handler = async |$axum::extract::Path(path): $axum::extract::Path<(String, String)>,
                                     head: Parts| page(&path, &head);
                let nested =
                    $axum::Router::new().route($item, $axum::routing::any(handler)).layer(with(&self.on_nested_router));
                erase($axum::Router::new().nest($shop, nested).layer(with(&self.on_router)))
            }};
        }
        let router = if self.is_axum_07 {
            router!(axum_07, "/shops/:shop", "/:item")
        } else {
            router!(axum, "/shops/{shop}", "/{item}")
        };
        App(stack(&self.around_router, layer.as_ref(), router))
    }
}

fn erase<S, B>(service: S) -> Stack
where
    S: Service<Request<Body>, Response = Response<B>, Error = Infallible, Future: Send> + Clone + Send + Sync + 'static,
    B: http_body::Body<Data = bytes::Bytes, Error: Into<BoxError>> + Send + 'static,
{
    App::new(service).0
}

fn stack(pieces: &[Piece], cache: Option<&CacheLayer>, inner: Stack) -> Stack {
    let sites = ["https://a.test", "https://b.test"].map(HeaderValue::from_static);
    pieces.iter().rfold(inner, |inner, piece| match piece {
        Piece::Cache => cache.map_or(inner.clone(), |cache| erase(cache.layer(inner))),
        Piece::Cors => erase(CorsLayer::new().allow_origin(sites.clone()).layer(inner)),
        Piece::Compression => erase(CompressionLayer::new().layer(inner)),
        Piece::RequestId => erase(
            SetRequestIdLayer::x_request_id(MakeRequestUuid)
                .layer(PropagateRequestIdLayer::x_request_id().layer(inner)),
        ),
        Piece::Timeout => erase(TimeoutLayer::with_status_code(StatusCode::REQUEST_TIMEOUT, HOUR).layer(inner)),
        Piece::BodyTimeout => erase(
            RequestBodyTimeoutLayer::new(HOUR).layer(inner.map_request(|request: Request<_>| request.map(Body::new))),
        ),
        Piece::BodyLimit => {
            erase(RequestBodyLimitLayer::new(8).layer(inner.map_request(|request: Request<_>| request.map(Body::new))))
        }
        Piece::NormalizePath => erase(NormalizePathLayer::trim_trailing_slash().layer(inner)),
    })
}

/// Long enough to be compressed.
fn page((shop, item): &(String, String), request: &Parts) -> Response<String> {
    let field = |name| request.headers.get(name).map_or("", |value| value.to_str().unwrap());
    let (head, text) = match item.as_str() {
        "translated" => ("200 | vary: accept-language".to_owned(), field("accept-language")),
        "granting" if !field("origin").is_empty() => {
            (format!("200 | access-control-allow-origin: {}", field("origin")), "")
        }
        "gone" => ("404".to_owned(), ""),
        _ => ("200".to_owned(), field("cookie")),
    };
    let text = format!("{} {shop} {item} {:?} {text}. ", request.method, request.uri.query()).repeat(9);
    response(&head, "").map(|_| text)
}

fn random_request(random: &mut Rng) -> (String, &'static str) {
    let mut pick = |choices: &[&'static str]| *random.choice(choices).unwrap();
    let method = pick(&[["GET"; 20].as_slice(), &["HEAD", "PUT", "OPTIONS"]].concat());
    let path = [
        pick(&["/shops/acme", "/shops/globex"]),
        pick(&["/plain", "/translated", "/granting", "/gone"]),
        pick(&["", "", "", "/", "?a"]),
    ];
    let fields = [
        pick(&["", "", "origin: https://a.test", "origin: https://b.test", "origin: https://refused.test"]),
        pick(&["", "accept-encoding: gzip"]),
        pick(&["accept-language: de", "accept-language: fr"]),
        pick(&["", "", "", "", "", "", "", "cookie: id=ada"]),
    ];
    let body = pick(&[[""; 20].as_slice(), &["short", "past the limit"]].concat());
    let framing = if body.is_empty() { String::new() } else { format!("content-length: {}", body.len()) };
    (
        format!("{method} {} | {} | {framing} | x-request-id: {}", path.concat(), fields.join(" | "), random.u64(..)),
        body,
    )
}

/// All that a client could tell apart.
#[derive(Debug, PartialEq)]
struct Seen {
    status: StatusCode,
    text: String,
    is_compressed: bool,
    grants: Vec<HeaderValue>,
}

async fn send(app: &App, head: &str, body: &'static str) -> (Seen, HeaderMap) {
    let request = request(head).body(if body.is_empty() { Body::empty() } else { body.into() }).unwrap();
    let is_head = request.method() == "HEAD";
    let (head, body) = app.0.clone().oneshot(request).await.unwrap().into_parts();
    let bytes = body.collect().await.unwrap().to_bytes();
    let is_compressed = !is_head && head.headers.contains_key("content-encoding");
    let text = match (is_head, is_compressed) {
        (true, _) => String::new(),
        (_, true) => std::io::read_to_string(flate2::read::GzDecoder::new(&*bytes)).unwrap(),
        (_, false) => String::from_utf8(bytes.into()).unwrap(),
    };
    let grants = head.headers.get_all("access-control-allow-origin").iter().cloned().collect();
    (Seen { status: head.status, text, is_compressed, grants }, head.headers)
}

fn seeds() -> Range<u64> {
    let Ok(range) = std::env::var("STACK_SEEDS") else { return 0..80 };
    let (start, end) = range.split_once("..").expect("a range such as 17..18");
    start.parse().unwrap()..end.parse().unwrap()
}

#[tokio::test]
async fn in_any_stack_each_client_gets_what_it_could_have_got_without_the_cache() {
    for seed in seeds() {
        let mut random = Rng::with_seed(seed);
        let plan = Plan::new(&mut random);
        let cache = Cache::default();
        let (cached, uncached) = (plan.build(Some(&cache)), plan.build(None));
        for _ in 0..REQUESTS {
            let (head, body) = random_request(&mut random);
            let (seen, fields) = send(&cached, &head, body).await;
            let (expected, own_fields) = send(&uncached, &head, body).await;
            assert_eq!(seen, expected, "seed {seed}: {head} in {plan:?}");
            let id = fields.get("x-request-id");
            assert!(
                id.is_none() || id == own_fields.get("x-request-id"),
                "seed {seed}: {head} got another's id in {plan:?}"
            );
        }
        // A layer that passed everything through would never differ either.
        assert!(cache.stats().total().hits >= 3, "seed {seed}: {:?} in {plan:?}", cache.stats().total());
    }
}
