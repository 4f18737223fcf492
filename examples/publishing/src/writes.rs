//! The writes. None of them invalidates, and each returns only when no pod serves what it has changed.

use cache_sqlx::Db;
use sqlx::postgres::PgQueryResult;

use crate::model::Draft;

pub async fn add_author(db: &Db, name: String) -> sqlx::Result<i64> {
    let query = sqlx::query_scalar("INSERT INTO authors (name) VALUES ($1) RETURNING id");
    query.bind(name).fetch_one(db).await
}

pub async fn rename_author(db: &Db, id: i64, name: String) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE authors SET name = $1 WHERE id = $2");
    let updated = query.bind(name).bind(id).execute(db).await?;
    require_row(&updated)
}

pub async fn publish(db: &Db, draft: Draft) -> sqlx::Result<i64> {
    let query = sqlx::query_scalar("INSERT INTO articles (author_id, title, body) VALUES ($1, $2, $3) RETURNING id");
    query.bind(draft.author_id).bind(draft.title).bind(draft.body).fetch_one(db).await
}

pub async fn retitle(db: &Db, id: i64, title: String) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE articles SET title = $1 WHERE id = $2");
    let updated = query.bind(title).bind(id).execute(db).await?;
    require_row(&updated)
}

pub async fn delete_articles(db: &Db, ids: &[i64]) -> sqlx::Result<()> {
    sqlx::query("DELETE FROM articles WHERE id = ANY ($1)").bind(ids).execute(db).await?;
    Ok(())
}

pub async fn feature(db: &Db, article_id: i64) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE papers SET featured_id = id FROM articles WHERE id = $1");
    require_row(&query.bind(article_id).execute(db).await?)
}

fn require_row(updated: &PgQueryResult) -> sqlx::Result<()> {
    if updated.rows_affected() == 0 { Err(sqlx::Error::RowNotFound) } else { Ok(()) }
}
