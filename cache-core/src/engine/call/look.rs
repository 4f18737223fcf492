//! A call's second look in memory. Unlike the hit path it knows the call's policy, and holds the shard's lock.

use std::any::TypeId;
use std::sync::Arc;

use crate::engine::flight::table::Flights;
use crate::engine::request::description::Request;
use crate::engine::serve::demand::{AgeLimit, Demand};
use crate::engine::serve::verdict::Verdict;
use crate::local::{Entry, Shard};
use crate::time::Window;
use crate::value::Failure;

/// What memory has for a call.
pub(super) struct InMemory {
    pub entry: Option<(Arc<Entry>, Verdict)>,
    /// The failure that `error_ttl` remembers, if it is current.
    pub failure: Option<Arc<Entry>>,
}

impl InMemory {
    pub fn of(shard: &Shard<Flights>, request: &Request, demand: Demand) -> Self {
        let now = demand.asked_at;
        let get = |value_type| shard.get(request.target.hash, request.key.as_ref(), value_type);
        let entry = get(request.options.value.id).map(|entry| {
            entry.note_read(now);
            (Arc::clone(entry), request.engine.judge().verdict(entry, demand, now))
        });
        // An invalidation outdates an error as it does a value, so a pod that may have missed one asks again.
        let fresh = Demand { age: AgeLimit::up_to(Window::Fresh), ..demand };
        let is_current = |failure: &&Arc<Entry>| request.engine.judge().verdict(failure, fresh, now).obstacle.is_none();
        let failure = (request.policy.error_ttl > 0).then(|| get(TypeId::of::<Failure>())).flatten();
        Self { entry, failure: failure.filter(is_current).cloned() }
    }

    pub fn entry_if(&self, accepts: impl Fn(Verdict) -> bool) -> Option<&Arc<Entry>> {
        self.entry.as_ref().filter(|(_, verdict)| accepts(*verdict)).map(|(entry, _)| entry)
    }

    /// In shadow mode the caller's own load takes the place of a refresh, so only a fresh value counts.
    pub fn servable(&self, request: &Request) -> Option<(&Arc<Entry>, Window)> {
        let (entry, Verdict { window, obstacle }) = self.entry.as_ref()?;
        (obstacle.is_none() && (!request.policy.shadow || *window == Window::Fresh)).then_some((entry, *window))
    }

    pub fn stand_in(&self) -> Option<&Arc<Entry>> {
        self.entry_if(|verdict| verdict.is_sound() && verdict.window <= Window::IfError)
    }

    /// Whether the call needs no flight.
    pub fn answers(&self, request: &Request) -> bool {
        let failure = || self.failure.as_ref()?.get::<Failure>();
        self.servable(request).is_some()
            || failure().is_some_and(|failure| self.stand_in().is_some() || request.options.takes(failure))
    }
}
