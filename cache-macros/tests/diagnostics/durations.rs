#![allow(unused)]
use cache_core::cached;

#[cached(ttl = "45")]
async fn f0() {}

#[cached(ttl = 45)]
async fn f1() {}

#[cached(ttl = "soon")]
async fn f2() {}

#[cached(ttl = "5M")]
async fn f3() {}

#[cached(ttl = "99999999999999999999y")]
async fn f4() {}

#[cached(ttl = u64::MAX)]
async fn f5() {}

fn main() {}
