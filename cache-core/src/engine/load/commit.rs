//! Writes a load's value to the store, and then ends its flight.

use std::borrow::Cow;
use std::sync::Arc;

use super::prepare::Storable;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::Grant;
use crate::engine::flight::shared::Flight;
use crate::engine::pod::state::Shared;
use crate::engine::request::description::Request;
use crate::engine::request::lifetime;
use crate::engine::tags::citations::{self, Cited};
use crate::local::{Entry, Reason};
use crate::remote::{Commit, Committed, Format, Header, Release};
use crate::time::Tick;
use crate::value::Encoded;

enum Ending {
    Committed(Committed),
    /// Only this pod can tell that the value is invalidated, so the store was not asked.
    Invalidated,
    /// The value could not be written, and stays in this pod.
    NotWritten,
}

/// Runs on the driver, and ends the flight.
pub(super) async fn commit(request: &Request, flight: &Flight, grant: Grant, value: Storable, entry: Arc<Entry>) {
    // The store has not yet had an invalidation that this pod owes it, so it would not refuse.
    let is_up_to_date = |shared: &&Shared| !shared.outbox.covers(&request.id, request.tags.digests());
    let Some(shared) = request.engine.shared.as_ref().filter(is_up_to_date) else {
        return keep_in_memory(request, flight, entry);
    };
    let counters = request.counters();
    match write(request, shared, &grant, value, &entry).await {
        Ending::Committed(committed @ (Committed::Stored | Committed::StoredAsStale)) => {
            grant.lease.disown();
            if committed == Committed::StoredAsStale {
                entry.mark_stale(Tick::now());
            }
            request.engine.end_with(flight, Outcome::Stored(Arc::clone(&entry)), Some(entry));
        }
        Ending::Committed(Committed::Refused) => {
            drop(grant);
            // The notice of an invalidation takes another connection, and may come after the refusal.
            let was_invalidated = entry.is_overtaken() || (shared.remote.catch_up().await && entry.is_overtaken());
            let counter = if was_invalidated { &counters.refused_invalidated } else { &counters.refused_lease_lost };
            counter.increment();
            end_unstored(request, flight, entry, if was_invalidated { "overtaken" } else { "lease-lost" });
        }
        Ending::Invalidated => {
            release_without_value(Some(grant));
            counters.refused_invalidated.increment();
            end_unstored(request, flight, entry, "overtaken");
        }
        Ending::NotWritten => {
            release_without_value(Some(grant));
            request.note_unstored("not-shared");
            keep_in_memory(request, flight, entry);
        }
    }
}

/// The store takes the value if the lease and the early tags are unchanged, and wakes the pods that
/// wait for it. Late dependencies are for this pod to check.
async fn write(request: &Request, shared: &Shared, grant: &Grant, value: Storable, entry: &Entry) -> Ending {
    let Storable { mut lifetime, encoded: Some(Encoded { bytes, is_extended, .. }), .. } = value else {
        return Ending::NotWritten;
    };
    // Taken before the search for a gap, so that it cannot be from after one.
    let verified = request.engine.trust.verified_now();
    let mut header = match citations::cite(&request.engine, shared, entry, lifetime.end()).await {
        Cited::Versions(header) => header,
        Cited::PerhapsInvalidated => return Ending::Invalidated,
        Cited::Unavailable => return Ending::NotWritten,
    };
    // Without late dependencies the store finds out for itself, and then lets one waiting pod take over.
    let cites_any = header != Header::default();
    if cites_any && entry.is_invalidated() {
        return Ending::Invalidated;
    }
    header.terms = lifetime::terms_to_store(request);
    header.was_marked = entry.is_marked();
    if header.was_marked {
        lifetime = lifetime.marked_stale(Tick::now() - entry.marked_at());
    }

    let format = if cites_any || is_extended || header.terms.is_some() { Format::WithHeader } else { Format::Plain };
    let Some(bytes) = in_format(format, &bytes, &header) else {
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
    // A pod that is behind its database judges an entry by the start of its load, which the commit must not move.
    if committed != Committed::Refused && verified.at <= request.engine.trust.lag().current_until() {
        entry.verify(verified);
    }
    Ending::Committed(committed)
}

fn in_format<'a>(format: Format, bytes: &'a [u8], header: &Header) -> Option<Cow<'a, [u8]>> {
    match format {
        Format::Plain => Some(Cow::Borrowed(bytes)),
        Format::WithHeader => header.before(bytes).map(Cow::Owned),
    }
}

pub(super) fn keep_in_memory(request: &Request, flight: &Flight, entry: Arc<Entry>) {
    if entry.is_invalidated() {
        request.counters().refused_invalidated.increment();
        end_unstored(request, flight, entry, "overtaken");
    } else {
        request.engine.end_with(flight, Outcome::Stored(Arc::clone(&entry)), Some(entry));
    }
}

pub(super) fn end_unstored(request: &Request, flight: &Flight, entry: Arc<Entry>, reason: Reason) {
    request.note_unstored(reason);
    request.engine.end(flight, Outcome::Unstored(entry, reason));
}

/// Tells the waiting pods to load side by side, since the next holder might leave no value either.
pub(super) fn release_without_value(grant: Option<Grant>) {
    if let Some(Grant { lease, field, .. }) = grant {
        lease.release_as(Release::NoValue { field });
    }
}
