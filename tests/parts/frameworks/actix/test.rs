use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use actix_web::rt::time::sleep;
use actix_web::test::{TestRequest, call_service, init_service, read_body};
use actix_web::{App, error, get, web};
use cache_core::{CacheKey, cached, invalidates};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};

#[derive(Default)]
struct Db {
    queries: AtomicUsize,
}

#[derive(Clone, Serialize, Deserialize)]
struct Product {
    title: String,
}

#[derive(CacheKey, Deserialize)]
struct Language {
    lang: String,
}

#[get("/products/{id}")]
#[cached(sync, ttl = "45s", stale = "15m", skip(db), tags("product:{id}"))]
async fn product(
    db: web::Data<Db>,
    id: web::Path<u64>,
    query: web::Query<Language>,
) -> actix_web::Result<web::Json<Product>> {
    db.queries.fetch_add(1, SeqCst);
    sleep(Duration::from_millis(10)).await;
    match id.into_inner() {
        42 => Ok(web::Json(Product { title: format!("a pen in {}", query.lang) })),
        _ => Err(error::ErrorNotFound("no such product")),
    }
}

#[actix_web::put("/products/{id}")]
#[invalidates("product:{id}")]
async fn update(id: web::Path<u64>, body: web::Json<Product>) -> actix_web::Result<web::Json<Product>> {
    if body.title.is_empty() { Err(error::ErrorBadRequest(format!("{id} needs a title"))) } else { Ok(body) }
}

#[get("/slow")]
#[cached(ttl = "45s", timeout = "10ms")]
async fn slow() -> actix_web::Result<String> {
    std::future::pending().await
}

#[get("/plain/{a}/{b}")]
#[cached(ttl = "45s")]
async fn plain(path: web::Path<(u8, u8)>) -> web::Json<u8> {
    let (a, b) = path.into_inner();
    web::Json(a + b)
}

#[actix_web::test]
async fn handlers_share_loads_and_their_errors() {
    let db = web::Data::new(Db::default());
    let app = App::new().app_data(db.clone()).service((product, update, slow, plain));
    let app = init_service(app).await;
    let send = async |request: TestRequest| {
        let response = call_service(&app, request.to_request()).await;
        (response.status().as_u16(), String::from_utf8(read_body(response).await.into()).unwrap())
    };
    let get = async |uri: &str| send(TestRequest::get().uri(uri)).await;

    for (uri, status, body, queries) in [
        ("/products/42?lang=en", 200, r#"{"title":"a pen in en"}"#, 1),
        ("/products/42?lang=de", 200, r#"{"title":"a pen in de"}"#, 2),
        ("/products/7?lang=en", 404, "no such product", 3),
        ("/products/42?lang=en", 200, r#"{"title":"a pen in en"}"#, 3),
        ("/plain/1/2", 200, "3", 3),
        ("/slow", 504, "", 3),
    ] {
        assert_eq!(join_all((0..50).map(|_| get(uri))).await, vec![(status, body.to_owned()); 50]);
        assert_eq!(db.queries.load(SeqCst), queries, "{uri}");
    }

    let put = |title: &str| TestRequest::put().uri("/products/42").set_json(Product { title: title.to_owned() });
    assert_eq!(send(put("")).await, (400, "42 needs a title".to_owned()));
    assert_eq!(send(put("a pencil")).await.0, 200);
    get("/products/42?lang=en").await;
    assert_eq!(db.queries.load(SeqCst), 4);
}
