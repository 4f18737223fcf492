//! sqlx code, on a real database server.

use futures_util::future::join_all;
use sqlx::{PgConnection, PgExecutor, PgPool, PgTransaction};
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
    assert_eq!(title(&pool.clone(), 1).await.unwrap(), "pen");
    assert_eq!(title_entry(1).refresh(&pool).await.unwrap().unwrap(), "ink");

    let mut blocker = pool.begin().await.unwrap();
    sqlx::query("LOCK products").execute(&mut *blocker).await.unwrap();
    let release = async {
        until("four wait", || Cache::global().stats().of("title").loads_coalesced == 4).await;
        blocker.commit().await.unwrap();
    };
    let (answers, ()) = tokio::join!(join_all((0..5).map(|_| title(&pool, 2))), release);
    assert!(answers.iter().all(|answer| matches!(answer, Err(sqlx::Error::RowNotFound))), "{answers:?}");
}

const ROLE: &str = "SELECT role FROM users";

#[cached(sync, ttl = "1h", name = "role", skip(db), handle = role_entry)]
async fn role(db: &mut PgConnection) -> sqlx::Result<String> {
    sqlx::query_scalar(ROLE).fetch_one(db).await
}

#[cached(sync, ttl = "1h", name = "role by executor", skip(db), handle = role_by_executor_entry)]
async fn role_by_executor(db: impl PgExecutor<'_>) -> sqlx::Result<String> {
    sqlx::query_scalar(ROLE).fetch_one(db).await
}

#[cached(sync, ttl = "1h", skip(db))]
async fn role_by_transaction(db: &mut PgTransaction<'_>) -> sqlx::Result<String> {
    sqlx::query_scalar(ROLE).fetch_one(&mut **db).await
}

#[tokio::test]
async fn a_call_in_a_transaction_sees_its_own_write_and_nobody_else_does() {
    let (server, cache, logs) = (Postgres::start(), Cache::default(), Logs::capture());
    server.run("CREATE TABLE users AS SELECT 'guest' AS role");
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let outside =
        async || [role(&mut pool.acquire().await.unwrap()).await.unwrap(), role_by_executor(&pool).await.unwrap()];
    let rounds = async {
        // With a cold cache, and then with a warm one.
        for refreshes in [false, false, true] {
            let mut transaction = pool.begin().await.unwrap();
            sqlx::query("UPDATE users SET role = 'admin'").execute(&mut *transaction).await.unwrap();
            assert_eq!(send(role(&mut transaction)).await.unwrap(), "admin");
            assert_eq!(role_by_executor(&mut *transaction).await.unwrap(), "admin");
            assert_eq!(role_by_transaction(&mut transaction).await.unwrap(), "admin");
            if refreshes {
                assert_eq!(role_entry().refresh(&mut transaction).await.unwrap().unwrap(), "admin");
                assert_eq!(role_by_executor_entry().refresh(&mut *transaction).await.unwrap().unwrap(), "admin");
            }
            transaction.rollback().await.unwrap();
            assert_eq!(outside().await, ["guest"; 2]);
        }
        assert_eq!(role_by_transaction(&mut pool.begin().await.unwrap()).await.unwrap(), "guest");
    };
    cache.scope(Box::pin(rounds)).await;
    let counts = cache.stats().of("role");
    assert_eq!([counts.bypassed, counts.loads_started, counts.hits], [3, 2, 1]);
    assert_eq!(logs.count("cannot tell whether a `sqlx_postgres::connection::PgConnection` is in a transaction"), 1);
}

#[cached(ttl = "1h", skip(db))]
async fn role_by_client(db: &(impl tokio_postgres::GenericClient + Sync)) -> String {
    db.query_one(ROLE, &[]).await.unwrap().get(0)
}

#[tokio::test]
async fn so_it_is_with_tokio_postgres() {
    let server = Postgres::start();
    server.run("CREATE TABLE users AS SELECT 'guest' AS role");
    let (mut client, connection) = tokio_postgres::connect(&server.url(), tokio_postgres::NoTls).await.unwrap();
    tokio::spawn(connection);
    for _ in 0..2 {
        let transaction = client.transaction().await.unwrap();
        transaction.batch_execute("UPDATE users SET role = 'admin'").await.unwrap();
        assert_eq!([role_by_client(&transaction).await, role_by_client(transaction.client()).await], ["admin"; 2]);
        transaction.rollback().await.unwrap();
        assert_eq!(role_by_client(&client).await, "guest");
    }
}
