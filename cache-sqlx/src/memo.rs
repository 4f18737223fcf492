//! Something that was asked of the database, and is kept until a migration may have changed it.

use std::sync::Arc;
use std::time::Duration;

use cache_core::feed::Stamp;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The tag that any migration invalidates, after the database's prefix.
pub(crate) const MIGRATION: &str = "migration";

pub(crate) struct Memo<T>(Mutex<Option<Kept<T>>>);

struct Kept<T> {
    value: Arc<T>,
    stamp: Stamp,
    until: Option<Instant>,
}

impl<T> Memo<T> {
    pub fn get(&self) -> Option<Arc<T>> {
        let mut kept = self.0.lock();
        let kept = kept.as_mut()?;
        (kept.until.is_none_or(|until| Instant::now() < until) && kept.stamp.holds()).then(|| Arc::clone(&kept.value))
    }

    /// The stamp must be from before the question. A failure has a lifetime too, since its cause may end without a migration.
    pub fn keep(&self, value: T, stamp: Stamp, lifetime: Option<Duration>) -> Arc<T> {
        let value = Arc::new(value);
        *self.0.lock() = Some(Kept { value: Arc::clone(&value), stamp, until: lifetime.map(|it| Instant::now() + it) });
        value
    }
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}
