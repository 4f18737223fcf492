#![allow(unused)]
use cache_core::cached;

struct AppError;

#[cached(sync, ttl = "1s")]
async fn shared() -> Result<u64, AppError> {
    Ok(1)
}

#[cached(ttl = "1s", timeout = "1s")]
async fn cannot_fail() -> u64 {
    1
}

#[cached(ttl = "1s", timeout = "1s", fallback = 0)]
async fn not_a_closure() -> u64 {
    1
}

fn main() {}
