//! What an origin is told, and the load that nobody waits for.

use std::fmt;
use std::marker::PhantomData;

use crate::engine::{Leader, Request, previous_value};
use crate::value::Value;

/// What [`Call::get`](super::Call::get) tells its origin.
#[derive(Debug)]
pub struct Load<V> {
    previous: Option<V>,
}

impl<V: Value> Load<V> {
    /// Call it inside the load.
    pub(super) fn current(request: &Request) -> Self {
        Self { previous: previous_value(request).and_then(|entry| entry.value().downcast_ref().cloned()) }
    }

    /// The value that this load is to replace, unless it was invalidated. The origin may be able to
    /// confirm it for less than a new one costs.
    pub fn previous(&self) -> Option<&V> {
        self.previous.as_ref()
    }
}

/// A load that nobody waits for, from [`Call::load_unshared`](super::Call::load_unshared). Drop it
/// if its value may not be shared after all.
#[must_use]
pub struct UnsharedLoad<V> {
    /// `None` if the call is not cached.
    leader: Option<Leader>,
    value: PhantomData<fn(V)>,
}

impl<V: Value> UnsharedLoad<V> {
    pub(super) fn new(leader: Option<Leader>) -> Self {
        Self { leader, value: PhantomData }
    }

    /// Puts the value in this pod's memory, unless its entry was invalidated since the load began.
    pub async fn store(self, value: V) {
        if let Some(leader) = self.leader {
            leader.put(Box::new(value)).await;
        }
    }
}

impl<V> fmt::Debug for UnsharedLoad<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnsharedLoad").finish_non_exhaustive()
    }
}
