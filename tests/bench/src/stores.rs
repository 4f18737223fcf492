//! PostgreSQL, SQLite and Memcached as the store.

use std::hint::black_box;
use std::sync::Arc;
use std::time::Instant;

use cache_core::Cache;
use cache_core::store::Store;
use sqlx::{Connection, SqliteConnection};
use test_servers::{Memcached, Postgres, Redis, wait_for};

use crate::harness::{RUNTIME, compare, on_worker, session};
use crate::ours;
use crate::shared::{KEYS, ROUNDS, our_delay, read_all};

fn pod(store: impl Store) -> Cache {
    let cache = Cache::builder().store(store).build().unwrap();
    wait_for("a pod to connect", || cache.health().is_ready());
    cache
}

fn micros_per_key(began: Instant) -> f64 {
    began.elapsed().as_secs_f64() * 1e6 / KEYS as f64
}

pub fn run(redis: &Redis) {
    let server = Postgres::start();
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cache.db");
    let on_postgres = || pod(cache_postgres::Store::new(server.url()).unwrap());
    let on_sqlite = || pod(cache_sqlite::Store::new(&path).unwrap());
    let memcached = Memcached::start();
    let on_memcached = || pod(cache_memcached::Store::new(memcached.url()).unwrap());
    let on_redis = || ours::pod(redis);

    // The first round fills each store. Before each other one, everything is invalidated.
    let cold = |cache: Cache| {
        RUNTIME.block_on(cache.invalidate_all()).unwrap();
        read_all(cache)
    };
    compare(
        "a cold miss with a tag, Redis, µs",
        5,
        &mut || cold(on_redis()),
        &mut [
            ("PostgreSQL", &mut || cold(on_postgres())),
            ("SQLite", &mut || cold(on_sqlite())),
            ("Memcached", &mut || cold(on_memcached())),
        ],
    );
    compare(
        "a hit in Memcached, µs",
        ROUNDS,
        &mut || read_all(on_memcached()),
        &mut [("our hit in Redis", &mut || read_all(on_redis()))],
    );
    compare(
        "a hit in PostgreSQL, µs",
        ROUNDS,
        &mut || read_all(on_postgres()),
        &mut [
            ("`SELECT`, prepared", &mut select_in_postgres(&server, true)),
            ("`SELECT`, as through PgBouncer", &mut select_in_postgres(&server, false)),
            ("our hit in Redis", &mut || read_all(on_redis())),
        ],
    );
    let file = rusqlite::Connection::open(&path).unwrap();
    let mut list = file.prepare("SELECT key FROM records WHERE key LIKE '%:entry:%'").unwrap();
    let keys: Arc<[String]> = list.query_map([], |row| row.get(0)).unwrap().map(Result::unwrap).collect();
    assert_eq!(keys.len() as u64, KEYS);
    const SELECT: &str = "SELECT bytes FROM records WHERE key = $1";
    let mut through_sqlx = || {
        let (keys, url) = (Arc::clone(&keys), format!("sqlite://{}", path.display()));
        on_worker(async move {
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            let began = Instant::now();
            for key in keys.iter() {
                black_box::<Vec<u8>>(sqlx::query_scalar(SELECT).bind(key).fetch_one(&mut connection).await.unwrap());
            }
            micros_per_key(began)
        })
    };
    let mut blocking = || {
        let mut select = file.prepare(SELECT).unwrap();
        let began = Instant::now();
        for key in keys.iter() {
            black_box::<Vec<u8>>(select.query_row([key], |row| row.get(0)).unwrap());
        }
        micros_per_key(began)
    };
    compare(
        "a hit in SQLite, µs",
        ROUNDS,
        &mut || read_all(on_sqlite()),
        &mut [("`SELECT` through sqlx", &mut through_sqlx), ("`SELECT` that blocks its thread", &mut blocking)],
    );
    compare(
        "from a load's end to the answer in another pod, Redis, ms",
        45,
        &mut our_delay(on_redis),
        &mut [
            ("PostgreSQL", &mut our_delay(on_postgres)),
            ("SQLite", &mut our_delay(on_sqlite)),
            ("Memcached", &mut our_delay(on_memcached)),
        ],
    );
}

/// Reads the rows that our hits read, and does nothing with them.
fn select_in_postgres(server: &Postgres, is_prepared: bool) -> impl FnMut() -> f64 {
    const SELECT: &str = "SELECT bytes FROM cache.store WHERE key = $1";
    let keys: Arc<[String]> =
        server.run("SELECT key FROM cache.store WHERE key LIKE '%:entry:%'").lines().map(str::to_owned).collect();
    assert_eq!(keys.len() as u64, KEYS);
    let client = Arc::new(session(&server.url()));
    move || {
        let (client, keys) = (Arc::clone(&client), Arc::clone(&keys));
        on_worker(async move {
            let statement = client.prepare(SELECT).await.unwrap();
            let began = Instant::now();
            for key in keys.iter() {
                let row = match is_prepared {
                    true => client.query_one(&statement, &[key]).await,
                    false => client.query_typed_one(SELECT, &[(key, tokio_postgres::types::Type::TEXT)]).await,
                };
                black_box::<Vec<u8>>(row.unwrap().get(0));
            }
            micros_per_key(began)
        })
    }
}
