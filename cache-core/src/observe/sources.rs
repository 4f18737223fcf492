//! What the publisher of metrics reads from the rest of the cache.
#![cfg_attr(not(feature = "metrics"), allow(dead_code, reason = "nothing reads them without the feature"))]

use std::sync::Arc;

use super::stats::Counts;

/// One cache.
pub(crate) trait CacheSource: Send + Sync {
    fn entries(&self) -> usize;
    fn open_breakers(&self) -> usize;
}

/// One name in one cache.
pub(crate) trait NameSource: Send + Sync {
    fn name(&self) -> &Arc<str>;
    fn counts(&self) -> Counts;
    /// A histogram stays with the recorder that it came from, which may have been none.
    fn attach_to_recorder(&self);
}
