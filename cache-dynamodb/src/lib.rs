//! A store for [`cache_core`] in one DynamoDB table.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let store = cache_dynamodb::Store::new("cache")?;
//! let cache = cache_core::Cache::builder().store(store).build()?;
//! # Ok(()) }
//! ```
//!
//! It is tested against `moto`, and has not been run on AWS itself.
#![warn(missing_docs)]

mod client;
mod items;
mod retry;
mod store;
mod table;
mod url;

/// The SDK whose client [`Store::client`] takes.
pub use aws_sdk_dynamodb;

pub use crate::store::Store;
pub use crate::url::Error;
