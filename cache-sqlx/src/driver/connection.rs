//! One connection, and what it knows of its transaction.

use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use cache_core::feed::WeakLoad;
use cache_core::{CacheKey, KeyWriter};

use super::db::Db;
use super::release::core::pool::PoolConnection;
use super::release::core::transaction::TransactionManager;
use super::transaction::{Held, Transaction};
use super::{Error, PgTransactionManager, Postgres, Row, ask};
use crate::memo::MIGRATION;
use crate::text::Writers;

const WRITERS_SQL: &str = include_str!("../../sql/writers.sql");

/// A connection of a [`Db`], which a [`PooledConnection`] and a [`Transaction`] both point to. `&mut Connection` is an executor.
///
/// As an argument of a cached function it counts as its `Db` does, and in a transaction the call runs uncached.
pub struct Connection {
    pub(super) raw: PoolConnection<Postgres>,
    pub(super) db: Db,
    /// Whether it is in a transaction that sqlx does not count, or may be.
    pub(super) is_in_plain_transaction: bool,
    /// Whether it may have changed a watched table since it last waited for the pods.
    pub(super) has_written: bool,
    /// The load in which its transaction began. Only that load knows that the snapshot is no older than itself.
    pub(super) began_in: WeakLoad,
}

/// A connection from [`Db::acquire`]. It goes back to the pool when it is dropped.
#[derive(Debug)]
pub struct PooledConnection(pub(super) Connection);

impl Connection {
    pub(super) fn new(raw: PoolConnection<Postgres>, db: Db) -> Self {
        Self { raw, db, is_in_plain_transaction: false, has_written: false, began_in: WeakLoad::default() }
    }

    /// Begins a transaction, or a savepoint inside one.
    ///
    /// # Errors
    ///
    /// If the connection fails, or PostgreSQL refuses a setting.
    pub async fn begin(&mut self) -> Result<Transaction<'_>, Error> {
        Transaction::begin(Held::Borrowed(self), None).await
    }

    /// Whether a transaction is open, be it from `begin` or from plain SQL.
    pub fn is_in_transaction(&self) -> bool {
        self.is_in_plain_transaction || self.depth() > 0
    }

    pub(super) fn depth(&self) -> usize {
        PgTransactionManager::get_transaction_depth(&self.raw)
    }

    /// `None` after a migration, in a transaction. A query of ours would give that its snapshot too soon.
    pub(super) async fn writers(&mut self) -> Result<Option<Arc<Writers>>, Error> {
        let shared = &self.db.shared;
        let known = shared.writers.get();
        if known.is_some() || self.is_in_transaction() {
            return Ok(known);
        }
        let stamp = shared.follower.stamp().with([shared.tag_prefix.clone() + MIGRATION]);
        let mut writers = Writers::default();
        for row in ask(&mut self.raw, WRITERS_SQL).await? {
            let names = if row.try_get::<&str, _>(0)? == "quiet" { &mut writers.quiet } else { &mut writers.writing };
            names.insert(row.try_get(1)?);
        }
        Ok(Some(shared.writers.keep(writers, stamp, None)))
    }
}

/// The pool would hand the open transaction to its next user.
impl Drop for Connection {
    fn drop(&mut self) {
        if self.is_in_plain_transaction {
            self.raw.close_on_drop();
        }
    }
}

impl CacheKey for Connection {
    fn write_key(&self, key: &mut KeyWriter) {
        self.db.write_key(key);
        if self.is_in_transaction() {
            key.note_transaction();
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("is_in_transaction", &self.is_in_transaction()).finish_non_exhaustive()
    }
}

impl CacheKey for PooledConnection {
    fn write_key(&self, key: &mut KeyWriter) {
        self.0.write_key(key);
    }
}

impl Deref for PooledConnection {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.0
    }
}

impl DerefMut for PooledConnection {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.0
    }
}
