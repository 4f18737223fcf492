//! The queries. A write to a row that one has read invalidates it, so a long lifetime is safe.
//!
//! None names the tenant. That is in `db`, and so it is in each key.

use cache_core::cached;
use cache_sqlx::Db;

use crate::model::{Article, Author, Headline, Profile, Teaser};

#[cached(sync, ttl = "1h")]
async fn author(db: &Db, id: i64) -> sqlx::Result<Option<Author>> {
    let query = sqlx::query_scalar("SELECT name FROM authors WHERE id = $1");
    let name = query.bind(id).fetch_optional(db).await?;
    Ok(name.map(|name| Author { id, name }))
}

/// It depends on one row of each table.
#[cached(sync, ttl = "1h")]
pub async fn article(db: &Db, id: i64) -> sqlx::Result<Option<Article>> {
    let query = sqlx::query_as(
        "SELECT title, body, author_id, name
         FROM articles JOIN authors ON authors.id = author_id
         WHERE articles.id = $1",
    );
    let row = query.bind(id).fetch_optional(db).await?;
    Ok(row.map(|(title, body, id, name)| Article { title, body, author: Author { id, name } }))
}

/// It depends on all of the tenant's articles and their authors.
#[cached(sync, ttl = "1h")]
pub async fn newest(db: &Db) -> sqlx::Result<Vec<Teaser>> {
    let query = sqlx::query_as(
        "SELECT articles.id, title, author_id, name
         FROM articles JOIN authors ON authors.id = author_id
         ORDER BY articles.id DESC LIMIT 3",
    );
    let rows = query.fetch_all(db).await?;
    let teaser = |(id, title, author_id, name)| Teaser {
        headline: Headline { id, title },
        author: Author { id: author_id, name },
    };
    Ok(rows.into_iter().map(teaser).collect())
}

/// It holds no name, so it outlasts a renaming.
#[cached(sync, ttl = "1h")]
async fn by_author(db: &Db, author_id: i64) -> sqlx::Result<Vec<Headline>> {
    let query = sqlx::query_as("SELECT id, title FROM articles WHERE author_id = $1 ORDER BY id DESC");
    let rows = query.bind(author_id).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(id, title)| Headline { id, title }).collect())
}

/// It inherits from its cached calls.
#[cached(sync, ttl = "1h")]
pub async fn profile(db: &Db, author_id: i64) -> sqlx::Result<Option<Profile>> {
    let Some(author) = author(db, author_id).await? else { return Ok(None) };
    let headlines = by_author(db, author_id).await?;
    Ok(Some(Profile { author, headlines }))
}

/// This is not cached itself. Its query counts for the entry that is being loaded, which is the front page.
pub async fn featured(db: &Db) -> sqlx::Result<Option<Article>> {
    let chosen: Option<i64> = sqlx::query_scalar("SELECT featured_id FROM papers").fetch_one(db).await?;
    let Some(id) = chosen else { return Ok(None) };
    article(db, id).await
}
