//! The layer around other services than a function, over sockets.

use std::net::SocketAddr;

use axum::Router;
use hyper::body::Incoming;
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tower::ServiceBuilder;
use tower_http::compression::CompressionLayer;

use super::*;

/// Plain hyper, whose request bodies cannot be made or copied.
async fn serve(layer: CacheLayer, upstream: &Upstream) -> SocketAddr {
    let service = layer.layer(upstream.service().map_request(|request: Request<Incoming>| request.map(Body::new)));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let service = TowerToHyperService::new(service.clone());
            tokio::spawn(async {
                auto::Builder::new(TokioExecutor::new()).serve_connection(TokioIo::new(socket), service).await
            });
        }
    });
    address
}

fn client(is_http_2: bool) -> Client<HttpConnector, Body> {
    Client::builder(TokioExecutor::new()).http2_only(is_http_2).build_http()
}

fn infallible(error: impl std::fmt::Debug) -> Infallible {
    panic!("{error:?}")
}

#[tokio::test]
async fn http_1_and_http_2_share_an_entry() {
    let upstream = Upstream::saying("200");
    let address = serve(CacheLayer::public(Cache::default()).ttl(HOUR), &upstream).await;
    for is_http_2 in [false, true] {
        assert_eq!(
            App::new(client(is_http_2).map_err(infallible)).text(&format!("GET http://{address}/a?b")).await,
            "1"
        );
    }
}

#[tokio::test]
async fn a_caching_client_merges_its_fetches_and_does_not_wait_for_a_caching_server() {
    for name in [None, Some("proxy")] {
        let fleet = Fleet::redis();
        let upstream = Upstream::saying("200 | cache-control: max-age=60");
        let server = fleet.cache().await;
        let cache = fleet.cache().await;
        let address = serve(CacheLayer::public(server.clone()), &upstream).await;
        let layer = name.into_iter().fold(CacheLayer::public(cache.clone()), CacheLayer::name);
        let app = App::new(layer.layer(client(false)).map_err(infallible));
        let replies = app.burst(&cache, &upstream, &[&*format!("GET http://{address}/"); 10]).await;
        assert_eq!((distinct_texts(&replies), server.stats().total().misses, server.stats().total().hits), (1, 1, 0));
    }
}

#[tokio::test]
async fn it_works_on_either_side_of_compression() {
    for is_outside in [true, false] {
        let upstream = Upstream::scripted(|_, _| response("200", "words ".repeat(100)));
        let routes = Router::new().route_service("/", upstream.service());
        let layer = CacheLayer::public(Cache::default()).ttl(HOUR);
        let app = App::new(match is_outside {
            true => routes.layer(CompressionLayer::new()).layer(layer),
            false => routes.layer(layer).layer(CompressionLayer::new()),
        });
        for _ in 0..2 {
            let zipped = app.open("GET / | accept-encoding: gzip").await.collect().await.unwrap().to_bytes();
            assert_eq!(std::io::read_to_string(flate2::read::GzDecoder::new(&*zipped)).unwrap(), "words ".repeat(100));
            assert_eq!(app.get().await, "words ".repeat(100).trim());
        }
        assert_eq!(upstream.calls(), if is_outside { 2 } else { 1 });
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_routes_background_refresh_has_its_path_parameters() {
    let origin = Origin::default();
    let database = origin.clone();
    let product = async move |axum::extract::Path(id): axum::extract::Path<u64>| {
        (id + database.load().await.unwrap()).to_string()
    };
    let route = axum::routing::get(product).layer(CacheLayer::public(Cache::default()).ttl(secs(1)).stale(HOUR));
    let app = App::new(Router::new().route("/{id}", route));
    assert_eq!(app.text("GET /40").await, "41");
    origin.write();
    sleep(secs(2)).await;
    assert_eq!(app.text("GET /40").await, "41");
    settle().await;
    assert_eq!(app.text("GET /40").await, "42");
}

#[tokio::test]
async fn a_hit_needs_no_permit_of_an_inner_limit() {
    let upstream = Upstream::saying("200");
    let stack = ServiceBuilder::new().layer(CacheLayer::public(Cache::default()).ttl(HOUR)).concurrency_limit(1);
    let app = App::new(stack.service(upstream.service()));
    app.get().await;
    let gate = upstream.origin.hold_next();
    let _holder = app.spawn("GET /other");
    gate.reached().await;
    assert_eq!(app.get().await, "1");
}

#[tokio::test]
async fn any_service_with_a_clone_response_can_be_cached() {
    #[derive(Clone, Debug, PartialEq)]
    struct NoSerde(u64);

    let cache = Cache::default();
    let origin = Origin::default();
    let layer =
        cache_tower::GenericCacheLayer::new(cache.named_local("any", cache_core::Policy::new(HOUR)), |id: &u64| {
            (*id > 0).then_some(*id)
        });
    let database = origin.clone();
    let service = layer.layer(service_fn(move |_| database.clone().load()).map_response(NoSerde));
    let gate = origin.hold_next();
    let calls = [(); 5].map(|()| tokio::spawn(service.clone().oneshot(7)));
    until("four wait", || cache.stats().total().loads_coalesced == 4).await;
    gate.open();
    assert!(try_join_all(calls).await.unwrap().into_iter().all(|answer| answer.unwrap() == NoSerde(1)));
    origin.fail_with(std::io::ErrorKind::Other);
    assert!(service.clone().oneshot(0).await.unwrap_err().is::<std::io::Error>());
    assert_eq!((service.oneshot(7).await.unwrap(), origin.loads()), (NoSerde(1), 2));
}

#[tokio::test]
async fn a_wrapped_request_body_counts_only_if_it_is_there() {
    let upstream = Upstream::saying("200");
    let routes =
        Router::new().route_service("/", upstream.service()).layer(CacheLayer::public(Cache::default()).ttl(HOUR));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, routes.layer(tower_http::timeout::RequestBodyTimeoutLayer::new(HOUR))).into_future(),
    );
    for is_http_2 in [false, true] {
        let status_with = async |body: Body, framing: &str| {
            let request = request(&format!("GET {url} | {framing}")).body(body).unwrap();
            client(is_http_2).request(request).await.unwrap().headers()["cache-status"].to_str().unwrap().to_owned()
        };
        status_with(Body::empty(), "").await;
        assert!(status_with(Body::empty(), "").await.contains("hit"));
        let stream = Body::from_stream(futures_util::stream::iter([Ok::<_, Infallible>("a body")]));
        assert!(
            status_with(stream, if is_http_2 { "" } else { "transfer-encoding: chunked" })
                .await
                .contains("request-body")
        );
        assert!(status_with("a body".into(), "").await.contains("request-body"));
    }

    let stack = ServiceBuilder::new().layer(tower_http::timeout::RequestBodyTimeoutLayer::new(HOUR));
    let stack = stack
        .layer(CacheLayer::public(Cache::default()).ttl(HOUR))
        .map_request(|request: Request<_>| request.map(Body::new));
    assert_eq!(App::new(stack.service(Upstream::saying("200").service())).texts(&["GET /"; 2]).await, "1 1");
}

#[tokio::test]
async fn an_interim_response_reaches_the_caller_whose_request_is_sent_and_is_not_stored() {
    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        assert!(socket.read(&mut [0; 1024]).await.unwrap() > 0);
        let answer = "HTTP/1.1 103 Early Hints\r\nLink: </a.css>\r\n\r\nHTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n";
        socket.write_all(answer.as_bytes()).await.unwrap();
    });
    let service = CacheLayer::public(Cache::default()).ttl(HOUR).layer(client(false));
    let interim = Arc::new(Mutex::new(Vec::new()));
    for _ in 0..2 {
        let mut request = request(&format!("GET {url}")).body(Body::empty()).unwrap();
        let seen = Arc::clone(&interim);
        hyper::ext::on_informational(&mut request, move |response| seen.lock().push(response.status().as_u16()));
        let response = service.clone().oneshot(request).await.unwrap();
        assert!(response.status() == 200 && !response.headers().contains_key("link"));
    }
    assert_eq!(*interim.lock(), [103]);
}
