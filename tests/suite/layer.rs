//! The HTTP layer, in an axum router.

use std::convert::Infallible;
use std::io;

use axum::body::Body;
use axum::extract::{Path, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::any;
use axum::{Extension, Router};
use bytes::Bytes;
use cache_core::Cache;
use cache_tower::CacheLayer;
use futures_util::future::try_join_all;
use futures_util::{StreamExt, stream};
use http::StatusCode;
use http_body_util::BodyExt;
use tokio::task::JoinHandle;
use tokio::time::sleep;
use tower::ServiceExt;

use crate::support::*;

/// Answers with the number of its call, in the manner that the path names.
async fn handler(State(origin): State<Origin>, Path(manner): Path<String>) -> Response {
    let number = (origin.loads() + 1).to_string();
    if origin.load().await.is_err() {
        return (StatusCode::BAD_GATEWAY, number).into_response();
    }
    match manner.split_once('=') {
        Some((name, value)) => ([(name, value)], number).into_response(),
        None if manner == "missing" => (StatusCode::NOT_FOUND, number).into_response(),
        None if manner == "stream" => Body::from_stream(stream::iter([Ok::<_, Infallible>(number)])).into_response(),
        None if manner == "huge" => (number + &" ".repeat(9 << 20)).into_response(),
        None => number.into_response(),
    }
}

fn routes(origin: &Origin) -> Router {
    Router::new().route("/{manner}", any(handler)).with_state(origin.clone())
}

fn public(cache: &Cache, origin: &Origin) -> Router {
    routes(origin).layer(CacheLayer::public(cache.clone()).ttl(HOUR))
}

fn get(uri: &str) -> http::request::Builder {
    Request::get(uri).header("host", "shop.test")
}

fn spawn(app: &Router, request: http::request::Builder) -> JoinHandle<(StatusCode, String)> {
    let response = app.clone().oneshot(request.body(Body::empty()).unwrap());
    tokio::spawn(async move {
        let (parts, body) = soon(response).await.unwrap().into_parts();
        (parts.status, str::from_utf8(&body.collect().await.unwrap().to_bytes()).unwrap().trim().to_owned())
    })
}

async fn text(app: &Router, request: http::request::Builder) -> String {
    spawn(app, request).await.unwrap().1
}

/// Five requests, of which four wait for the first.
async fn burst(app: &Router, cache: &Cache, origin: &Origin, uri: &str) -> Vec<(StatusCode, String)> {
    let (gate, before) = (origin.hold_next(), cache.stats().total().loads_coalesced);
    let calls = [(); 5].map(|()| spawn(app, get(uri)));
    until("four wait", || cache.stats().total().loads_coalesced == before + 4).await;
    gate.open();
    try_join_all(calls).await.unwrap()
}

on_each! { [alone, redis]
    async fn a_burst_reaches_the_handler_once_and_another_pod_replays_it(fleet) {
        let (cache, origin) = (fleet.cache().await, Origin::default());
        let answers = burst(&public(&cache, &origin), &cache, &origin, "/x-kept=yes").await;
        assert_eq!(answers, vec![(StatusCode::OK, "1".to_owned()); 5]);
        let replay = public(&fleet.cache().await, &origin).oneshot(get("/x-kept=yes").body(Body::empty()).unwrap()).await.unwrap();
        assert!(replay.headers()["x-kept"] == "yes" && replay.headers().contains_key("age"));
        assert_eq!((replay.collect().await.unwrap().to_bytes(), origin.loads()), (Bytes::from("1"), 1));
    }
}

#[tokio::test]
async fn a_response_that_may_be_personal_or_unbounded_goes_to_its_own_caller_alone() {
    let manners = [
        "set-cookie=a",
        "cache-control=private",
        "vary=cookie",
        "expires=0",
        "content-encoding=br",
        "missing",
        "stream",
        "huge",
    ];
    for manner in manners {
        let (cache, origin) = (Cache::default(), Origin::default());
        let (app, uri) = (public(&cache, &origin), format!("/{manner}"));
        let mut numbers: Vec<_> =
            burst(&app, &cache, &origin, &uri).await.into_iter().map(|(_, number)| number).collect();
        numbers.sort();
        assert_eq!(numbers, ["1", "2", "3", "4", "5"], "{manner}");

        let _never_opened = origin.hold_all();
        let _later = [(); 5].map(|()| spawn(&app, get(&uri)));
        until("later callers do not queue", || origin.running() == 5).await;
    }
}

#[tokio::test]
async fn requests_that_the_layer_is_unsure_of_neither_read_nor_fill_the_cache() {
    let origin = Origin::default();
    let app = public(&Cache::default(), &origin);
    let headers = [
        "Authorization",
        "Proxy-Authorization",
        "Cookie",
        "X-API-Key",
        "X-Auth-Token",
        "Range",
        "Upgrade",
        "If-None-Match",
    ];
    let unsure = || headers.map(|name| get("/a").header(name, "x")).into_iter().chain([get("/a").method("POST")]);
    for request in unsure().chain([get("/a")]).chain(unsure()) {
        assert_eq!(text(&app, request).await, origin.loads().to_string());
    }
    app.clone().oneshot(get("/a").body(Body::from("a body")).unwrap()).await.unwrap();
    assert_eq!((text(&app, get("/a")).await, origin.loads()), ("10".to_owned(), 20));

    let without_ttl = routes(&origin).layer(CacheLayer::public(Cache::default()));
    assert_ne!(text(&without_ttl, get("/a")).await, text(&without_ttl, get("/a")).await);
}

#[tokio::test]
async fn hosts_nested_routers_and_queries_have_their_own_entries() {
    let (cache, origin) = (Cache::default(), Origin::default());
    let app = Router::new().nest("/users", public(&cache, &origin)).nest("/orders", public(&cache, &origin));
    let requests = || {
        [
            get("/users/a"),
            get("/orders/a"),
            get("/users/a?page=2"),
            Request::get("/users/a").header("host", "other.test"),
            get("/users/a").header("x-forwarded-host", "other.test"),
            get("/users/a").header("forwarded", "for=10.0.0.1; Host=other.test"),
        ]
    };
    for (number, request) in (1..=6).cycle().zip(requests().into_iter().chain(requests())) {
        assert_eq!(text(&app, request).await, number.to_string());
    }
    assert_eq!(
        text(&app, Request::get("/users/a").header("host", "SHOP.test").header("forwarded", "for=10.0.0.2")).await,
        "1"
    );
}

#[tokio::test]
async fn a_keyed_layer_shares_within_a_key_and_passes_through_without_one() {
    #[derive(Clone, cache_core::CacheKey)]
    struct Tenant(&'static str);

    let origin = Origin::default();
    let app = routes(&origin)
        .layer(CacheLayer::keyed(Cache::default(), |parts| parts.extensions.get::<Tenant>().cloned()).ttl(HOUR));
    let [acme, globex] = ["acme", "globex"].map(|name| app.clone().layer(Extension(Tenant(name))));
    for (app, number) in [(&acme, "1"), (&globex, "2"), (&app, "3"), (&acme, "1"), (&globex, "2"), (&app, "4")] {
        assert_eq!(text(app, get("/a").header("authorization", "x")).await, number);
    }
}

#[tokio::test]
async fn on_a_server_error_the_leader_gets_its_own_and_the_waiters_a_503() {
    let (cache, origin) = (Cache::default(), Origin::default());
    let app = public(&cache, &origin);
    origin.fail_with(io::ErrorKind::Other);
    for loads in 1..=2 {
        let statuses: Vec<_> =
            burst(&app, &cache, &origin, "/a").await.iter().map(|(status, _)| status.as_u16()).collect();
        assert_eq!((statuses, origin.loads()), (vec![502, 503, 503, 503, 503], loads));
    }
}

#[tokio::test(start_paused = true)]
async fn the_layer_serves_stale_times_out_and_sheds_load() {
    let (cache, origin) =
        (Cache::builder().max_concurrent_loads(1).max_queued_loads(0).build().unwrap(), Origin::default());
    let app = routes(&origin).layer(CacheLayer::public(cache).ttl(secs(1)).stale(HOUR).timeout(secs(2)));
    text(&app, get("/a")).await;
    sleep(secs(5)).await;
    assert_eq!(text(&app, get("/a")).await, "1");
    settle().await;
    assert_eq!(text(&app, get("/a")).await, "2");
    let _never_opened = origin.hold_all();
    assert_eq!(spawn(&app, get("/b")).await.unwrap().0, StatusCode::GATEWAY_TIMEOUT);
    assert_eq!(spawn(&app, get("/c")).await.unwrap().0, StatusCode::SERVICE_UNAVAILABLE);
}

#[tokio::test]
async fn a_body_that_fails_half_way_reaches_its_caller_as_it_is_and_is_not_stored() {
    struct Claims(Body);

    impl http_body::Body for Claims {
        type Data = Bytes;
        type Error = axum::Error;

        fn poll_frame(
            mut self: std::pin::Pin<&mut Self>,
            context: &mut std::task::Context<'_>,
        ) -> std::task::Poll<Option<Result<http_body::Frame<Bytes>, axum::Error>>> {
            std::pin::Pin::new(&mut self.0).poll_frame(context)
        }

        fn size_hint(&self) -> http_body::SizeHint {
            http_body::SizeHint::with_exact(10)
        }
    }

    let broken =
        async || Body::new(Claims(Body::from_stream(stream::iter([Ok("half"), Err(io::Error::other("cut"))]))));
    let app = Router::new().route("/", any(broken)).layer(CacheLayer::public(Cache::default()).ttl(HOUR));
    for _ in 0..2 {
        let mut body =
            app.clone().oneshot(get("/").body(Body::empty()).unwrap()).await.unwrap().into_body().into_data_stream();
        assert_eq!(body.next().await.unwrap().unwrap(), "half");
        assert_eq!(body.next().await.unwrap().unwrap_err().to_string(), "cut");
    }
}
