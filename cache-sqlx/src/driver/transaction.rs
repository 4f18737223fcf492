//! A transaction, whose commit waits for the pods.

use std::ops::{Deref, DerefMut};

use cache_core::{CacheKey, KeyWriter};

use super::connection::Connection;
use super::release::begin_statement;
use super::release::core::transaction::TransactionManager;
use super::{Error, PgTransactionManager};

/// A transaction or a savepoint, from [`Db::begin`](super::Db::begin) or [`Connection::begin`]. As with sqlx's own, pass
/// `&mut *transaction` to a query. It is rolled back when it is dropped.
#[derive(Debug)]
pub struct Transaction<'c> {
    /// `None` once it has ended.
    held: Option<Held<'c>>,
}

#[derive(Debug)]
pub(super) enum Held<'c> {
    Owned(Connection),
    Borrowed(&'c mut Connection),
}

impl Held<'_> {
    /// Waits until every pod has applied what the connection has committed. One from the pool goes back first.
    pub async fn wait_for_pods(mut self) {
        let is_in_transaction = self.is_in_transaction();
        let follower = self.has_written.then(|| self.db.shared.follower.clone());
        self.has_written &= is_in_transaction;
        drop(self);
        if let Some(follower) = follower {
            follower.catch_up_after_write().await;
        }
    }
}

impl<'c> Transaction<'c> {
    pub(super) async fn begin(mut held: Held<'c>, statement: Option<&str>) -> Result<Self, Error> {
        if held.depth() > 0 {
            PgTransactionManager::begin(&mut held.raw, None).await?;
            return Ok(Self { held: Some(held) });
        }
        held.writers().await?;
        Self::begin_outermost(held, statement.unwrap_or("BEGIN")).await
    }

    pub(super) async fn begin_outermost(mut held: Held<'c>, statement: &str) -> Result<Self, Error> {
        let statement = begin_statement(format!("{statement}\n{}", held.db.settings.sql()));
        let load = held.db.load().filter(|_| !held.is_in_plain_transaction);
        held.began_in = load.map(|(load, _)| load.downgrade()).unwrap_or_default();
        // If a setting is refused or this is dropped, sqlx 0.8 leaves the transaction open.
        held.is_in_plain_transaction = true;
        PgTransactionManager::begin(&mut held.raw, Some(statement)).await?;
        held.is_in_plain_transaction = false;
        Ok(Self { held: Some(held) })
    }

    /// Commits it. If it has changed a watched table, this returns once no pod serves the old rows.
    ///
    /// # Errors
    ///
    /// If PostgreSQL refuses the commit, or the connection fails.
    pub async fn commit(self) -> Result<(), Error> {
        let held = self.commit_at_once().await?;
        if !held.is_in_transaction() {
            held.wait_for_pods().await;
        }
        Ok(())
    }

    pub(super) async fn commit_at_once(mut self) -> Result<Held<'c>, Error> {
        PgTransactionManager::commit(&mut self.raw).await?;
        Ok(self.held.take().expect("a transaction ends once"))
    }

    /// Rolls it back.
    ///
    /// # Errors
    ///
    /// If the connection fails.
    pub async fn rollback(self) -> Result<(), Error> {
        let mut held = self.roll_back_at_once().await?;
        held.has_written &= held.is_in_transaction();
        Ok(())
    }

    pub(super) async fn roll_back_at_once(mut self) -> Result<Held<'c>, Error> {
        PgTransactionManager::rollback(&mut self.raw).await?;
        Ok(self.held.take().expect("a transaction ends once"))
    }
}

impl Drop for Transaction<'_> {
    fn drop(&mut self) {
        if let Some(held) = &mut self.held {
            PgTransactionManager::start_rollback(&mut held.raw);
            held.has_written &= held.is_in_transaction();
        }
    }
}

impl CacheKey for Transaction<'_> {
    fn write_key(&self, key: &mut KeyWriter) {
        Connection::write_key(self, key);
    }
}

impl Deref for Transaction<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.held.as_ref().expect("a transaction that has ended is gone")
    }
}

impl DerefMut for Transaction<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        self.held.as_mut().expect("a transaction that has ended is gone")
    }
}

impl Deref for Held<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        match self {
            Self::Owned(connection) => connection,
            Self::Borrowed(connection) => connection,
        }
    }
}

impl DerefMut for Held<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        match self {
            Self::Owned(connection) => connection,
            Self::Borrowed(connection) => connection,
        }
    }
}
