#![allow(unused)]
use cache_core::cached;

enum AppError {
    Missing(u64),
}

#[cached(blocking, ttl = "1s")]
async fn is_async() {}

#[cached(sync, ttl = "1s", clone_errors(AppError::Missing(_)))]
async fn wildcard() -> Result<u64, AppError> {
    Ok(1)
}

#[cached(sync, ttl = "1s", own_errors, error_ttl = "1s")]
async fn remembers_nothing() -> Result<u64, AppError> {
    Ok(1)
}

#[cached(ttl = "1s")]
async fn responder() -> impl Responder {}

trait Responder {}
impl Responder for () {}

fn main() {}
