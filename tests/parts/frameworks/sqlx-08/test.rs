use cache_core::{Cache, cached};
use cache_sqlx::sqlx_08::{Db, install};
use futures_util::future::join_all;
use sqlx::{Connection, Executor, PgPool, SqliteConnection, SqlitePool};

#[cached(sync, ttl = "45s", stale = "15m", skip(pool), name = "title")]
async fn title(pool: &SqlitePool, id: i64) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT 'pen' WHERE ? = 42").bind(id).fetch_one(pool).await
}

/// The store links the same SQLite as this sqlx.
#[tokio::test]
async fn waiters_get_row_not_found_and_pods_share_a_file() {
    let pool = SqlitePool::connect("sqlite::memory:").await.unwrap();
    let directory = tempfile::tempdir().unwrap();
    let pod = || {
        Cache::builder().store(cache_sqlite::Store::new(directory.path().join("cache.db")).unwrap()).build().unwrap()
    };
    let [first, second] = [pod(), pod()];

    let missing = first.scope(join_all((0..50).map(|_| title(&pool, 7)))).await;
    assert!(missing.iter().all(|result| matches!(result, Err(sqlx::Error::RowNotFound))));
    assert_eq!(first.stats().of("title").loads_started, 1);

    for pod in [&first, &second] {
        assert_eq!(pod.scope(title(&pool, 42)).await.unwrap(), "pen");
    }
    assert_eq!(second.stats().of("title").loads_started, 0);
}

#[cached(ttl = "45s", skip(connection))]
async fn stock(connection: &mut SqliteConnection) -> i64 {
    sqlx::query_scalar("SELECT stock FROM products").fetch_one(connection).await.unwrap()
}

#[tokio::test]
async fn a_call_in_a_transaction_runs_uncached() {
    let connection = &mut SqliteConnection::connect("sqlite::memory:").await.unwrap();
    sqlx::query("CREATE TABLE products AS SELECT 1 AS stock").execute(&mut *connection).await.unwrap();
    for _ in 0..2 {
        let mut transaction = connection.begin().await.unwrap();
        sqlx::query("UPDATE products SET stock = 0").execute(&mut *transaction).await.unwrap();
        assert_eq!(stock(&mut transaction).await, 0);
        transaction.rollback().await.unwrap();
        assert_eq!(stock(connection).await, 1);
        sqlx::query("UPDATE products SET stock = 2").execute(&mut *connection).await.unwrap();
    }
}

#[cached(sync, ttl = "1h", name = "name")]
async fn name(db: &Db, id: i32) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT name FROM users WHERE id = $1").bind(id).fetch_one(db).await
}

#[tokio::test]
async fn a_db_learns_the_rows_of_its_queries() {
    let (server, cache) = (test_servers::Postgres::start(), Cache::default());
    let pool = PgPool::connect(&server.url()).await.unwrap();
    install(&pool).await.unwrap();
    server.run("CREATE TABLE users (id int PRIMARY KEY, name text); SELECT cache.watch_all('public')");
    let db = Db::new(&cache, pool).await.unwrap();
    db.execute("INSERT INTO users VALUES (1, 'Ada'), (2, 'Alan')").await.unwrap();

    for db in [db.with_setting("app.tenant", "acme"), db] {
        let names = async || [cache.scope(name(&db, 1)).await.unwrap(), cache.scope(name(&db, 2)).await.unwrap()];
        let [first, second] = names().await;
        let loads = cache.stats().of("name").loads_started;
        let mut transaction = db.begin().await.unwrap();
        sqlx::query("UPDATE users SET name = name || '!' WHERE id = $1")
            .bind(1)
            .execute(&mut *transaction)
            .await
            .unwrap();
        transaction.commit().await.unwrap();
        assert_eq!(names().await, [first + "!", second]);
        assert_eq!(cache.stats().of("name").loads_started, loads + 1);
    }
}
