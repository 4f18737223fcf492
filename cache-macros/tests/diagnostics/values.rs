#![allow(unused)]
use cache_core::cached;

struct NotClone;

#[derive(Clone)]
struct NotSerde;

#[cached(ttl = "1s", local)]
async fn not_clone() -> NotClone {
    NotClone
}

#[cached(ttl = "1s")]
async fn not_serde() -> Option<NotSerde> {
    None
}

#[cached(ttl = "1s")]
async fn unnamed() -> impl Clone {}

fn main() {}
