//! Counters, metrics and the rate of warnings.

#[cfg(any(feature = "metrics", feature = "metrics-024"))]
mod metrics;
#[cfg(not(any(feature = "metrics", feature = "metrics-024")))]
mod silent;
mod slow_pods;
mod sources;
mod statements;
mod stats;
mod throttle;
mod totals;

#[cfg(any(feature = "metrics", feature = "metrics-024"))]
pub use self::metrics::publish_metrics;
#[cfg(any(feature = "metrics", feature = "metrics-024"))]
pub(crate) use self::metrics::{Timings, watch_cache, watch_name};
#[cfg(not(any(feature = "metrics", feature = "metrics-024")))]
pub(crate) use self::silent::{Timings, watch_cache, watch_name};
pub(crate) use self::sources::{CacheSource, NameSource};
pub use self::statements::Statement;
pub(crate) use self::stats::Counters;
pub use self::stats::{Counts, Stats};
pub(crate) use self::throttle::Throttle;
pub(crate) use self::totals::Totals;
