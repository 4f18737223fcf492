//! A store for [`cache_core`] in one SQLite file, which the processes of one host share.
//!
//! ```
//! use cache_core::Cache;
//!
//! # fn main() -> anyhow::Result<()> {
//! # let directory = tempfile::tempdir()?;
//! # let path = directory.path().join("cache.db");
//! let cache = Cache::builder().store(cache_sqlite::Store::new(path)?).build()?;
//! # Ok(()) }
//! ```
//!
//! The file must be on a local disk, since SQLite's write-ahead log does not work over a network. On Linux, a
//! file on a network file system is refused.
#![warn(missing_docs)]

mod access;
mod error;
mod eviction;
mod file;
mod mounts;
mod recent;
mod records;
mod repair;
mod store;
mod worker;

pub use crate::error::Error;
pub use crate::store::Store;
