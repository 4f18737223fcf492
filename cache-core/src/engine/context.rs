//! What a cached call is part of.

use std::sync::Arc;

use tokio::task::futures::TaskLocalFuture;

use super::Warming;
use super::flight::Flight;

tokio::task_local! {
    static CONTEXT: Context;
}

/// One task-local for both, so that a hit makes one check.
pub(super) struct Context {
    /// The flight whose load is being polled.
    flight: Option<Arc<Flight>>,
    warming: Option<Arc<Warming>>,
}

impl Context {
    #[inline]
    pub fn is_plain() -> bool {
        CONTEXT.try_with(|_| ()).is_err()
    }
}

impl Flight {
    pub(super) fn current() -> Option<Arc<Self>> {
        CONTEXT.try_with(|context| context.flight.clone()).ok()?
    }

    /// The calls that a load makes are ordinary ones, even if the load itself warms.
    pub(super) fn around<F: Future>(self: &Arc<Self>, load: F) -> TaskLocalFuture<Context, F> {
        CONTEXT.scope(Context { flight: Some(Arc::clone(self)), warming: None }, load)
    }
}

impl Warming {
    pub(super) fn current() -> Option<Arc<Self>> {
        CONTEXT.try_with(|context| context.warming.clone()).ok()?
    }

    pub(super) fn around<F: Future>(self: &Arc<Self>, calls: F) -> TaskLocalFuture<Context, F> {
        CONTEXT.scope(Context { flight: Flight::current(), warming: Some(Arc::clone(self)) }, calls)
    }
}
