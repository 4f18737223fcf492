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
//! [`Cache::builder`] to add Redis.
#![warn(missing_docs)]
#![cfg_attr(not(feature = "redis"), allow(dead_code, reason = "the store's interface is there without a store"))]

#[allow(missing_docs, reason = "public only through `__private`")]
mod attribute;
mod builder;
mod cache;
mod clock;
mod codec;
mod config;
mod digest;
#[allow(missing_docs, reason = "public only through `__private`")]
mod engine;
mod error;
#[allow(missing_docs, reason = "public only through `__private`")]
mod failure;
mod fence;
mod health;
mod key;
mod l1;
mod l2;
mod lease;
mod lock;
mod named;
mod names;
mod notice;
mod policy;
mod scope;
mod stats;
mod tag;
mod tasks;
mod telemetry;
mod throttle;
mod trust;
mod type_info;
mod warm;
#[allow(missing_docs, reason = "public only through `__private`")]
mod window;

pub use cache_macros::{CacheKey, Tag, cached};
/// The release of the facade that the cache reports to. A recorder must be for the same one.
#[cfg(feature = "metrics")]
pub use metrics;

pub use crate::attribute::{Handle, PlainHandle};
pub use crate::builder::CacheBuilder;
pub use crate::cache::Cache;
pub use crate::codec::{Codec, CodecError, MessagePack};
pub use crate::config::Overrides;
pub use crate::engine::Value;
pub use crate::error::Error;
pub use crate::health::{Connection, Health, OnOutage};
#[cfg(feature = "normalize")]
pub use crate::key::Normalized;
pub use crate::key::{CacheKey, KeyWriter};
pub use crate::lock::{Lock, LockGuard};
pub use crate::named::Named;
pub use crate::policy::Policy;
pub use crate::stats::{Counts, Stats};
pub use crate::tag::Tag;
#[cfg(feature = "metrics")]
pub use crate::telemetry::publish_metrics;
pub use crate::warm::{KeepWarm, WarmError, WarmReport, keep_warm, warm};

/// Several pods in one test, on a stand-in for Redis that can be made to fail.
#[cfg(feature = "test-util")]
pub mod testing {
    pub use crate::l2::memory::{MemoryLink, MemoryStore};
}

/// For the macros' expansions and for `cache-tower`, which pin this crate's exact version.
#[doc(hidden)]
pub mod __private {
    pub use inventory::submit as declare;

    pub use crate::attribute::*;
    pub use crate::clock::{Millis, TEN_YEARS, millis};
    pub use crate::codec::Encoding;
    pub use crate::engine::{Answer, Hooks, Job, Loader, Look, Miss, Served, Source, Terms};
    pub use crate::failure::{Fault, Sharing, shared_load_failed};
    pub use crate::key::encode_key;
    pub use crate::names::Identity;
    pub use crate::tag::Tags;
    pub use crate::window::Lifetime;
}
