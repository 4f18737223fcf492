//! Connects to PostgreSQL, and fills a new database with a few articles.

use sqlx::PgPool;

pub async fn open(url: &str) -> anyhow::Result<PgPool> {
    let db = PgPool::connect(url).await?;
    cache_sqlx::install(&db).await?;
    fill_if_new(&db).await?;
    Ok(db)
}

async fn fill_if_new(db: &PgPool) -> sqlx::Result<()> {
    let mut transaction = db.begin().await?;
    // With the lock, only one of several pods finds the database empty.
    sqlx::query("SELECT pg_advisory_xact_lock(hashtext('publishing'))").execute(&mut *transaction).await?;
    let query = sqlx::query_scalar("SELECT to_regclass('papers') IS NULL");
    let is_new: bool = query.fetch_one(&mut *transaction).await?;
    if is_new {
        sqlx::raw_sql(include_str!("schema.sql")).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}
