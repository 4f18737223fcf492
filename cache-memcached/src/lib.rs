//! A store for [`cache_core`] in Memcached 1.6 or later.
//!
//! ```no_run
//! # fn main() -> anyhow::Result<()> {
//! let store = cache_memcached::Store::new("memcached://cache-1:11211,cache-2:11211")?;
//! let cache = cache_core::Cache::builder().store(store).build()?;
//! # Ok(()) }
//! ```
#![warn(missing_docs)]

mod connection;
mod server;
mod store;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod url;

pub use crate::store::Store;
pub use crate::url::Error;
