//! Copies the counters to the `metrics` facade.
//!
//! A thread publishes totals, so a hit pays nothing and a late recorder misses no count.

mod facade;
mod publisher;
mod series;
mod timings;

pub use self::publisher::publish_metrics;
pub(crate) use self::publisher::{watch_cache, watch_name};
pub(crate) use self::timings::Timings;
