//! PostgreSQL for [`cache_core`]: every committed write invalidates, whoever wrote it.
//! And with [`Store`], a fleet shares its cache without Redis.
//!
//! ```no_run
//! # async fn start(cache: cache_core::Cache, url: &str) -> Result<(), cache_postgres::Error> {
//! cache_postgres::install(url).await?;
//! // In a migration: SELECT cache.watch_all('public');
//! let changes = cache_postgres::follow(&cache, url).await?;
//!
//! // After a write that every pod must see at once:
//! changes.catch_up().await?;
//! # Ok(()) }
//! ```
//!
//! The crate opens its own connections, so it does not matter which driver the program uses. It takes a URL or
//! `key=value` settings as `psql` does, and fills in what they lack from `PGHOST`, `PGPASSWORD` and their like.
#![warn(missing_docs)]

mod connection;
mod error;
mod follow;
mod store;

pub use crate::error::Error;
pub use crate::follow::{Changes, FOLLOW_SQL, Follow, follow, install};
pub use crate::store::{STORE_SQL, Store};

/// For cache-sqlx, which pins this crate's exact version.
#[doc(hidden)]
pub mod __private {
    pub use crate::follow::{Driver, Row, follow_with, install_with};

    pub fn database_error(reason: String, code: Option<String>) -> crate::Error {
        crate::Error::Database { reason, code }
    }
}
