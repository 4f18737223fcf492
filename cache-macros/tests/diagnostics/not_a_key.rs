#![allow(unused)]
use cache_core::cached;

struct Pool;

#[cached(ttl = "1s")]
async fn product(db: &Pool, id: u64) {}

#[cached(ttl = "1s", tags(id))]
async fn tagged(id: u64) {}

fn main() {}
