//! What the publisher of metrics reads from the rest of the cache.
#![cfg_attr(
    not(any(feature = "metrics", feature = "metrics-024")),
    allow(dead_code, reason = "nothing reads them without the feature")
)]

use std::sync::Arc;
use std::time::Duration;

use super::stats::Counts;
use super::totals::Totals;

/// One cache.
pub(crate) trait CacheSource: Send + Sync {
    fn entries(&self) -> usize;
    fn open_breakers(&self) -> usize;
    /// `None` if it follows no database.
    fn lag(&self) -> Option<Duration>;
    fn feed_problem(&self) -> Option<Arc<str>>;
    fn totals(&self) -> &Totals;
}

/// One name in one cache.
pub(crate) trait NameSource: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn counts(&self) -> Counts;
    /// A histogram stays with the recorder that it came from, which may have been none.
    fn attach_to_recorder(&self);
}
