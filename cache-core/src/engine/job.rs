//! Everything that the engine knows about one call, apart from its loader.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use super::convoy::Member;
use super::flight::Flight;
use super::hit::Missed;
use super::{Engine, Miss, Served, Warming};
use crate::Policy;
use crate::codec::Encoding;
use crate::digest::Digest;
use crate::failure::{Fault, Sharing};
use crate::l1::{Entry, Key, State};
use crate::l2::Place;
use crate::names::{Identity, Variant};
use crate::stats::Counters;
use crate::tag::{MAX_TAGS, Tags};
use crate::trust::Vouch;
use crate::window::{Deadlines, Lifetime};

/// What a cache can hold.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot be cached",
    label = "a cached value must be `Clone + Send + Sync + 'static`",
    note = "add `#[derive(Clone)]` to the type, or return it in an `Arc`",
    note = "to cache an HTTP or gRPC `Response`, use `CacheLayer` or `GrpcCacheLayer` of cache-tower"
)]
pub trait Value: Any + Clone + Send + Sync {}

#[diagnostic::do_not_recommend]
impl<V: Any + Clone + Send + Sync> Value for V {}

pub type Answer<V, E> = Result<Served<V>, Fault<E>>;

type Hook<T, R> = Option<Arc<dyn Fn(&T) -> R + Send + Sync>>;

/// The options that depend on the types of value and error.
pub struct Hooks<V, E> {
    /// `None` keeps values in the pod.
    pub encoding: Option<Encoding<V>>,
    pub ttl_with: Hook<V, Duration>,
    pub store_if: Hook<V, bool>,
    /// Replaces the policy's windows.
    pub lifetime: Option<fn(&V) -> Lifetime>,
    pub evict_on: Hook<E, bool>,
    pub sharing: Sharing<E>,
    /// Whether the caller can be given an `Error` in place of another's error.
    pub converts: bool,
    /// Whether the caller can be given any other `Error`. If not, it waits.
    pub rejects: bool,
}

impl<V, E> Hooks<V, E> {
    pub fn new(encoding: Option<Encoding<V>>, sharing: Sharing<E>) -> Self {
        Self {
            encoding,
            ttl_with: None,
            store_if: None,
            lifetime: None,
            evict_on: None,
            sharing,
            converts: true,
            rejects: true,
        }
    }
}

impl<V, E> Clone for Hooks<V, E> {
    fn clone(&self) -> Self {
        Self {
            ttl_with: self.ttl_with.clone(),
            store_if: self.store_if.clone(),
            evict_on: self.evict_on.clone(),
            ..*self
        }
    }
}

pub struct Job<V, E> {
    pub(super) engine: Arc<Engine>,
    pub(super) variant: Arc<Variant>,
    pub(super) key: Key,
    pub(super) place: Place,
    pub(super) tags: Tags,
    pub(super) policy: Policy,
    pub(super) hooks: Hooks<V, E>,
    pub(super) bypass: Option<Bypass>,
    pub(super) warming: Option<Arc<Warming>>,
    pub(super) member: Option<Arc<Member>>,
}

/// Why a call is answered uncached.
#[derive(Clone, Copy)]
pub(super) enum Bypass {
    SwitchedOff,
    PastLimit(&'static str),
}

impl Miss {
    pub fn into_job<V: 'static, E>(
        self,
        identity: &Identity,
        policy: Policy,
        tags: Tags,
        hooks: Hooks<V, E>,
    ) -> Arc<Job<V, E>> {
        self.into_member_job(identity, policy, tags, hooks, None)
    }

    pub(crate) fn into_member_job<V: 'static, E>(
        self,
        identity: &Identity,
        policy: Policy,
        tags: Tags,
        hooks: Hooks<V, E>,
        member: Option<Arc<Member>>,
    ) -> Arc<Job<V, E>> {
        let Missed { engine, key } = *self.0;
        let variant = engine.names.variant(identity, hooks.encoding.as_ref().filter(|_| !policy.local));
        let (policy, warming) = (variant.name.overriding(policy), Warming::current());
        let policy = if warming.is_some() { Warming::policy(policy) } else { policy };
        let bypass = match &key {
            _ if variant.name.is_off() => Some(Bypass::SwitchedOff),
            None => Some(Bypass::PastLimit("the key is longer than 4 MiB")),
            Some(_) if tags.digests().len() > MAX_TAGS => Some(Bypass::PastLimit("the entry has more than 64 tags")),
            Some(_) => None,
        };
        let key = key.unwrap_or_default();
        // Without the version, so that an invalidation from either release removes both.
        let digest = Digest::of(&[b"key", identity.name.as_bytes(), key.components()]);
        let place = Place { name: Arc::clone(&identity.name), digest };
        Arc::new(Job { engine, variant, key, place, tags, policy, hooks, bypass, warming, member })
    }
}

impl<V: Value, E> Job<V, E> {
    pub(super) fn counters(&self) -> &Counters {
        &self.variant.name.counters
    }

    /// Where the value is under its Redis key. A release that gives the entry other tags gets a
    /// field of its own, since it could not check the tags of this one.
    pub(super) fn field(&self) -> Option<String> {
        let tags = self.tags.digests().iter().fold(0, |sum, tag| sum ^ tag.as_number());
        self.variant.field.as_ref().map(|field| format!("{field}:{tags:x}"))
    }

    pub(super) fn entry<T: Value>(
        &self,
        flight: &Flight,
        value: T,
        size: usize,
        vouch: Vouch,
        deadlines: Deadlines,
    ) -> Arc<Entry> {
        Arc::new(Entry {
            key: self.key.clone(),
            digest: self.place.digest.fingerprint(),
            witness: flight.witness.clone(),
            vouch,
            deadlines,
            bytes: u32::try_from(self.key.components().len() + size).unwrap_or(u32::MAX),
            state: State::default(),
            value,
        })
    }
}
