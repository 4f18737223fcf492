//! The hit path: no lock, no allocation, no digest, and no write to a shared cache line.

use std::any::Any;
use std::sync::Arc;

use super::assurance::Assurance;
use super::context;
use super::pod::Engine;
use crate::key::KeyWriter;
use crate::local::{Entry, Identity, Key, KeyRef};
use crate::time::{Tick, Window};

/// A key that the hit path has no value for. Boxed, so that a hit's result fits in registers.
pub struct Miss(pub(super) Box<Missed>);

pub(super) struct Missed {
    pub engine: Arc<Engine>,
    /// `None` is a key past the size limit.
    pub key: Option<Key>,
}

impl Miss {
    #[cold]
    pub(crate) fn new(engine: &Arc<Engine>, key: Option<Key>) -> Self {
        Self(Box::new(Missed { engine: Arc::clone(engine), key }))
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
    KeyWriter::encode(write_key, |key| {
        let Some(key) = key else { return Err(Miss::new(engine, None)) };
        let key = KeyRef(identity.owner, key);
        match engine.memory.read(key, |entry, value: &V| serve(engine, entry).map(|_| value.clone())) {
            Some(value) => Ok(value),
            None => Err(Miss::new(engine, Some(key.to_owned()))),
        }
    })
}

/// If the entry may be served as it is, counts the call and gives its time.
#[inline(never)]
pub(crate) fn serve(engine: &Engine, entry: &Entry) -> Option<Tick> {
    let now = Tick::now();
    if entry.name().is_off() {
        return None;
    }
    if entry.is_plainly_fresh(now) && engine.trust.plainly_covers(entry.verified(), now) && context::is_plain() {
        entry.name().counters.hits.increment();
        return Some(now);
    }
    serve_rare_hit(engine, entry, now).then_some(now)
}

/// A hit that is nested, during an outage, or stale with its refresh already seen to.
#[cold]
fn serve_rare_hit(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    let window = entry.window(now);
    let needs_no_load = window == Window::Fresh || (window <= Window::Stale && !entry.may_refresh(now));
    let is_hit = needs_no_load
        && context::warming().is_none()
        && Assurance::needed(engine, context::load().as_ref()).accepts(engine, entry.verified(), now);
    if is_hit {
        entry.count_as_served(window);
    }
    is_hit
}
