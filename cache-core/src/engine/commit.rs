//! Writing a load's value to the store, and ending its flight. It runs on the driver.

use std::borrow::Cow;
use std::sync::Arc;

use super::citations::{self, Cited};
use super::flight::{Flight, Grant};
use super::outcome::Outcome;
use super::pod::Shared;
use crate::local::Entry;
use crate::remote::{Citation, Commit, Committed, Format, Header, Release};
use crate::time::{Lifetime, Tick};

/// A value as it goes to the store.
pub(super) struct Encoded {
    pub lifetime: Lifetime,
    pub bytes: Vec<u8>,
}

enum Ending {
    Committed(Committed),
    /// Only this pod can tell that the value is invalidated, so the store was not asked.
    Invalidated,
    /// The value could not be written, and stays in this pod.
    NotWritten,
}

pub(super) async fn commit(flight: Arc<Flight>, grant: Grant, encoded: Encoded, entry: Arc<Entry>) {
    let request = &flight.request;
    // The store has not yet had an invalidation that this pod owes it, so it would not refuse.
    let is_up_to_date = |shared: &&Shared| !shared.outbox.covers(&request.id, request.tags.digests());
    let Some(shared) = request.engine.shared.as_ref().filter(is_up_to_date) else {
        return keep_in_memory(&flight, entry);
    };
    let counters = request.counters();
    match write(&flight, shared, &grant, encoded, &entry).await {
        Ending::Committed(committed @ (Committed::Stored | Committed::StoredAsStale)) => {
            grant.lease.disown();
            if committed == Committed::StoredAsStale {
                entry.mark_stale(Tick::now());
            }
            flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
        }
        Ending::Committed(Committed::Refused) => {
            drop(grant);
            // The notice of an invalidation takes another connection, and may come after the refusal.
            let is_touched = || entry.is_marked() || flight.is_touched_since(entry.fences.since());
            let was_invalidated = is_touched() || (shared.remote.catch_up().await && is_touched());
            let counter = if was_invalidated { &counters.refused_invalidated } else { &counters.refused_lease_lost };
            counter.increment();
            flight.end(Outcome::Unstored(entry), None);
        }
        Ending::Invalidated => {
            release_without_value(Some(grant));
            counters.refused_invalidated.increment();
            flight.end(Outcome::Unstored(entry), None);
        }
        Ending::NotWritten => {
            release_without_value(Some(grant));
            keep_in_memory(&flight, entry);
        }
    }
}

/// The store takes the value if the lease and the early tags are unchanged, and wakes the pods that
/// wait for it. Late dependencies are for this pod to check.
async fn write(flight: &Flight, shared: &Shared, grant: &Grant, encoded: Encoded, entry: &Entry) -> Ending {
    let request = &flight.request;
    let Encoded { mut lifetime, bytes } = encoded;
    // Taken before the search for a gap, so that it cannot be from after one.
    let verified = request.engine.trust.verified_now();
    let citations = match citations::cite(&request.engine, shared, entry, lifetime.end()).await {
        Cited::Versions(citations) => citations,
        Cited::PerhapsInvalidated => return Ending::Invalidated,
        Cited::Unavailable => return Ending::NotWritten,
    };
    // Without late dependencies the store finds out for itself, and then lets one waiting pod take over.
    if !flight.may_admit(entry) && !citations.is_empty() {
        return Ending::Invalidated;
    }
    if entry.is_marked() {
        lifetime = lifetime.marked_stale(Tick::now() - entry.marked_at());
    }

    let format = if citations.is_empty() { request.least_format() } else { Format::WithHeader };
    let Some(bytes) = in_format(format, &bytes, entry, citations) else {
        request.name().note_uncacheable("the names of the keys that the entry inherits from take more than 4 MiB");
        return Ending::NotWritten;
    };
    let commit = Commit {
        key: &request.id,
        field: &grant.field,
        format,
        tags: request.tags.digests(),
        snapshot: &grant.tag_versions,
        token: grant.lease.token(),
        lifetime,
        bytes: &bytes,
    };
    let Ok(committed) = shared.remote.commit(&commit).await else { return Ending::NotWritten };
    if committed != Committed::Refused {
        entry.verify(verified);
    }
    Ending::Committed(committed)
}

fn in_format<'a>(format: Format, bytes: &'a [u8], entry: &Entry, citations: Vec<Citation>) -> Option<Cow<'a, [u8]>> {
    match format {
        Format::Plain => Some(Cow::Borrowed(bytes)),
        Format::WithHeader => Header { was_marked: entry.is_marked(), citations }.before(bytes).map(Cow::Owned),
    }
}

pub(super) fn keep_in_memory(flight: &Flight, entry: Arc<Entry>) {
    if flight.may_admit(&entry) {
        flight.end(Outcome::Stored(Arc::clone(&entry)), Some(entry));
    } else {
        flight.request.counters().refused_invalidated.increment();
        flight.end(Outcome::Unstored(entry), None);
    }
}

/// Tells the waiting pods to load side by side, since the next holder might leave no value either.
pub(super) fn release_without_value(grant: Option<Grant>) {
    if let Some(Grant { lease, field, .. }) = grant {
        lease.release_as(Release::NoValue { field });
    }
}
