//! One instance of the service, which is called without a socket.

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::http::{Request, StatusCode};
use cache_core::Cache;
use cache_sqlx::Db;
use sqlx::PgPool;
use tower::ServiceExt;

/// All pods get the same host, as they would behind a load balancer. It is part of a page's key.
pub const HOST: &str = "news.example";

/// Opens a session for each paper, whose token is the paper's name.
pub const SESSIONS: &str = "INSERT INTO sessions SELECT tenant, email FROM accounts";

#[derive(Clone)]
pub struct Pod {
    pub cache: Cache,
    router: Router,
    token: String,
}

/// What a reader sees.
#[derive(Debug, PartialEq, Eq)]
pub struct Page {
    pub status: StatusCode,
    pub text: String,
}

pub struct Answer {
    pub page: Page,
    pub is_hit: bool,
}

impl Pod {
    /// Its requests come from the paper `times`.
    pub async fn new(pool: PgPool, cache: Cache) -> Self {
        let db = Db::new(&cache, pool).await.unwrap();
        Self { router: example_publishing::router(&db, cache.clone()), cache, token: "times".to_owned() }
    }

    pub fn with_token(&self, token: &str) -> Self {
        Self { token: token.to_owned(), ..self.clone() }
    }

    pub async fn get(&self, path: &str) -> Answer {
        self.send("GET", path, "").await
    }

    pub async fn send(&self, method: &str, path: &str, body: &str) -> Answer {
        let request = Request::builder().method(method).uri(path);
        let request = request.header("host", HOST).header("content-type", "application/json");
        let request = request.header("authorization", format!("Bearer {}", self.token));
        let request = request.body(Body::from(body.to_owned())).unwrap();
        let response = self.router.clone().oneshot(request).await.unwrap();

        let status = response.status();
        let cache_status = response.headers().get("cache-status");
        let is_hit = cache_status.is_some_and(|value| value.to_str().unwrap().contains("; hit"));
        let bytes = to_bytes(response.into_body(), usize::MAX).await.unwrap();
        let text = String::from_utf8(bytes.into()).unwrap();
        Answer { page: Page { status, text }, is_hit }
    }
}
