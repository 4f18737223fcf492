#![allow(unused)]
use cache_core::cached;

#[cached(sync, ttl = "1s")]
fn blocking() {}

#[cached(ttl = "1s")]
struct NotAFunction;

trait Repository {
    #[cached(ttl = "1s")]
    async fn without_a_body();
}

fn main() {}
