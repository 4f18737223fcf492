//! The cache that `Cache::scope` has set for the present task.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;

use super::state::Engine;

tokio::task_local! {
    static CACHE: Arc<Engine>;
}

/// Spares a program that never sets `CACHE` the look at it. A scope's own future comes after the write.
static HAS_CACHE_SCOPES: AtomicBool = AtomicBool::new(false);

#[inline]
pub(crate) fn scoped_cache() -> Option<Arc<Engine>> {
    if HAS_CACHE_SCOPES.load(Relaxed) { CACHE.try_with(Arc::clone).ok() } else { None }
}

pub(crate) fn in_cache_scope<F: Future>(engine: Arc<Engine>, future: F) -> impl Future<Output = F::Output> {
    HAS_CACHE_SCOPES.store(true, Relaxed);
    CACHE.scope(engine, future)
}

/// Carries a cache scope, if there is one, to wherever `future` runs.
pub(crate) fn carry_cache_scope<'a, T: 'a>(scope: Option<Arc<Engine>>, future: BoxFuture<'a, T>) -> BoxFuture<'a, T> {
    match scope {
        Some(engine) => Box::pin(in_cache_scope(engine, future)),
        None => future,
    }
}

/// The same for a closure.
pub(crate) fn with_cache_scope<R>(scope: Option<&Arc<Engine>>, run: impl FnOnce() -> R) -> R {
    match scope {
        Some(engine) => CACHE.sync_scope(Arc::clone(engine), run),
        None => run(),
    }
}
