//! What an origin is told, and the load that nobody waits for.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::pin::pin;
use std::sync::Arc;

use super::served::Served;
use crate::engine::{Leader, Request, Source, keep_previous_dependencies, previous_value, supersede};
use crate::local::Entry;
use crate::time::Tick;
use crate::value::Value;

/// What [`Call::get`](super::Call::get) tells its origin.
#[derive(Debug)]
pub struct Load<V> {
    previous: Option<Served<V>>,
    is_previous_usable: bool,
    checked: Option<V>,
}

impl<V: Value> Load<V> {
    /// Call it inside the load.
    pub(super) fn current(request: &Request) -> Self {
        let now = Tick::now();
        let entry = previous_value(request);
        let served = |entry: &Arc<Entry>| {
            Some(Served::of(entry.value().downcast_ref::<V>()?.clone(), entry, now, Source::StandIn))
        };
        let previous = entry.as_ref().and_then(served);
        Self {
            is_previous_usable: previous.is_some() && entry.is_some_and(|entry| entry.may_stand_in(now)),
            previous,
            checked: None,
        }
    }

    pub(super) fn of_check(checked: V) -> Self {
        Self { previous: None, is_previous_usable: false, checked: Some(checked) }
    }

    /// If this run is only for [`verify`](crate::Policy::verify) or shadow mode: the cached value that its result
    /// will be compared with. An error then counts as a difference only if it [evicts](super::Entries::call_evicting_on).
    pub fn checked(&self) -> Option<&V> {
        self.checked.as_ref()
    }

    /// The value that this load is to replace, unless it was invalidated. The origin may be able to
    /// confirm it for less than a new one costs.
    pub fn previous(&self) -> Option<&V> {
        self.previous.as_ref().map(|served| &served.value)
    }

    /// The [`previous`](Self::previous) value, with its age when this load began.
    pub fn previous_served(&self) -> Option<&Served<V>> {
        self.previous.as_ref()
    }

    /// Whether the [`previous`](Self::previous) value may still be served, at least in place of an error. If so,
    /// a load that fails leaves callers with that value.
    pub fn is_previous_usable(&self) -> bool {
        self.is_previous_usable
    }

    /// Gives the new value the late tags of the [`previous`](Self::previous) one. Call it in the origin
    /// when that confirms the previous value, since it may not have named them again.
    pub fn keep_previous_tags(&self) {
        if self.previous.is_some() {
            keep_previous_dependencies();
        }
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

    /// Runs the origin as part of this load, so that the value gets its [late tags](crate::depends_on).
    pub async fn run<F: Future>(&self, origin: F) -> F::Output {
        let Some(leader) = &self.leader else { return origin.await };
        let mut origin = pin!(origin);
        poll_fn(|context| leader.enter(|| origin.as_mut().poll(context))).await
    }

    /// Puts the value in this pod's memory, unless its entry was invalidated since the load began.
    pub async fn store(self, value: V) {
        if let Some(leader) = self.leader {
            leader.put(Box::new(value)).await;
        }
    }

    /// As [`store`](Self::store), but it first removes the key's value from the store and from every pod. So the old
    /// value is served until there is a new one, and stays if the load fails.
    pub async fn replace(self, value: V) {
        if let Some(leader) = self.leader {
            supersede(leader, Box::new(value)).await;
        }
    }
}

impl<V> fmt::Debug for UnsharedLoad<V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("UnsharedLoad").finish_non_exhaustive()
    }
}
