//! Each kind of load learns what its queries read.

use std::convert::Infallible;

use axum::Router;
use axum::body::Body;
use axum::extract::State;
use axum::routing::get;
use cache_core::{Policy, cached};
use cache_sqlx::Db;
use cache_tower::{CacheLayer, GrpcCacheLayer};
use http::{HeaderMap, HeaderName, HeaderValue, Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt};

use crate::support::*;

#[cached(sync, ttl = "1h")]
async fn name(db: &Db, id: i32) -> sqlx::Result<String> {
    sqlx::query_scalar(NAME).bind(id).fetch_one(db).await
}

#[cached(sync, ttl = "1h")]
async fn greeting(db: &Db, id: i32) -> sqlx::Result<String> {
    Ok(format!("Hello, {}", name(db, id).await?))
}

/// Renames another user, which must leave the answer a hit, and then the first.
async fn assert_follows_the_first_user(pod: &Pod, read: impl AsyncFn() -> String) {
    assert!(read().await.contains("Ada"));
    let loads = pod.cache.stats().total().loads_started;
    pod.write("UPDATE users SET name = 'Turing' WHERE id = 2").await;
    assert!(read().await.contains("Ada"));
    assert_eq!(pod.cache.stats().total().loads_started, loads, "{:?}", pod.causes().await);
    pod.write("UPDATE users SET name = 'Lovelace' WHERE id = 1").await;
    assert!(read().await.contains("Lovelace"));
}

#[tokio::test]
async fn a_function_passes_its_rows_on_even_from_a_hit() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    pod.cache.scope(name(&pod.db, 1)).await.unwrap();
    assert_follows_the_first_user(&pod, async || pod.cache.scope(greeting(&pod.db, 1)).await.unwrap()).await;
}

#[tokio::test]
async fn a_batch_depends_on_the_rows_of_its_keys() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let names = pod.cache.named::<i32, Option<String>>("names", Policy::new(HOUR).sync());
    let read = async || {
        let db = pod.db.clone();
        let load = move |ids: Vec<i32>| {
            let (db, query) = (db.clone(), sqlx::query_as("SELECT id, name FROM users WHERE id = ANY ($1)"));
            async move { query.bind(ids).fetch_all(&db).await }
        };
        format!("{:?}", names.get_many([1, 3, 4], load).await.unwrap())
    };
    assert_follows_the_first_user(&pod, read).await;
    pod.write("INSERT INTO users VALUES (4, 'Barbara')").await;
    assert!(read().await.contains("Barbara"));
}

#[tokio::test]
async fn a_page_depends_on_its_handlers_rows() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let page = async |State(db): State<Db>| fetch(&db, NAME, &[int(1)]).await.unwrap().concat();
    let layer = CacheLayer::public(pod.cache.clone()).ttl(HOUR);
    let app = Router::new().route("/", get(page)).layer(layer).with_state(pod.db.clone());
    assert_follows_the_first_user(&pod, async || page_of(&app, Request::get("/")).await).await;
}

#[tokio::test]
async fn a_grpc_method_depends_on_its_rows() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let db = pod.db.clone();
    let method = tower::service_fn(move |_: Request<tonic::body::Body>| {
        let db = db.clone();
        async move {
            let name = fetch(&db, NAME, &[int(1)]).await.unwrap().concat();
            let message = [&[0, 0, 0, 0, name.len() as u8], name.as_bytes()].concat();
            let status = HeaderMap::from_iter([(HeaderName::from_static("grpc-status"), HeaderValue::from(0))]);
            let body = tonic::body::Body::new(Body::from(message).with_trailers(async { Some(Ok(status)) }));
            Ok::<_, Infallible>(Response::builder().header("content-type", "application/grpc").body(body).unwrap())
        }
    });
    let service = GrpcCacheLayer::public(pod.cache.clone()).method("/blog.Users/Name", Policy::new(HOUR)).layer(method);
    let read = async || {
        let request = Request::post("/blog.Users/Name").header("content-type", "application/grpc");
        let request = request.body(tonic::body::Body::new(Body::from(vec![0; 5]))).unwrap();
        let body = service.clone().oneshot(request).await.unwrap().into_body();
        String::from_utf8(body.collect().await.unwrap().to_bytes().into()).unwrap()
    };
    assert_follows_the_first_user(&pod, read).await;
}

#[cached(sync, ttl = "1h")]
async fn name_from_task(db: &Db, is_part_of_load: bool) -> String {
    let db = db.clone();
    let query = async move { fetch(&db, NAME, &[int(1)]).await.unwrap().concat() };
    if is_part_of_load { cache_core::spawn(query).await.unwrap() } else { tokio::spawn(query).await.unwrap() }
}

#[tokio::test]
async fn a_query_on_another_task_counts_for_its_load() {
    for is_part_of_load in [true, false] {
        let server = database(BLOG).await;
        let pod = Pod::alone(&server).await;
        assert_follows_the_first_user(&pod, async || pod.cache.scope(name_from_task(&pod.db, is_part_of_load)).await)
            .await;
    }
}

#[tokio::test]
async fn a_db_of_another_cache_stores_nothing() {
    let server = database(BLOG).await;
    let (ours, theirs) = (Pod::alone(&server).await, Pod::alone(&server).await);
    let mixed = ours.with(theirs.db);
    assert_eq!(mixed.read(NAME, &[int(1)]).await.rows, ["Ada"]);
    assert_eq!(mixed.peek(NAME, &[int(1)]).await, None);
    assert!(ours.causes().await.concat().contains("another `Cache`"));
}
