#![allow(unused)]
use cache_core::cached;

#[cached(sync, ttl = "1s", stale = "1s")]
async fn last_expression(name: &str) -> u64 {
    name.len()
}

#[cached(sync, ttl = "1s")]
async fn early_return(id: u64) -> Result<u64, String> {
    if id == 0 {
        return None;
    }
    Ok(id.lenght())
}

fn main() {}
