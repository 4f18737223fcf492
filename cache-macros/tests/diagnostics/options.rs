#![allow(unused)]
use cache_core::cached;

#[cached(tll = "1s")]
async fn f0() {}

#[cached(size = 100)]
async fn f1() {}

#[cached(sync)]
async fn f2() {}

#[cached(ttl)]
async fn f3() {}

#[cached("1s")]
async fn f4() {}

#[cached(ttl = "1s", ttl = "2s")]
async fn f5() {}

#[cached(ttl = "1s", jitter = "1s", random_jitter = "1s")]
async fn f6() {}

#[cached(ttl = "1s", soft_timeout = "1s")]
async fn f7() {}

#[cached(ttl = "1m", refresh = "2m")]
async fn f8() {}

#[cached(ttl = "1s", key = id)]
async fn f9() {}

fn main() {}
