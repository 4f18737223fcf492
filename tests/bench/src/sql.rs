//! Queries through a `Db`, beside the same through the pool with a tag written by hand.

use std::hint::black_box;
use std::time::Instant;

use cache_core::{Cache, cached, depends_on};
use cache_sqlx::Db;
use sqlx::{AssertSqlSafe, PgExecutor, PgPool};
use test_servers::{Postgres, Redis};

use crate::follow::write_rate;
use crate::harness::{RUNTIME, compare, on_worker, per_call, print_alone};
use crate::ours;

const ROWS: i32 = 100_000;
const MISSES: i32 = 1_000;
const HITS: usize = 100_000;

async fn title_in(db: impl PgExecutor<'_>, id: i32) -> String {
    sqlx::query_scalar("SELECT title FROM articles WHERE id = $1").bind(id).fetch_one(db).await.unwrap()
}

async fn byline_in(db: impl PgExecutor<'_>, id: i32) -> (i32, String) {
    let query = "SELECT author_id, name FROM articles JOIN users ON users.id = author_id WHERE articles.id = $1";
    sqlx::query_as(query).bind(id).fetch_one(db).await.unwrap()
}

#[cached(sync, ttl = "1h", cache = cache, skip(cache))]
async fn title(cache: &Cache, db: &Db, id: i32) -> String {
    title_in(db, id).await
}

#[cached(sync, ttl = "1h", cache = cache, skip(cache, pool), tags("article:{id}"))]
async fn tagged_title(cache: &Cache, pool: &PgPool, id: i32) -> String {
    title_in(pool, id).await
}

#[cached(sync, ttl = "1h", cache = cache, skip(cache))]
async fn byline(cache: &Cache, db: &Db, id: i32) -> String {
    byline_in(db, id).await.1
}

#[cached(sync, ttl = "1h", cache = cache, skip(cache, pool), tags("article:{id}"))]
async fn tagged_byline(cache: &Cache, pool: &PgPool, id: i32) -> String {
    let (author, name) = byline_in(pool, id).await;
    depends_on(format!("user:{author}"));
    name
}

/// Microseconds for each of many calls, whose ids are new to the cache.
macro_rules! time_misses {
    ($cache:ident, $db:ident, |$id:ident| $call:expr) => {
        &mut {
            let mut ids = 0..ROWS;
            let (cache, db) = (Cache::clone(&$cache), Db::clone(&$db));
            move || {
                let ($cache, $db, ids) =
                    (cache.clone(), db.clone(), Vec::from_iter(ids.by_ref().take(MISSES as usize)));
                on_worker(async move {
                    let began = Instant::now();
                    for $id in ids {
                        black_box($call.await);
                    }
                    drop($cache);
                    began.elapsed().as_secs_f64() * 1e6 / f64::from(MISSES)
                })
            }
        }
    };
}

pub fn run(redis: &Redis) {
    let server = Postgres::with(&["-c", "fsync=on"]);
    server.run(cache_postgres::FOLLOW_SQL);
    server.run(&format!(
        "CREATE TABLE users AS SELECT id, 'user ' || id AS name FROM generate_series(0, 999) AS id;
         CREATE TABLE articles AS SELECT id, 's' || id AS slug, id % 1000 AS author_id, 'title' AS title, 0 AS price
         FROM generate_series(0, {ROWS}) AS id;
         ALTER TABLE users ADD PRIMARY KEY (id);
         ALTER TABLE articles ADD PRIMARY KEY (id), ADD UNIQUE (slug), ADD FOREIGN KEY (author_id) REFERENCES users;
         CREATE TABLE plain (LIKE articles INCLUDING ALL); INSERT INTO plain TABLE articles;
         CREATE TABLE tagged (LIKE articles INCLUDING ALL); INSERT INTO tagged TABLE articles;
         CREATE TABLE keyed (LIKE articles INCLUDING ALL); INSERT INTO keyed TABLE articles; CREATE INDEX ON keyed (author_id);
         CREATE INDEX ON plain (author_id); CREATE INDEX ON tagged (author_id);
         SELECT cache.watch('users'), cache.watch('articles'), cache.watch('keyed'), cache.watch('tagged', 'tagged:{{id}}')"
    ));
    server.run("VACUUM ANALYZE");
    let connect = |cache: &Cache| {
        RUNTIME.block_on(async { Db::new(cache, PgPool::connect(&server.url()).await.unwrap()).await.unwrap() })
    };

    let cache = Cache::default();
    let db = connect(&cache);
    compare_misses("", &cache, &db);
    compare(
        "hot hit, ns",
        41,
        &mut || per_call(1, HITS, || async |_| title(&cache, &db, black_box(7)).await),
        &mut [("a tag by hand", &mut || {
            per_call(1, HITS, || async |_| tagged_title(&cache, db.pool(), black_box(7)).await)
        })],
    );
    compare(
        "a query outside a load, µs",
        15,
        time_misses!(cache, db, |id| title_in(&db, id)),
        &mut [("the pool", time_misses!(cache, db, |id| title_in(db.pool(), id)))],
    );
    print_alone("the first load of a statement, ms", first_load(&cache, &db));
    RUNTIME.block_on(async { tokio::join!(db.close(), cache.shutdown()) });

    let cache = ours::pod(redis);
    let db = connect(&cache);
    compare_misses(", with Redis", &cache, &db);
    compare(
        "32 writers of single rows, commits a second, with three keys",
        5,
        &mut || write_rate(&server, "keyed", ""),
        &mut [
            ("with one template", &mut || write_rate(&server, "tagged", "")),
            ("unwatched", &mut || write_rate(&server, "plain", "")),
        ],
    );
    RUNTIME.block_on(cache.shutdown());
}

fn compare_misses(store: &str, cache: &Cache, db: &Db) {
    compare(
        &format!("miss on a lookup by key{store}, µs"),
        15,
        time_misses!(cache, db, |id| title(&cache, &db, id)),
        &mut [("a tag by hand", time_misses!(cache, db, |id| tagged_title(&cache, db.pool(), id)))],
    );
    compare(
        &format!("miss on a join{store}, µs"),
        15,
        time_misses!(cache, db, |id| byline(&cache, &db, id)),
        &mut [("tags by hand", time_misses!(cache, db, |id| tagged_byline(&cache, db.pool(), id)))],
    );
    let loads = ours::misses(cache);
    RUNTIME.block_on(async { tokio::join!(title(cache, db, 7), byline(cache, db, 7)) });
    assert_eq!(ours::misses(cache), loads, "the timed loads were stored");
}

fn first_load(cache: &Cache, db: &Db) -> f64 {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache))]
    async fn sum(cache: &Cache, db: &Db, number: usize) -> i32 {
        let sql = format!("SELECT price + {number} FROM articles WHERE id = $1");
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(1).fetch_one(db).await.unwrap()
    }
    per_call(1, 50, || async |number| sum(cache, db, number + 1).await) / 1e6
}
