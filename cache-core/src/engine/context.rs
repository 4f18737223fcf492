//! What a cached call is part of, in task-locals.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use futures_util::future::BoxFuture;

use super::pod::Engine;
use super::request::Request;
use super::scope::LoadScope;
use super::warming::Warming;
use crate::invalidation::Tags;
use crate::local::Entry;

tokio::task_local! {
    static CONTEXT: Context;
    /// Set by `Cache::scope`.
    static CACHE: Arc<Engine>;
}

/// Spares a program that never sets `CACHE` the look at it. A scope's own future comes after the write.
static HAS_CACHE_SCOPES: AtomicBool = AtomicBool::new(false);

/// One task-local for both, so that a hit makes one check.
struct Context {
    /// The load that is being polled.
    load: Option<Arc<LoadScope>>,
    warming: Option<Arc<Warming>>,
}

#[inline]
pub(super) fn is_plain() -> bool {
    CONTEXT.try_with(|_| ()).is_err()
}

pub(super) fn load() -> Option<Arc<LoadScope>> {
    CONTEXT.try_with(|context| context.load.clone()).ok()?
}

pub(super) fn warming() -> Option<Arc<Warming>> {
    CONTEXT.try_with(|context| context.warming.clone()).ok()?
}

/// Inside the load of this request's key: the entry that it is to replace.
pub(crate) fn previous_value(request: &Request) -> Option<Arc<Entry>> {
    // In shadow mode no part of an answer may come from the cache.
    if request.policy.shadow {
        return None;
    }
    load()?.previous().filter(|previous| previous.fingerprint == request.id.digest.fingerprint())
}

/// Inside a load: its value has whatever dependencies the previous one had.
pub(crate) fn keep_previous_dependencies() {
    if let Some(load) = load()
        && let Some(previous) = load.previous()
    {
        load.change_inputs(|inputs| inputs.add_late(previous.fences.late()));
    }
}

/// Outside a load it does nothing, and `tags` is not called.
pub(crate) fn add_late_tags(tags: impl FnOnce() -> Tags) {
    if let Some(load) = load()
        && let Some(load) = load.nearest_cached()
        && let Some(request) = load.request()
    {
        // Making a tag's text is the user's code, so it runs before the inputs are locked.
        let tags = request.complete(tags());
        load.change_inputs(|inputs| inputs.add_completed(tags.as_ref()));
    }
}

/// The calls that a load makes are ordinary ones, even if the load itself warms.
pub(super) fn in_load<R>(load: &Arc<LoadScope>, run: impl FnOnce() -> R) -> R {
    #[cfg(test)]
    let _alone = crate::runtime::scheduler::without_preemption();
    CONTEXT.sync_scope(Context { load: Some(Arc::clone(load)), warming: None }, run)
}

pub(super) fn in_warming<F: Future>(warming: &Arc<Warming>, calls: F) -> impl Future<Output = F::Output> + use<F> {
    CONTEXT.scope(Context { load: load(), warming: Some(Arc::clone(warming)) }, calls)
}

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

/// The present load and cache scope, for code that runs on another task or thread.
#[derive(Clone)]
pub(crate) struct CarriedContext {
    /// Weak, so that a task which outlives the load is no longer part of it.
    load: Weak<LoadScope>,
    cache: Option<Arc<Engine>>,
}

impl CarriedContext {
    pub fn current() -> Self {
        Self { load: load().as_ref().map(Arc::downgrade).unwrap_or_default(), cache: scoped_cache() }
    }

    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        let run_in_load = || match self.load.upgrade() {
            Some(load) => in_load(&load, run),
            None => run(),
        };
        match &self.cache {
            Some(cache) => CACHE.sync_scope(Arc::clone(cache), run_in_load),
            None => run_in_load(),
        }
    }
}
