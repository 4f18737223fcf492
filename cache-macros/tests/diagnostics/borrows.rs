#![allow(unused)]
use cache_core::cached;

struct Pool;

#[cached(ttl = "1s", stale = "1s", skip(db))]
async fn f0(db: &Pool) {
    let _ = &db;
}

#[cached(ttl = "1s", stale = "1s", skip(db))]
async fn f1(db: &mut Pool) {
    let _ = &db;
}

#[cached(ttl = "1s", stale = "1s", skip(db))]
async fn f2(db: &dyn Sync) {
    let _ = &db;
}

#[cached(ttl = "1s", stale = "1s", skip(db))]
async fn f3(db: &[&str]) {
    let _ = &db;
}

fn main() {}
