//! sqlx code, on a real database server.

use futures_util::future::join_all;
use sqlx::{PgExecutor, PgPool};
use test_servers::Postgres;

use super::*;

#[cached(sync, ttl = "1h", name = "title", skip(db), handle = title_entry)]
async fn title(db: impl PgExecutor<'_>, id: i32) -> sqlx::Result<String> {
    sqlx::query_scalar("SELECT title FROM products WHERE id = $1").bind(id).fetch_one(db).await
}

#[tokio::test]
async fn a_skipped_executor_does_not_split_entries_and_waiters_keep_row_not_found() {
    let server = Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let execute = async |sql: &'static str| sqlx::query(sql).execute(&pool).await.unwrap();
    execute("CREATE TABLE products AS SELECT 1 AS id, 'pen' AS title").await;
    assert_eq!(send(title(&pool, 1)).await.unwrap(), "pen");
    execute("UPDATE products SET title = 'ink'").await;
    assert_eq!(title(&mut *pool.acquire().await.unwrap(), 1).await.unwrap(), "pen");
    assert_eq!(title_entry(1).refresh(&pool).await.unwrap().unwrap(), "ink");

    // The hazard that the manual warns of: the row that was rolled back stays cached.
    let mut transaction = pool.begin().await.unwrap();
    sqlx::query("INSERT INTO products VALUES (2, 'draft')").execute(&mut *transaction).await.unwrap();
    title(&mut *transaction, 2).await.unwrap();
    transaction.rollback().await.unwrap();
    assert_eq!(title(&pool, 2).await.unwrap(), "draft");
    title_entry(2).invalidate().await.unwrap();

    let mut blocker = pool.begin().await.unwrap();
    sqlx::query("LOCK products").execute(&mut *blocker).await.unwrap();
    let release = async {
        until("four wait", || Cache::global().stats().of("title").loads_coalesced == 4).await;
        blocker.commit().await.unwrap();
    };
    let (answers, ()) = tokio::join!(join_all((0..5).map(|_| title(&pool, 2))), release);
    assert!(answers.iter().all(|answer| matches!(answer, Err(sqlx::Error::RowNotFound))), "{answers:?}");
}
