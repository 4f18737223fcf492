//! The value that a layer keeps in the cache.

use std::sync::Arc;

use cache_core::raw::{Lifetime, Millis};

use super::stored::Stored;
use crate::rules::freshness::probing_lifetime;

/// How long a pass marker lasts without traffic.
const PASS_MARKER_LIFETIME: Millis = 30_000;

/// A stored response, or `None` for a pass marker.
///
/// A response that may not be shared leaves a pass marker. It sends later callers straight to the
/// inner service, so that they do not wait for a load whose response they cannot have.
///
/// The name `Option<Arc<Stored>>` is part of the stored format, so this cannot become an enum.
pub(crate) type Entry = Option<Arc<Stored>>;

pub(crate) fn lifetime_of(entry: &Entry) -> Lifetime {
    match entry {
        Some(stored) => stored.lifetime,
        None => probing_lifetime(PASS_MARKER_LIFETIME),
    }
}

/// Makes a comparison of entries from one of responses. A pass marker is never served, so it is never wrong.
pub(crate) fn comparing(is_same: impl Fn(&Stored, &Stored) -> bool) -> impl Fn(&Entry, &Entry) -> bool {
    move |cached, current| match (cached, current) {
        (Some(cached), Some(current)) => is_same(cached, current),
        _ => true,
    }
}

pub(crate) fn weight_of(entry: &Entry) -> usize {
    entry.as_ref().map_or(0, |stored| stored.weight())
}
