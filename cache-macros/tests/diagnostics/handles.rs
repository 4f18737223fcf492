#![allow(unused)]
use cache_core::cached;

#[cached(ttl = "1s", handle = unnamed_entry)]
async fn unnamed(id: u64) {}

#[cached(ttl = "1s", name = "a", skip(shop), tags("shop:{shop}"), handle = tagged_entry)]
async fn tagged(shop: u64) {}

#[cached(ttl = "1s", name = "b", handle = stateful_entry)]
async fn stateful() {
    static CALLS: u8 = 0;
}

#[cached(ttl = "1s", name = "c", skip(a, b, c, d, e, f, g), handle = crowded_entry)]
async fn crowded(a: u8, b: u8, c: u8, d: u8, e: u8, f: u8, g: u8) {}

#[cached(ttl = "1s", name = "d", skip(db), handle = generic_entry)]
async fn generic<T: Send>(db: impl Send) {}

#[cached(ttl = "1s", name = "e", skip(db), handle = pattern_entry)]
async fn pattern(db: impl Send, (a, b): (u8, u8)) {}

#[cached(ttl = "1s", name = "f", handle = product_entry)]
async fn product(tenant: &str, id: u64) {}

async fn forgets_the_tenant() {
    product_entry(42).invalidate().await;
}

#[async_trait::async_trait]
trait Repository {
    async fn get(&self);
}

#[async_trait::async_trait]
impl Repository for () {
    #[cached(ttl = "1s", name = "g", handle = get_entry)]
    async fn get(&self) {}
}

fn main() {}
