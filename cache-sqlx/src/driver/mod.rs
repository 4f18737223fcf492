//! All that touches sqlx. It is compiled once for each release of that, and `release` has what differs.
//!
//! | File | Job |
//! |---|---|
//! | `db`, `connection`, `transaction` | the public types |
//! | `executor` | the way of one statement, through the files below |
//! | `reading` | tells the present load what the statement depends on |
//! | `analyst` | asks PostgreSQL about each new statement, and keeps the result |
//! | `replica` | finds a connection to a replica that has caught up |
//! | `follow` | the connections that read the database's log |

mod analyst;
mod connection;
mod db;
mod executor;
mod follow;
mod reading;
mod replica;
mod transaction;

pub use self::connection::{Connection, PooledConnection};
pub use self::db::Db;
pub use self::follow::install;
pub use self::transaction::Transaction;
use super::release::core::Error;
use super::release::core::connection::ConnectOptions;
use super::release::core::executor::{Execute, Executor};
use super::release::core::row::Row;
use super::release::postgres::{PgConnection, PgPool, PgRow, PgTransactionManager, Postgres};
use super::release::{self, Query};

/// The SQLSTATE. An error's message can have a value in it, so that is never logged.
fn code_of(error: &Error) -> Option<String> {
    error.as_database_error().and_then(|error| error.code()).map(String::from)
}

/// Runs SQL of our own that has no parameters, without preparing it.
async fn ask(connection: &mut PgConnection, sql: &str) -> Result<Vec<PgRow>, Error> {
    connection.fetch_all(Query::new(sql, None, false)).await
}
