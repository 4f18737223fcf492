//! The pages, as plain text. Each depends on whatever its reads depend on.

use axum::Extension;
use axum::extract::Path;
use cache_sqlx::Db;

use crate::error::Error;
use crate::model::{Article, Headline, Teaser};
use crate::reads;

pub async fn front(Extension(db): Extension<Db>) -> Result<String, Error> {
    let featured = reads::featured(&db).await?;
    let newest = reads::newest(&db).await?;
    let lead = featured.as_ref().map_or_else(|| "Nothing is featured today.\n".to_owned(), article_text);
    Ok(format!("{lead}\n{}", newest_text(&newest)))
}

pub async fn newest(Extension(db): Extension<Db>) -> Result<String, Error> {
    let teasers = reads::newest(&db).await?;
    Ok(newest_text(&teasers))
}

pub async fn article(Extension(db): Extension<Db>, Path(id): Path<i64>) -> Result<String, Error> {
    let article = reads::article(&db, id).await?.ok_or(Error::NotFound)?;
    Ok(article_text(&article))
}

pub async fn author(Extension(db): Extension<Db>, Path(id): Path<i64>) -> Result<String, Error> {
    let profile = reads::profile(&db, id).await?.ok_or(Error::NotFound)?;
    let lines: String = profile.headlines.iter().map(headline_line).collect();
    Ok(format!("# Articles by {}\n{lines}", profile.author.name))
}

fn article_text(article: &Article) -> String {
    format!("# {}\nby {}\n\n{}\n", article.title, article.author.name, article.body)
}

fn newest_text(teasers: &[Teaser]) -> String {
    let lines: String = teasers.iter().map(teaser_line).collect();
    format!("# Newest\n{lines}")
}

fn teaser_line(Teaser { headline, author }: &Teaser) -> String {
    format!("/articles/{}  {} ({})\n", headline.id, headline.title, author.name)
}

fn headline_line(headline: &Headline) -> String {
    format!("/articles/{}  {}\n", headline.id, headline.title)
}
