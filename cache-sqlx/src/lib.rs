//! A [`Db`] takes the place of sqlx's `PgPool`. Cached code then depends on the rows that its queries read, with no tags.
//!
//! ```no_run
//! use cache_core::{Cache, cached};
//! use cache_sqlx::Db;
//!
//! #[cached(sync, ttl = "1h")]
//! async fn byline(db: &Db, slug: &str) -> sqlx::Result<Option<(String, String)>> {
//!     sqlx::query_as("SELECT title, name FROM articles JOIN users ON users.id = author_id WHERE slug = $1")
//!         .bind(slug)
//!         .fetch_optional(db)
//!         .await
//! }
//!
//! # async fn start(pool: sqlx::PgPool) -> anyhow::Result<()> {
//! cache_sqlx::install(&pool).await?;
//! // At the end of each migration: SELECT cache.watch_all('public');
//! let db = Db::new(&Cache::global(), pool).await?;
//!
//! byline(&db, "hello").await?;
//! // When this returns, no pod serves the old name.
//! sqlx::query("UPDATE users SET name = 'Ada' WHERE id = 1").execute(&db).await?;
//! # Ok(()) }
//! ```
//!
//! What a load reads through a `Db` either invalidates it, or keeps it from being stored. The log then says why.
//!
//! For sqlx 0.8, turn off the default features and turn on `sqlx-08`. The same items are then in the module `sqlx_08`.
#![warn(missing_docs)]
#![cfg(any(feature = "sqlx", feature = "sqlx-08"))]

mod analysis;
mod memo;
mod settings;
mod text;

#[cfg(feature = "sqlx-08")]
pub mod sqlx_08;
#[cfg(feature = "sqlx")]
mod sqlx_09;

pub use cache_postgres::Error;

#[cfg(feature = "sqlx")]
pub use crate::sqlx_09::{Connection, Db, PooledConnection, Transaction, install};
