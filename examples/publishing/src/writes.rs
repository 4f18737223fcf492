//! The writes. Each runs to its end even if its client leaves, and then invalidates what it changed.

use cache_core::invalidates;
use sqlx::SqlitePool;
use sqlx::sqlite::SqliteQueryResult;

use crate::model::Draft;

/// Someone may have asked for the new id already, and that "not found" is cached.
#[invalidates(tags_with = |id| [format!("author:{id}")])]
pub async fn add_author(db: &SqlitePool, name: String) -> sqlx::Result<i64> {
    let query = sqlx::query("INSERT INTO authors (name) VALUES ($1)");
    let inserted = query.bind(name).execute(db).await?;
    Ok(inserted.last_insert_rowid())
}

/// It need not know where the name is shown.
#[invalidates("author:{id}")]
pub async fn rename_author(db: &SqlitePool, id: i64, name: String) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE authors SET name = $1 WHERE id = $2");
    let updated = query.bind(name).bind(id).execute(db).await?;
    require_row(&updated)
}

/// The article joins two lists. Its own tag comes from the result, since the database chooses the id.
#[invalidates("articles", "articles-by:{draft.author_id}", tags_with = |id| [format!("article:{id}")])]
pub async fn publish(db: &SqlitePool, draft: Draft) -> sqlx::Result<i64> {
    let query = sqlx::query("INSERT INTO articles (author_id, title, body) VALUES ($1, $2, $3)");
    let inserted = query.bind(draft.author_id).bind(draft.title).bind(draft.body).execute(db).await?;
    Ok(inserted.last_insert_rowid())
}

#[invalidates("article:{id}")]
pub async fn retitle(db: &SqlitePool, id: i64, title: String) -> sqlx::Result<()> {
    let query = sqlx::query("UPDATE articles SET title = $1 WHERE id = $2");
    let updated = query.bind(title).bind(id).execute(db).await?;
    require_row(&updated)
}

/// A template over a list gives a tag for each item. Every list that shows one of these articles has its
/// tag, so no list is named here.
#[invalidates("article:{ids}")]
pub async fn delete_articles(db: &SqlitePool, ids: &[i64]) -> sqlx::Result<()> {
    let mut transaction = db.begin().await?;
    for id in ids {
        sqlx::query("DELETE FROM articles WHERE id = $1").bind(id).execute(&mut *transaction).await?;
    }
    transaction.commit().await
}

#[invalidates("featured")]
pub async fn feature(db: &SqlitePool, article_id: i64) -> sqlx::Result<()> {
    sqlx::query("UPDATE site SET featured_id = $1").bind(article_id).execute(db).await?;
    Ok(())
}

fn require_row(updated: &SqliteQueryResult) -> sqlx::Result<()> {
    if updated.rows_affected() == 0 { Err(sqlx::Error::RowNotFound) } else { Ok(()) }
}
