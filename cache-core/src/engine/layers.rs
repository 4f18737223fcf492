//! What the tower layers need beyond a function's call: their values decide their own lifetimes,
//! and suit only some requests.

use std::sync::Arc;
use std::time::Duration;

use super::flight::Flight;
use super::flights::Ticket;
use super::{Engine, Job, Miss, Served, Source, Value};
use crate::clock::{Millis, Tick, duration};
use crate::key::Encoded;
use crate::l1::{Entry, KeyRef};
use crate::names::Identity;
use crate::trust::Vouch;
use crate::window::{Lifetime, Window};

pub enum Look<V> {
    Hit(Served<V>),
    /// Not counted, and not checked for missed invalidations: it may steer a call, not answer it.
    Unwanted {
        value: V,
        is_due: bool,
    },
    Miss(Miss),
}

impl Engine {
    /// A layer encodes its key once, with `encode_key`.
    #[inline]
    pub fn look<V: Value>(
        self: &Arc<Self>,
        identity: &Identity,
        key: &[u8],
        is_wanted: impl FnOnce(&V) -> bool,
    ) -> Look<V> {
        let read = |entry: &Entry, value: &V| {
            if is_wanted(value) {
                return self.hit(entry).map(|now| Look::Hit(Served::of(value.clone(), entry, now, Source::Memory)));
            }
            let now = Tick::now();
            let window = entry.window(now);
            let is_due = window > Window::Fresh && now >= entry.state.retry_at.get();
            (window < Window::Expired).then(|| Look::Unwanted { value: value.clone(), is_due })
        };
        let found = self.l1.read(KeyRef(identity.owner, Encoded::Long(key)), read);
        found.unwrap_or_else(|| Look::Miss(self.address_encoded(identity, key)))
    }

    pub fn address_encoded(self: &Arc<Self>, identity: &Identity, key: &[u8]) -> Miss {
        self.missed(Some(KeyRef(identity.owner, Encoded::Long(key)).to_owned()))
    }
}

impl<V> Served<V> {
    pub fn map<U>(self, change: impl FnOnce(V) -> U) -> Served<U> {
        Served { value: change(self.value), age: self.age, fresh_for: self.fresh_for, source: self.source }
    }
}

impl<V> Served<Option<V>> {
    pub fn transpose(self) -> Option<Served<V>> {
        Some(Served { value: self.value?, age: self.age, fresh_for: self.fresh_for, source: self.source })
    }
}

/// A job's policy, with its key's share of jitter.
#[derive(Clone, Copy)]
pub struct Terms {
    pub ttl: Millis,
    pub jitter: Millis,
    pub negative_ttl: Option<Millis>,
    pub refresh: Option<Millis>,
    pub stale: Millis,
    pub stale_if_error: Millis,
    pub load_limit: Duration,
}

/// Notices the invalidations of a key while its value is fetched outside any load.
pub struct Watch<V, E> {
    job: Arc<Job<V, E>>,
    ticket: Ticket,
    began: Vouch,
}

impl<V: Value, E: 'static> Job<V, E> {
    pub fn terms(&self) -> Terms {
        let policy = &self.policy;
        Terms {
            ttl: policy.ttl,
            jitter: policy.jitter_for(&self.place.digest),
            negative_ttl: policy.negative_ttl,
            refresh: policy.refresh,
            stale: policy.stale,
            stale_if_error: policy.stale_if_error,
            load_limit: duration(policy.load_limit),
        }
    }

    pub fn usual_lifetime(&self) -> Lifetime {
        self.policy.lifetime(self.policy.ttl + self.policy.jitter_for(&self.place.digest))
    }

    /// Inside this job's load: the value that it is to replace.
    pub fn previous(&self) -> Option<V> {
        let flight = Flight::current().filter(|flight| flight.digest == self.place.digest && flight.is_current())?;
        flight.old.get()?.value.downcast_ref().cloned()
    }

    pub async fn watch(self: &Arc<Self>) -> Watch<V, E> {
        if let Some(l2) = &self.engine.l2 {
            l2.ready().await;
        }
        self.engine.start_janitor();
        Watch { job: Arc::clone(self), ticket: self.lead(None, false), began: self.engine.trust.vouch() }
    }
}

impl<V: Value, E: 'static> Watch<V, E> {
    /// Puts the value in this pod's memory, unless it was invalidated meanwhile.
    pub async fn keep(self, value: V) {
        let packed = self.job.pack(&value, false);
        self.job.store(self.ticket, None, value, packed, self.began).await;
    }
}
