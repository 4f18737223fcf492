//! Lets `cache-postgres` read the log over connections that are made as the pool makes its own.

use std::time::Duration;

use cache_core::Cache;
use cache_core::feed::{Follower, Options};
use cache_postgres::__private::{Driver, Row as TextRow, database_error, follow_with, install_with};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{ConnectOptions, Error, PgConnection, PgPool, PgRow, Row, ask, code_of};

/// After a failover the host's name may lead to another server, while the old one still answers.
const MAX_AGE: Duration = Duration::from_secs(60);

/// Makes the `cache` schema, or migrates that of an earlier release. Many pods may call it at once.
///
/// Call it before your migrations, since those end with `SELECT cache.watch_all('public')`.
///
/// # Errors
///
/// If the database cannot be reached, is older than PostgreSQL 14, or does not let the role create or migrate the schema.
pub async fn install(pool: &PgPool) -> Result<(), crate::Error> {
    install_with(&Borrowing(pool.clone())).await
}

pub(super) async fn follow(cache: &Cache, pool: &PgPool, options: Options) -> Result<Follower, crate::Error> {
    let own = Own { pool: pool.clone(), address: address_of(pool), idle: Mutex::default() };
    follow_with(cache, Borrowing(pool.clone()), own, options).await
}

pub(super) fn address_of(pool: &PgPool) -> String {
    let options = pool.connect_options();
    let host = options.get_socket().map_or(options.get_host().to_ascii_lowercase(), |path| path.display().to_string());
    format!("{host}:{}", options.get_port())
}

pub(super) fn database_failure(error: Error) -> crate::Error {
    let reason = error.as_database_error().map_or_else(|| error.to_string(), |refusal| refusal.message().to_owned());
    database_error(reason, code_of(&error))
}

/// Uses the user's pool.
pub(super) struct Borrowing(pub PgPool);

impl Driver for Borrowing {
    async fn run(&self, sql: &str) -> Result<Vec<TextRow>, crate::Error> {
        let mut connection = self.0.acquire().await.map_err(database_failure)?;
        texts_of(&mut connection, sql).await
    }
}

/// Has connections of its own, so that a busy pool delays no invalidation. They belong to the cache's runtime.
struct Own {
    /// Its options are read for each new connection, so a password that is rotated there applies here too.
    pool: PgPool,
    address: String,
    /// One whose call fails or is dropped does not come back here.
    idle: Mutex<Vec<(Instant, PgConnection)>>,
}

impl Driver for Own {
    async fn run(&self, sql: &str) -> Result<Vec<TextRow>, crate::Error> {
        let idle = {
            let mut idle = self.idle.lock();
            idle.retain(|(opened_at, _)| opened_at.elapsed() < MAX_AGE);
            idle.pop()
        };
        let (opened_at, mut connection) = match idle {
            Some(idle) => idle,
            None => {
                let options =
                    (*self.pool.connect_options()).clone().application_name("cache-sqlx").disable_statement_logging();
                (Instant::now(), options.connect().await.map_err(database_failure)?)
            }
        };
        let rows = texts_of(&mut connection, sql).await?;
        self.idle.lock().push((opened_at, connection));
        Ok(rows)
    }

    fn address(&self) -> Option<&str> {
        Some(&self.address)
    }
}

async fn texts_of(connection: &mut PgConnection, sql: &str) -> Result<Vec<TextRow>, crate::Error> {
    let text = |row: &PgRow, index| Ok(row.try_get_unchecked::<Option<String>, _>(index)?.unwrap_or_default());
    let texts = |row: &PgRow| (0..row.len()).map(|index| text(row, index)).collect();
    ask(connection, sql).await.and_then(|rows| rows.iter().map(texts).collect()).map_err(database_failure)
}
