#![allow(unused)]
use cache_core::cached;

use axum::response::{IntoResponse, Response};

#[cached(ttl = "1s")]
async fn opaque() -> impl IntoResponse {}

#[cached(ttl = "1s")]
async fn concrete() -> Response {
    ().into_response()
}

fn main() {}
