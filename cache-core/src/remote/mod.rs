//! The store that pods share: the [`protocol`], and its implementations.
//!
//! Redis runs it in Lua. For any other [`store`] it is written once, in [`records`], which both the [`polled`]
//! client and the stand-in in memory use.

mod checksum;
mod connection;
#[cfg(all(test, feature = "redis"))]
mod contract;
mod control;
pub(crate) mod credentials;
mod dependency;
mod header;
mod journal;
mod lease;
#[cfg(feature = "test-util")]
pub(crate) mod memory;
#[cfg(feature = "redis")]
mod message;
mod notice;
pub(crate) mod payload;
pub(crate) mod polled;
mod protocol;
pub(crate) mod records;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod roster;
mod steps;
pub mod store;

pub use self::connection::Connection;
pub(crate) use self::control::{ControlStore, EvictionPolicy};
pub use self::credentials::Credentials;
pub(crate) use self::dependency::{Change, Citation, Dependency, Version};
pub(crate) use self::header::Header;
pub(crate) use self::lease::{Lease, LeaseHandle};
#[cfg(feature = "redis")]
pub(crate) use self::message::{Message, Phase};
pub(crate) use self::notice::{Effect, KeyId, Notice};
pub(crate) use self::protocol::*;
pub(crate) use self::roster::{CLOCK_MARGIN, LONGEST_PLACE, Listed, RollCall, Roster, TRUST_WINDOW};
pub(crate) use self::steps::{ANNOUNCEMENT_TIMEOUT, LONGEST_STEPS, MAX_STEP_ATTEMPTS};
