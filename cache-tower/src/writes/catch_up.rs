//! Waiting for the pods to apply a followed database's changes, in a way that cannot fail a write.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use cache_core::Cache;
use tokio::time::timeout;

/// `catch_up` gives up after 10 s. While it keeps failing, a write waits only this long for it.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(500);

#[derive(Clone, Debug)]
pub(crate) struct CatchUp {
    pub cache: Cache,
    has_failed: Arc<AtomicBool>,
}

impl CatchUp {
    pub fn new(cache: Cache) -> Self {
        Self { cache, has_failed: Arc::default() }
    }

    pub async fn wait(&self) {
        let patience = if self.has_failed.load(Relaxed) { PATIENCE_AFTER_FAILURE } else { Duration::MAX };
        let has_failed = !matches!(timeout(patience, self.cache.catch_up()).await, Ok(Ok(())));
        if !self.has_failed.swap(has_failed, Relaxed) && has_failed {
            tracing::warn!("writes are answered before the pods have applied them, since the cache cannot catch up");
        }
    }
}
