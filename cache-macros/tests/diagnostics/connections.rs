#![allow(unused)]
use cache_core::cached;

// It stands in for a driver's, which no feature lets the cache ask.
struct PgConnection;

#[cached(ttl = "1s", skip(connection))]
async fn role(connection: &mut PgConnection) -> u8 {
    let _ = connection;
    0
}

fn main() {}
