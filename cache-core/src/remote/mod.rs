//! The store that pods share: the [`protocol`], and its implementations on Redis and in memory.

mod checksum;
mod connection;
#[cfg(all(test, feature = "redis"))]
mod contract;
mod dependency;
mod header;
mod lease;
#[cfg(feature = "test-util")]
pub(crate) mod memory;
#[cfg(feature = "redis")]
mod message;
mod notice;
mod protocol;
#[cfg(feature = "redis")]
pub(crate) mod redis;

pub(crate) use self::checksum::{add_checksum, strip_checksum};
pub use self::connection::Connection;
pub(crate) use self::dependency::{Change, Citation, Dependency, Version};
pub(crate) use self::header::Header;
pub(crate) use self::lease::{Lease, LeaseHandle};
#[cfg(feature = "redis")]
pub(crate) use self::message::{Message, Phase};
pub(crate) use self::notice::{Effect, KeyId, Notice};
pub(crate) use self::protocol::*;
