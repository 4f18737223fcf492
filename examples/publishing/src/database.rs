//! Opens the SQLite file, and fills a new one with a few articles.

use std::path::Path;

use sqlx::SqlitePool;
use sqlx::sqlite::{SqliteConnectOptions, SqliteJournalMode};

pub async fn open(path: &Path) -> sqlx::Result<SqlitePool> {
    // With a write-ahead log, readers do not wait for a writer.
    let options = SqliteConnectOptions::new().journal_mode(SqliteJournalMode::Wal);
    let db = SqlitePool::connect_with(options.filename(path).create_if_missing(true)).await?;
    fill_if_new(&db).await?;
    Ok(db)
}

async fn fill_if_new(db: &SqlitePool) -> sqlx::Result<()> {
    // This takes the write lock at once, so that only one of several pods finds the file empty.
    let mut transaction = db.begin_with("BEGIN IMMEDIATE").await?;
    let query = sqlx::query_scalar("SELECT count(*) FROM sqlite_schema");
    let objects: i64 = query.fetch_one(&mut *transaction).await?;
    if objects == 0 {
        sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}

/// Each database has its own, so that a new one never gets the pages that another left in Redis.
pub async fn cache_namespace(db: &SqlitePool) -> sqlx::Result<String> {
    let site_id: String = sqlx::query_scalar("SELECT id FROM site").fetch_one(db).await?;
    Ok(format!("publishing-{site_id}"))
}
