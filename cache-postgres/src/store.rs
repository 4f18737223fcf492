//! A store in one table. `sql/store.sql` is the other half.

use std::collections::HashMap;
use std::fmt;
use std::time::{Duration, SystemTime};

use cache_core::Credentials;
use cache_core::store::{CredentialSource, Record, Snapshot, StoreError, Swap};
use tokio_postgres::Row;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{FromSql, ToSql, Type};

use crate::connection::{Pool, Server};
use crate::error::Error;

/// What a [`Store`] runs to make its table, for a migration of your own. It is one statement, and safe to repeat.
pub const STORE_SQL: &str = include_str!("../sql/store.sql");

/// At a stricter level, a pod that had to wait for another would not see what that one made.
const SETUP: &str = concat!(
    "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; ",
    include_str!("../sql/store.sql"),
    "SET LOCAL lock_timeout = '1s';",
    include_str!("../sql/store_restart.sql")
);

const LISTEN: &str = "LISTEN cache_store";

const DEFAULT_CONNECTIONS: usize = 4;

/// Where the role's default level is stricter than READ COMMITTED, a swap that loses a race fails, and is run again.
const MAX_ATTEMPTS: usize = 50;

/// Someone has to put these right.
const DENIALS: [SqlState; 5] = [
    SqlState::INVALID_PASSWORD,
    SqlState::INVALID_AUTHORIZATION_SPECIFICATION,
    SqlState::INVALID_CATALOG_NAME,
    SqlState::INSUFFICIENT_PRIVILEGE,
    SqlState::DUPLICATE_TABLE,
];

/// Lets a fleet share its cache through PostgreSQL, with no Redis.
///
/// ```no_run
/// # fn start(url: &str) -> anyhow::Result<()> {
/// let cache = cache_core::Cache::builder().store(cache_postgres::Store::new(url)?).build()?;
/// # Ok(()) }
/// ```
///
/// It makes the table `cache.store` if that is missing. Each call is one statement, so no connection is held
/// during a load.
pub struct Store {
    pool: Pool,
}

impl Store {
    /// It connects only once a cache uses it, so it succeeds while the database is down.
    ///
    /// # Errors
    ///
    /// [`Error::Url`], which names what is wrong with the URL.
    pub fn new(url: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { pool: Pool::new(Server::parse(url.as_ref())?, DEFAULT_CONNECTIONS, vec![SETUP]) })
    }

    /// As [`new`](Self::new), but it never makes the table. It is for a tool, whose URL may be mistyped.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn existing(url: impl AsRef<str>) -> Result<Self, Error> {
        Ok(Self { pool: Pool::new(Server::parse(url.as_ref())?, DEFAULT_CONNECTIONS, Vec::new()) })
    }

    /// The most connections that it opens: 4 by default, and at least 1. It keeps to one while the server has under a quarter of
    /// its own left.
    #[must_use]
    pub fn max_connections(self, connections: usize) -> Self {
        Self { pool: self.pool.resized(connections.max(1)) }
    }

    /// Has the pods wake each other with `LISTEN` and `NOTIFY`, so that they hear of an invalidation at once and poll less.
    ///
    /// Give it to every pod. It takes no further connection, but does not work through transaction pooling.
    #[must_use]
    pub fn listen(mut self) -> Self {
        self.pool.setup.push(LISTEN);
        self
    }

    /// Takes the role and its password from a provider, as [`Follow::credentials`](crate::Follow::credentials) does.
    #[must_use]
    pub fn credentials<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.pool.server.credentials = Some(CredentialSource::new(provider));
        self
    }

    /// The statement has no name, so it takes one round trip and works through PgBouncer.
    async fn query(&self, sql: &str, parameters: &[(&(dyn ToSql + Sync), Type)]) -> Result<Vec<Row>, StoreError> {
        let connection = self.pool.borrow().await.map_err(store_error)?;
        let mut result = connection.client().query_typed(sql, parameters).await;
        for _ in 1..MAX_ATTEMPTS {
            if !result.as_ref().is_err_and(|error| error.code() == Some(&SqlState::T_R_SERIALIZATION_FAILURE)) {
                break;
            }
            result = connection.client().query_typed(sql, parameters).await;
        }
        connection.finish(result).map_err(store_error)
    }
}

impl cache_core::store::Store for Store {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let rows = self.query("SELECT * FROM cache.store_read($1)", &[(&keys, Type::TEXT_ARRAY)]).await?;
        let mut now = SystemTime::UNIX_EPOCH;
        let mut found = HashMap::new();
        for row in &rows {
            let token = column::<i64>(row, 1)?.cast_unsigned();
            match column::<Option<&str>>(row, 0)? {
                Some(key) => _ = found.insert(key, Record::new(token, column(row, 2)?)),
                None => now += Duration::from_millis(token),
            }
        }
        Ok(Snapshot::new(now, keys.iter().map(|key| found.remove(key.as_str())).collect()))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        let keys = Vec::from_iter(swaps.iter().map(Swap::key));
        let (tokens, contents, lifetimes): (Vec<_>, Vec<_>, Vec<_>) = swaps.iter().map(columns_of).collect();
        let mut parameters: Vec<(&(dyn ToSql + Sync), Type)> = vec![
            (&keys, Type::TEXT_ARRAY),
            (&tokens, Type::INT8_ARRAY),
            (&contents, Type::BYTEA_ARRAY),
            (&lifetimes, Type::INT8_ARRAY),
        ];
        // All pods of a namespace watch the same key.
        let watched = self.pool.server.notifications.payload.get();
        let sql = match watched.filter(|key| keys.contains(&key.as_str())) {
            Some(key) => {
                parameters.push((key, Type::TEXT));
                "SELECT made FROM cache.store_swap($1, $2, $3, $4) AS made, pg_catalog.pg_notify('cache_store', $5)"
            }
            None => "SELECT cache.store_swap($1, $2, $3, $4)",
        };
        let mut made = vec![false; swaps.len()];
        for row in self.query(sql, &parameters).await? {
            // SQL counts from 1.
            let index = usize::try_from(column::<i64>(&row, 0)? - 1).ok();
            if let Some(made) = index.and_then(|index| made.get_mut(index)) {
                *made = true;
            }
        }
        Ok(made)
    }

    async fn changed(&self, key: &str) {
        let notifications = &self.pool.server.notifications;
        if self.pool.setup.contains(&LISTEN) {
            notifications.payload.get_or_init(|| key.to_owned());
        }
        notifications.arrived.notified().await;
    }

    async fn sweep(&self) -> Result<(), StoreError> {
        while let [row] = &self.query("SELECT cache.store_sweep()", &[]).await?[..]
            && column(row, 0)?
        {}
        Ok(())
    }
}

/// The token, the content and the lifetime, as `cache.store_swap` takes them.
fn columns_of(swap: &Swap) -> (Option<i64>, Option<&[u8]>, i64) {
    let millis = |ttl: &Duration| i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX).min(i64::MAX / 2);
    match swap {
        Swap::Insert { bytes, ttl, .. } => (None, Some(bytes), millis(ttl)),
        Swap::Replace { token, bytes, ttl, .. } => (Some(token.cast_signed()), Some(bytes), millis(ttl)),
        Swap::Delete { .. } => (None, None, 0),
    }
}

fn column<'a, T: FromSql<'a>>(row: &'a Row, index: usize) -> Result<T, StoreError> {
    row.try_get(index).map_err(|error| store_error(Error::from_driver(error)))
}

fn store_error(error: Error) -> StoreError {
    let has = |state: &SqlState| error.code() == Some(state.code());
    if has(&SqlState::INSUFFICIENT_PRIVILEGE) {
        StoreError::denied(format_args!(
            "{error}. `cache_postgres::STORE_SQL` has the table and the grants that it needs"
        ))
    } else if DENIALS.iter().any(has) {
        StoreError::denied(error)
    } else {
        StoreError::outage(error)
    }
}

/// Shows no URL, since one may hold a password.
impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").finish_non_exhaustive()
    }
}
