//! The trait for a store other than Redis.
//!
//! A [`Store`] keeps records under keys, and can do two things: read several, and write one if it has not
//! changed. The cache builds leases, tags, locks and notices on that. The crates for PostgreSQL, SQLite,
//! Memcached and DynamoDB have such stores. To check one of your own, run `conformance::check`, which needs the feature `test-util`.

mod clock;
#[cfg(feature = "test-util")]
pub mod conformance;
mod error;
mod interface;

pub use self::clock::PodClock;
pub use self::error::StoreError;
pub(crate) use self::error::StoreErrorKind;
pub use self::interface::{Record, Snapshot, Store, Swap};
#[doc(hidden)]
pub use super::credentials::CredentialSource;
