//! The hit path: no lock, no allocation, no digest, and no write to a shared cache line.

use std::any::{Any, TypeId};
use std::sync::Arc;

use super::age_limit::AgeLimit;
use super::assurance::Assurance;
use super::pod::Engine;
use super::{account, context, doubt, inherit};
use crate::key::KeyWriter;
use crate::local::{Entry, Identity, Key, KeyRef, Mode};
use crate::remote::KeyId;
use crate::time::{Tick, Window};

/// A key that the hit path has no value for. Boxed, so that a hit's result fits in registers.
pub struct Miss(pub(super) Box<Missed>);

pub(super) struct Missed {
    pub engine: Arc<Engine>,
    /// `None` is a key past the size limit.
    pub key: Option<Key>,
    pub exclusion: Option<Exclusion>,
}

/// What keeps a call out of the cache. A load around it still inherits from it.
#[derive(Clone, Copy)]
pub(super) enum Exclusion {
    When,
    Transaction(Transaction),
}

/// What is known of a call's database transaction.
#[derive(Clone, Copy)]
pub enum Transaction {
    /// An argument is in one.
    Open,
    /// An argument of this type cannot be asked.
    Possible(&'static str),
}

impl Miss {
    #[cold]
    pub(crate) fn new(engine: &Arc<Engine>, key: Option<Key>) -> Self {
        Self(Box::new(Missed { engine: Arc::clone(engine), key, exclusion: None }))
    }

    /// For a call that its `when` keeps out of the cache.
    pub fn excluded(mut self) -> Self {
        self.0.exclusion = Some(Exclusion::When);
        self
    }

    pub fn in_transaction(mut self, transaction: Transaction) -> Self {
        self.0.exclusion = Some(Exclusion::Transaction(transaction));
        self
    }

    #[cold]
    fn of_key(engine: &Arc<Engine>, key: KeyRef<'_>) -> Self {
        Self::new(engine, Some(key.to_owned()))
    }

    /// Addresses a key without reading it.
    pub(crate) fn of(engine: &Arc<Engine>, identity: &Identity, write_key: impl FnOnce(&mut KeyWriter)) -> Self {
        KeyWriter::encode(write_key, |key| Self::new(engine, key.map(|key| KeyRef(identity.owner, key).to_owned())))
    }
}

#[inline(always)]
pub(crate) fn lookup<V: Any + Clone>(
    engine: &Arc<Engine>,
    identity: &Identity,
    write_key: impl FnOnce(&mut KeyWriter),
) -> Result<V, Miss> {
    lookup_as(engine, identity, TypeId::of::<V>(), write_key, |entry| {
        let value: &V = entry.value().downcast_ref()?;
        serve(engine, entry).then(|| value.clone())
    })
}

/// As [`Memory::read_as`](crate::local::Memory::read_as), where `read` must check the value's type.
#[inline(always)]
pub(crate) fn lookup_as<R>(
    engine: &Arc<Engine>,
    identity: &Identity,
    value_type: TypeId,
    write_key: impl FnOnce(&mut KeyWriter),
    read: impl FnOnce(&Entry) -> Option<R>,
) -> Result<R, Miss> {
    KeyWriter::encode(write_key, |key| {
        let Some(key) = key else { return Err(Miss::new(engine, None)) };
        let key = KeyRef(identity.owner, key);
        match engine.memory.read_as(key, value_type, read) {
            Some(value) => Ok(value),
            None => Err(Miss::of_key(engine, key)),
        }
    })
}

/// If the entry may be served as it is, counts the call and returns true.
#[inline(never)]
pub(crate) fn serve(engine: &Engine, entry: &Entry) -> bool {
    let now = Tick::now();
    if is_plain_hit(engine, entry, now) {
        entry.name().counters.hits.increment();
        return true;
    }
    serve_rare_hit(engine, entry, now)
}

/// Counts nothing. If the entry may be served as it is, gives the time and whether it is stale.
pub(crate) fn check(engine: &Engine, entry: &Entry) -> Option<(Tick, bool)> {
    let now = Tick::now();
    if is_plain_hit(engine, entry, now) {
        return Some((now, false));
    }
    rare_hit(engine, entry, now).map(|window| (now, window >= Window::Stale))
}

#[inline(always)]
fn is_plain_hit(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    entry.name().is_plain()
        && entry.is_plainly_fresh(now)
        && engine.trust.plainly_covers(entry.verified(), now)
        && context::is_plain()
}

#[cold]
fn serve_rare_hit(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    let name = entry.name();
    match rare_hit(engine, entry, now) {
        None => return false,
        Some(Window::Fresh | Window::Due) => name.counters.hits.increment(),
        Some(_) => account::note_stale_hit(name, || Some(KeyId::new(&name.text, entry.key.components()).digest)),
    }
    true
}

/// A hit that is nested, during an outage, under `verify`, noted for `idle`, or stale with its refresh already seen to.
#[cold]
fn rare_hit(engine: &Engine, entry: &Entry, now: Tick) -> Option<Window> {
    let switch = entry.name().switch();
    if switch.mode != Mode::On || entry.is_shadow() {
        return None;
    }
    entry.note_read(now);
    let window = entry.window(now);
    // A check needs the origin, which only a call has.
    if window == Window::Fresh && switch.verify.unwrap_or(entry.verify_share()).draw() && entry.check.ask() {
        return None;
    }
    let needs_no_load = window == Window::Fresh || (window <= Window::Stale && !entry.may_refresh(now));
    let outer = context::load();
    let outer = outer.as_ref();
    let is_hit = needs_no_load
        && context::warming().is_none()
        // Such a load needs the digests of the key and the tags, which only a request has.
        && inherit::inheriting(outer).is_none()
        && AgeLimit::new(Window::Stale, outer).allows(window, entry.is_marked())
        && engine.trust.lag_allows(entry, now, outer.is_some())
        && Assurance::needed(engine, outer).accepts(engine, entry.verified(), now)
        && !doubt::calls_for_load(engine, entry, now);
    is_hit.then_some(window)
}
