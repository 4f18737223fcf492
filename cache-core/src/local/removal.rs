//! Tells the user's listener of the values that leave memory.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use super::entry::Entry;
use super::history::Reason;
use super::status::INVALIDATED;
use crate::runtime::UserValue;
use crate::time::{Tick, Window};
use crate::value::Hook;

/// A value that has left memory, for [`CacheBuilder::on_removal`](crate::CacheBuilder::on_removal).
pub struct Removal {
    entry: Arc<Entry>,
    cause: RemovalCause,
}

/// Why a value left memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RemovalCause {
    /// It made room under `max_entries` or `max_bytes`.
    Evicted,
    /// Its lifetime and its windows had passed.
    Expired,
    /// Nobody had read it for its `idle` time.
    Idle,
    /// It was invalidated, or the pod may have missed an invalidation of it.
    Invalidated,
    /// A newer value took its place while it could still be served.
    Replaced,
}

impl RemovalCause {
    pub(crate) fn reason(self) -> Reason {
        match self {
            Self::Evicted => "evicted",
            Self::Expired => "expired",
            Self::Idle => "idle",
            Self::Invalidated => "invalidated",
            Self::Replaced => "replaced",
        }
    }
}

impl Removal {
    /// The name of the function, layer or [`Named`](crate::Named) that it belonged to.
    pub fn name(&self) -> &str {
        &self.entry.name().text
    }

    /// Why it left.
    pub fn cause(&self) -> RemovalCause {
        self.cause
    }

    /// The value, if it is a `V`. For a function that returns a `Result`, that is the `Ok` type.
    pub fn value<V: Any>(&self) -> Option<&V> {
        self.entry.value().downcast_ref()
    }
}

impl fmt::Debug for Removal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Removal").field("name", &self.name()).field("cause", &self.cause).finish_non_exhaustive()
    }
}

#[derive(Clone)]
pub(crate) struct RemovalListener(Hook<()>);

impl RemovalListener {
    pub fn new(listener: impl Fn(&Removal) + Send + Sync + 'static) -> Self {
        Self(Hook::new(listener))
    }

    pub(super) fn notify(&self, entry: &Arc<Entry>, cause: RemovalCause) {
        let removal = Removal { entry: Arc::clone(entry), cause };
        let listener = self.0.clone();
        // The panic hook reports a panic, and the call that caused the removal must not fail.
        let call = scopeguard::guard((), move |()| _ = catch_unwind(AssertUnwindSafe(|| listener.call(&removal))));
        // A user's value is dropped outside every lock and off the cache's thread, as the listener must be run.
        drop(UserValue::new(Box::new(call)));
    }
}

/// `None` if it is alive.
pub(crate) fn cause_of_death(entry: &Entry) -> Option<RemovalCause> {
    let now = Tick::now();
    if entry.window(now) < Window::Expired {
        None
    } else if entry.checked_status().has_any(INVALIDATED) {
        Some(RemovalCause::Invalidated)
    } else if entry.deadlines().at(now) == Window::Expired {
        Some(RemovalCause::Expired)
    } else if entry.is_idle(now) {
        Some(RemovalCause::Idle)
    } else {
        // A mark has ended it.
        Some(RemovalCause::Invalidated)
    }
}
