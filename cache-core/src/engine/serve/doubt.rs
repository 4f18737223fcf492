//! What a pod does with an entry that it has not been able to confirm for too long.
//!
//! A pod that cannot hear the store, or is behind its database, may be missing invalidations. After [`LONGEST_DOUBT`]
//! a call loads such an entry again. The entry is still that load's old value, so it stands in if the load fails, is
//! refused or is slow. An outage thus causes no more errors than if the pod had gone on serving from memory.
//!
//! A `max_disconnected` or `max_lag` that the user sets takes the place of this, and nothing stands in past it.

use crate::invalidation::{LONGEST_DOUBT, Trust};
use crate::local::{Entry, Names};
use crate::remote::Dependency;
use crate::time::{Millis, Tick};

/// How long a call waits for a load before it takes the unconfirmed value.
pub(crate) const PATIENCE: Millis = 1_000;

/// Whether a call must try to load before it is given this entry.
pub(super) fn applies(trust: &Trust, names: &Names, entry: &Entry, now: Tick) -> bool {
    let verified = entry.verified();
    let is_unconfirmed = (trust.has_been_deaf_too_long(verified, now) && can_be_invalidated(names, entry))
        || (trust.lag().has_been_behind_too_long(verified.at, now) && entry.dependencies().has_tags());
    is_unconfirmed && !entry.retries().is_excused(now)
}

/// Call it when a load has not replaced an entry that is in doubt. Later calls then get the entry at once, for a time
/// that doubles with each such load.
pub(crate) fn excuse(entry: &Entry, earlier_excuses: u8, now: Tick) {
    entry.retries().excuse_until(now + doubled(earlier_excuses), earlier_excuses.saturating_add(1));
}

/// A load that borrows ends with its call. One that always takes over [`PATIENCE`] would never replace the entry, so
/// its caller waits longer each time.
pub(crate) fn patience_for_own_load(entry: &Entry) -> Millis {
    doubled(entry.retries().excuses())
}

fn doubled(times: u8) -> Millis {
    (PATIENCE << times.min(8)).min(LONGEST_DOUBT)
}

/// Only a purge of a whole name reaches a function that has no tag and no handle. Its user relies on its `ttl`.
fn can_be_invalidated(names: &Names, entry: &Entry) -> bool {
    let has_handle = |dependency: &Dependency| match dependency {
        Dependency::Name(name) => names.get(name).is_none_or(|name| name.has_handle()),
        Dependency::Tag(_) | Dependency::Key(_) => false,
    };
    entry.name().has_handle()
        || entry.dependencies().has_tags()
        || entry.dependencies().late().is_none_or(|late| late.iter().any(has_handle))
}
