#![allow(unused)]
use cache_core::cached;

#[cached(ttl = "1s", key = "{id}")]
async fn f0(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tennant}:{id}")]
async fn f1(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tenant}:{id}", skip(id))]
async fn f2(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tenant}:{id:04}")]
async fn f3(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tenant}:{id")]
async fn f4(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tenant.len()}:{id}")]
async fn f5(tenant: &str, id: u64) {}

#[cached(ttl = "1s", skip(db))]
async fn f6(tenant: &str, id: u64) {}

#[cached(ttl = "1s", tags("product:{product}"))]
async fn f7(tenant: &str, id: u64) {}

#[cached(ttl = "1s", key = "{tenant}:{id.number}")]
async fn f8(tenant: &str, id: u64) {}

fn main() {}
