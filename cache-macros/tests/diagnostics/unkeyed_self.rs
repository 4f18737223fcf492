#![allow(unused)]
use cache_core::cached;

struct Repo {
    tenant: String,
}

impl Repo {
    #[cached(ttl = "1s")]
    async fn by_default(&self, id: u64) {}

    #[cached(ttl = "1s", key = "{id}")]
    async fn by_template(&self, id: u64) {}
}

fn main() {}
