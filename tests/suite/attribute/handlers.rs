//! axum handlers, as they are written.

use axum::body::Body;
use axum::extract::{Path, Query, Request, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use cache_core::CacheKey;
use futures_util::future::join_all;
use http::StatusCode;
use http_body_util::BodyExt;
use serde::{Deserialize, Serialize};
use tower::ServiceExt;

use super::*;

#[derive(Clone)]
struct App {
    cache: Cache,
    origin: Origin,
}

#[derive(Deserialize, CacheKey)]
struct Filter {
    locale: String,
}

#[derive(Clone, Serialize, Deserialize)]
struct View {
    title: String,
}

#[derive(Clone, Debug, thiserror::Error)]
enum AppError {
    #[error("there is no such product")]
    NotFound,
    #[error(transparent)]
    Cache(#[from] cache_core::Error),
}

impl IntoResponse for AppError {
    fn into_response(self) -> Response {
        match self {
            Self::NotFound => StatusCode::NOT_FOUND.into_response(),
            Self::Cache(_) => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        }
    }
}

#[cached(sync, ttl = "1h", stale = "1h", cache = app.cache, skip(app))]
async fn product(
    State(app): State<App>,
    Path(id): Path<u64>,
    Query(filter): Query<Filter>,
) -> Result<Json<View>, AppError> {
    let load = run(&app.origin).await;
    if id == 0 {
        return Err(AppError::NotFound);
    }
    Ok(Json(View { title: format!("{id} {} {load}", filter.locale) }))
}

#[cached(sync, ttl = "1h", cache = app.cache, skip(app))]
async fn count(State(app): State<App>) -> Json<usize> {
    Json(run(&app.origin).await)
}

async fn request(cache: &Cache, origin: &Origin, uri: &str) -> (u16, String) {
    let routes = Router::new().route("/products/{id}", get(product)).route("/count", get(count));
    let app = routes.with_state(App { cache: cache.clone(), origin: origin.clone() });
    let response = app.oneshot(Request::get(uri).body(Body::empty()).unwrap()).await.unwrap();
    (response.status().as_u16(), String::from_utf8(response.collect().await.unwrap().to_bytes().into()).unwrap())
}

#[tokio::test]
async fn a_handler_is_keyed_on_its_extractors_and_shared_through_redis() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let answers = [
        ("/products/1?locale=en", r#"{"title":"1 en 1"}"#),
        ("/products/1?locale=de", r#"{"title":"1 de 2"}"#),
        ("/products/2?locale=en", r#"{"title":"2 en 3"}"#),
        ("/count", "4"),
    ];
    for cache in [fleet.cache().await, fleet.cache().await] {
        for (uri, answer) in answers {
            assert_eq!(request(&cache, &origin, uri).await, (200, answer.to_owned()));
        }
    }
}

#[tokio::test]
async fn the_leader_and_its_waiters_all_answer_404() {
    let (cache, origin) = (Cache::default(), Origin::default());
    let gate = origin.hold_next();
    let release = async {
        until("nine wait", || cache.stats().total().loads_coalesced == 9).await;
        gate.open();
    };
    let (answers, ()) =
        tokio::join!(join_all((0..10).map(|_| request(&cache, &origin, "/products/0?locale=en"))), release);
    assert_eq!((answers, origin.loads()), (vec![(404, String::new()); 10], 1));
}
