//! What a pod does with an entry that it has not been able to confirm for too long.
//!
//! A pod that cannot hear the store, or is behind its database, may be missing invalidations. After [`LONGEST_DOUBT`]
//! a call loads such an entry again. The entry is still that load's old value, so it stands in if the load fails, is
//! refused or is slow. An outage thus causes no more errors than if the pod had gone on serving from memory.
//!
//! A `max_disconnected` or `max_lag` that the user sets takes the place of this, and nothing stands in past it.

use super::pod::Engine;
use crate::invalidation::LONGEST_DOUBT;
use crate::local::Entry;
use crate::remote::Dependency;
use crate::time::{Millis, Tick};

/// How long a call waits for a load before it takes the unconfirmed value.
pub(super) const PATIENCE: Millis = 1_000;

/// Whether a call must try to load before it is given this entry.
pub(super) fn calls_for_load(engine: &Engine, entry: &Entry, now: Tick) -> bool {
    let trust = &engine.trust;
    let verified = entry.verified();
    let is_unconfirmed = (trust.has_been_deaf_too_long(verified, now) && can_be_invalidated(engine, entry))
        || (trust.lag().has_been_behind_too_long(verified.at, now) && entry.fences.has_tags());
    is_unconfirmed && now >= entry.excused_until()
}

/// Call it when a load has not confirmed or replaced the entry. Later calls then get it at once, for a time that
/// doubles with each such load.
pub(super) fn excuse(engine: &Engine, entry: &Entry, earlier_excuses: u8) {
    let now = Tick::now();
    if calls_for_load(engine, entry, now) {
        entry.excuse_until(now + doubled(earlier_excuses), earlier_excuses.saturating_add(1));
    }
}

/// A load that borrows ends with its call. One that always takes over [`PATIENCE`] would never replace the entry, so
/// its caller waits longer each time.
pub(super) fn patience_for_own_load(entry: &Entry) -> Millis {
    doubled(entry.excuses())
}

fn doubled(times: u8) -> Millis {
    (PATIENCE << times.min(8)).min(LONGEST_DOUBT)
}

/// Only a purge of a whole name reaches a function that has no tag and no handle. Its user relies on its `ttl`.
fn can_be_invalidated(engine: &Engine, entry: &Entry) -> bool {
    let has_handle = |dependency: &Dependency| match dependency {
        Dependency::Name(name) => engine.names.get(name).is_none_or(|name| name.has_handle()),
        Dependency::Tag(_) | Dependency::Key(_) => false,
    };
    entry.name().has_handle()
        || entry.fences.has_tags()
        || entry.fences.late().is_none_or(|late| late.iter().any(has_handle))
}
