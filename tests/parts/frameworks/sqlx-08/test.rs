use cache_core::{Cache, cached};
use futures_util::future::join_all;
use sqlx::{Connection, SqliteConnection, SqlitePool};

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
