//! From a URL to connections.
//!
//! Nothing in this crate outlives a transaction on the server: no prepared statement, setting or `LISTEN`. So
//! all of it works through PgBouncer's transaction pooling.

mod files;
mod keywords;
mod pool;
mod server;
#[cfg(feature = "tls-no-provider")]
mod tls;

pub(crate) use self::pool::Pool;
pub(crate) use self::server::{Connection, Server};
