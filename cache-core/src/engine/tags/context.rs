//! The load or the warming that the present code is part of.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::{Arc, OnceLock, Weak};

use super::scope::LoadScope;
use crate::engine::flight::shared::Flight;
use crate::engine::pod::scoped::{scoped_cache, with_cache_scope};
use crate::engine::pod::state::Engine;
use crate::engine::request::description::Request;
use crate::engine::request::warming::Warming;
use crate::invalidation::Tags;
use crate::local::Entry;

scoped_tls::scoped_thread_local!(static CONTEXT: Context);

/// It is set during each poll. One thread-local has both parts, so that a hit makes one check.
#[derive(Default)]
pub(crate) struct Context {
    /// The load that is being polled.
    scope: OnceLock<Arc<LoadScope>>,
    /// What that scope is made from when it is first needed. Most loads make no cached call, and never need it.
    unmade: Option<UnmadeScope>,
    warming: Option<Arc<Warming>>,
}

struct UnmadeScope {
    request: Arc<Request>,
    flight: Arc<Flight>,
    outer: Option<Arc<LoadScope>>,
}

impl Context {
    /// For the load of one flight. `outer` is the load that made the call.
    pub fn of_flight(request: &Arc<Request>, flight: &Arc<Flight>, outer: Option<Arc<LoadScope>>) -> Self {
        let unmade = UnmadeScope { request: Arc::clone(request), flight: Arc::clone(flight), outer };
        Self { unmade: Some(unmade), ..Self::default() }
    }

    /// The calls that a load makes are ordinary ones, even if the load itself warms.
    pub fn of_scope(scope: Arc<LoadScope>) -> Self {
        Self { scope: scope.into(), ..Self::default() }
    }

    /// `None` if nothing inside the load has needed it.
    pub fn scope_so_far(&self) -> Option<&Arc<LoadScope>> {
        self.scope.get()
    }

    /// Runs a piece of the load.
    #[inline]
    pub fn enter<R>(&self, run: impl FnOnce() -> R) -> R {
        #[cfg(test)]
        let _alone = crate::runtime::scheduler::without_preemption();
        CONTEXT.set(self, run)
    }

    fn load(&self) -> Option<Arc<LoadScope>> {
        let Some(UnmadeScope { request, flight, outer }) = &self.unmade else { return self.scope.get().cloned() };
        let scope = self.scope.get_or_init(|| {
            let scope = LoadScope::new(request.engine.id, outer.clone());
            scope.add(request, flight);
            scope
        });
        Some(Arc::clone(scope))
    }
}

#[inline]
pub(crate) fn is_plain() -> bool {
    !CONTEXT.is_set()
}

pub(crate) fn load() -> Option<Arc<LoadScope>> {
    if is_plain() { None } else { CONTEXT.with(Context::load) }
}

pub(crate) fn warming() -> Option<Arc<Warming>> {
    if is_plain() { None } else { CONTEXT.with(|context| context.warming.clone()) }
}

/// Runs calls that are to fill the cache. `None` if they take too long.
pub(crate) async fn run_warming<F: Future>(warming: &Arc<Warming>, calls: impl FnOnce() -> F) -> Option<F::Output> {
    let context = Context { warming: Some(Arc::clone(warming)), ..load().map(Context::of_scope).unwrap_or_default() };
    let mut calls = pin!(async { calls().await });
    tokio::select! {
        biased;
        output = poll_fn(|task| context.enter(|| calls.as_mut().poll(task))) => Some(output),
        () = warming.until_overdue() => None,
    }
}

/// Inside the load of this request's key: the entry that it is to replace.
pub(crate) fn previous_value(request: &Request) -> Option<Arc<Entry>> {
    // In shadow mode no part of an answer may come from the cache.
    if request.policy.shadow {
        return None;
    }
    load()?.previous().filter(|previous| previous.fingerprint() == request.id.digest.fingerprint())
}

/// Inside a load: its value has whatever dependencies the previous one had.
pub(crate) fn keep_previous_dependencies() {
    if let Some(load) = load()
        && let Some(previous) = load.previous()
    {
        load.change_inputs(|inputs| inputs.add_late(previous.dependencies().late()));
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
        with_cache_scope(self.cache.as_ref(), || match self.load.upgrade() {
            Some(load) => Context::of_scope(load).enter(run),
            None => run(),
        })
    }
}
