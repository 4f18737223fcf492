//! The hit path. It allocates nothing and makes no digest. Once an entry is hot, it writes to no shared cache line.

use std::sync::Arc;

use super::nesting;
use crate::engine::pod::state::Engine;
use crate::engine::request::account;
use crate::engine::request::miss::Miss;
use crate::engine::tags::{context, inherit};
use crate::key::KeyWriter;
use crate::local::{Entry, Identity, KeyRef, Mode};
use crate::remote::KeyId;
use crate::time::{Tick, Window};
use crate::value::Value;

#[inline(always)]
pub(crate) fn lookup<V: Value>(
    engine: &Arc<Engine>,
    identity: &Identity,
    write_key: impl FnOnce(&mut KeyWriter),
) -> Result<V, Miss> {
    let mut key = KeyWriter::new();
    write_key(&mut key);
    find(engine, identity, &key)
}

/// It is apart, so that a program compiles it once for each type of value, and not for each function.
#[inline(never)]
fn find<V: Value>(engine: &Arc<Engine>, identity: &Identity, key: &KeyWriter) -> Result<V, Miss> {
    let copy = |entry: &Entry, value: &V| serve(engine, entry).then(|| value.clone());
    let encoded = key.encoded().filter(|_| !key.is_in_transaction());
    match encoded.and_then(|key| engine.memory.find(KeyRef(identity.owner, key), copy)) {
        Some(Some(value)) => Ok(value),
        found => Err(Miss::of_key(engine, identity, key, found.is_some())),
    }
}

/// If the entry may be served as it is, counts the call and returns true.
#[inline(never)]
fn serve(engine: &Engine, entry: &Entry) -> bool {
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

/// A shortcut for the usual case. It holds only where [`rare_hit`] would serve the entry too.
#[inline(always)]
fn is_plain_hit(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    entry.name().is_plain()
        && entry.is_plainly_fresh(now, engine.log.last())
        && engine.trust.plainly_covers(entry.verified(), now)
        && context::is_plain()
}

#[cold]
fn serve_rare_hit(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    let name = entry.name();
    match rare_hit(engine, entry, now) {
        None => return false,
        Some(Window::Fresh | Window::Due) => name.counters.hits.increment(),
        Some(_) => account::note_stale_hit(name, || Some(KeyId::new(&name.text, entry.key().components()).digest)),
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
    if window == Window::Fresh && switch.verify.unwrap_or(entry.verify_share()).draw() && entry.check().ask() {
        return None;
    }
    let needs_no_load = |window| window == Window::Fresh || !entry.may_refresh(now);
    let outer = context::load();
    // A load that inherits needs the digests of the key and the tags, which only a request has.
    if !needs_no_load(window) || context::warming().is_some() || inherit::inheriting(outer.as_ref()).is_some() {
        return None;
    }
    let verdict = engine.judge().verdict(entry, nesting::demand(engine, outer.as_ref(), Window::Stale, now), now);
    (verdict.obstacle.is_none() && needs_no_load(verdict.window)).then_some(verdict.window)
}
