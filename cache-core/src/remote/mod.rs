//! The store that pods share: the [`protocol`], and its implementations on Redis and in memory.

mod checksum;
mod connection;
#[cfg(all(test, feature = "redis"))]
mod contract;
mod lease;
#[cfg(feature = "test-util")]
pub(crate) mod memory;
mod notice;
mod protocol;
#[cfg(feature = "redis")]
pub(crate) mod redis;

pub(crate) use self::checksum::{add_checksum, strip_checksum};
pub use self::connection::Connection;
pub(crate) use self::lease::{Lease, LeaseHandle};
pub(crate) use self::notice::{Effect, FORMAT, KeyId, Notice};
pub(crate) use self::protocol::*;
