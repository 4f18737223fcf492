//! An async cache that stops stampedes: one load per fleet, stale values while it refreshes,
//! invalidation that wins every race, and keys that the compiler checks.
//!
//! ```
//! use cache_core::{Cache, cached};
//!
//! #[cached(sync, ttl = "45s", jitter = "15s", stale = "15m", tags("product:{id}"))]
//! async fn title(id: u64) -> anyhow::Result<String> {
//!     Ok(format!("product {id}"))
//! }
//!
//! # #[tokio::main] async fn main() -> anyhow::Result<()> {
//! assert_eq!(title(42).await?, "product 42");
//! Cache::global().invalidate_tag("product:42").await?;
//! # Ok(()) }
//! ```
//!
//! Start with [`cached`] for a function, [`Cache::named`] for the plain API, and
//! [`Cache::builder`] to add Redis or another store.
#![warn(missing_docs)]
#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "parts of the protocol serve only Redis"))]

// Each module may use only those below it. `ARCHITECTURE.md` says what each is for.
#[allow(missing_docs, reason = "public only through `__private`")]
mod macro_support;

pub mod feed;

pub mod fleet;

mod api;

pub mod raw;

mod explain;

mod engine;

mod locks;

mod control;

mod invalidation;

mod local;

mod admission;

mod remote;

mod value;

mod observe;

mod time;

mod key;

mod runtime;

mod error;

pub use cache_macros::{CacheKey, Tag, cached, invalidates};
/// The release of the facade that the cache reports to. A recorder must be for the same one.
#[cfg(feature = "metrics")]
pub use metrics;

pub use crate::api::{
    Cache, CacheBuilder, Health, KeepWarm, LoadContext, Lock, LockGuard, Named, WarmError, WarmReport, block_on,
    depends_on, depends_on_tables, keep_warm, spawn, warm,
};
pub use crate::engine::OnOutage;
pub use crate::error::Error;
pub use crate::explain::{Explanation, Incident, LeaseHolder, ValueState};
pub use crate::invalidation::{Confirm, Tag};
#[cfg(feature = "normalize")]
pub use crate::key::Normalized;
pub use crate::key::{CacheKey, KeyWriter};
pub use crate::local::{Mode, Removal, RemovalCause};
pub use crate::macro_support::{Handle, PlainHandle};
#[cfg(any(feature = "metrics", feature = "metrics-024"))]
pub use crate::observe::publish_metrics;
pub use crate::observe::{Counts, Stats};
pub use crate::remote::Connection;
pub use crate::remote::Credentials;
pub use crate::remote::store;
pub use crate::time::{Overrides, Policy};
pub use crate::value::{Codec, CodecError, MessagePack, Value};

/// Several pods in one test, on a stand-in for Redis that can be made to fail.
#[cfg(feature = "test-util")]
pub mod testing {
    pub use crate::remote::memory::{MemoryLink, MemoryStore};
}

/// For the expansions of cache-macros, which pins this crate's exact version.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit as declare;

    pub use crate::api::{CallersRuntime, Declaration, Declared};
    pub use crate::macro_support::*;
}
