//! The queries. Each names what its answer was built from, so a long lifetime is safe.

use cache_core::{cached, depends_on};
use sqlx::PgPool;

use crate::model::{Article, Author, Headline, Profile, Teaser};

/// The argument gives the tag, so a `None` has it too.
#[cached(sync, ttl = "1h", skip(db), tags("author:{id}"))]
async fn author(db: &PgPool, id: i64) -> sqlx::Result<Option<Author>> {
    let query = sqlx::query_scalar("SELECT name FROM authors WHERE id = $1");
    let name = query.bind(id).fetch_optional(db).await?;
    Ok(name.map(|name| Author { id, name }))
}

#[cached(sync, ttl = "1h", skip(db), tags("article:{id}"))]
pub async fn article(db: &PgPool, id: i64) -> sqlx::Result<Option<Article>> {
    let query = sqlx::query_as(
        "SELECT title, body, author_id, name
         FROM articles JOIN authors ON authors.id = author_id
         WHERE articles.id = $1",
    );
    let row = query.bind(id).fetch_optional(db).await?;
    let Some((title, body, author_id, name)) = row else { return Ok(None) };
    // Only the row says who the author is.
    depends_on(format!("author:{author_id}"));
    Ok(Some(Article { title, body, author: Author { id: author_id, name } }))
}

/// A new article is in no row yet, so the list has a tag of its own. Its rows add their authors.
#[cached(
    sync, ttl = "1h", skip(db),
    tags("articles"),
    tags_with = |teasers| teasers.iter().map(|teaser| format!("author:{}", teaser.author.id)),
)]
pub async fn newest(db: &PgPool) -> sqlx::Result<Vec<Teaser>> {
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
#[cached(sync, ttl = "1h", skip(db), tags("articles-by:{author_id}"))]
async fn by_author(db: &PgPool, author_id: i64) -> sqlx::Result<Vec<Headline>> {
    let query = sqlx::query_as("SELECT id, title FROM articles WHERE author_id = $1 ORDER BY id DESC");
    let rows = query.bind(author_id).fetch_all(db).await?;
    Ok(rows.into_iter().map(|(id, title)| Headline { id, title }).collect())
}

/// It is built from cached calls alone, so it inherits from them and needs no tag.
#[cached(sync, ttl = "1h", skip(db))]
pub async fn profile(db: &PgPool, author_id: i64) -> sqlx::Result<Option<Profile>> {
    let Some(author) = author(db, author_id).await? else { return Ok(None) };
    let headlines = by_author(db, author_id).await?;
    Ok(Some(Profile { author, headlines }))
}

/// This is not cached itself. Its tag goes to the entry that is being loaded, which is the front page.
pub async fn featured(db: &PgPool) -> sqlx::Result<Option<Article>> {
    depends_on("featured");
    let chosen: Option<i64> = sqlx::query_scalar("SELECT featured_id FROM site").fetch_one(db).await?;
    let Some(id) = chosen else { return Ok(None) };
    article(db, id).await
}
