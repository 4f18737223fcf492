//! Turns the store's bytes into an entry. That runs the user's code, so a caller does it.

use std::sync::Arc;

use crate::engine::flight::messages::Progress;
use crate::engine::flight::outcome::Outcome;
use crate::engine::flight::plan::{Basis, Fetched, Hints, Place, Purpose};
use crate::engine::flight::shared::Flight;
use crate::engine::flight::table;
use crate::engine::request::description::Request;
use crate::engine::request::lifetime;
use crate::engine::serve::verdict::young_until;
use crate::local::{Checked, Dependencies, Entry, Head, NewEntry};
use crate::time::Tick;

/// Ends the flight with the store's value, or has it ask again if that is of no use.
pub(crate) fn take_value(request: &Request, flight: &Flight, mut fetched: Fetched) {
    let engine = &request.engine;
    let ignored = Some(fetched.stored.id);
    let retry = |place| flight.report(Progress::ValueRejected(Hints { place, ignored, unconfirmed: None }));
    if !request.has_code_of(&fetched.late) {
        // Another build has made the value. It is left where it is, if there is another place.
        return retry(Place::Aside);
    }
    let _if_codec_panics = scopeguard::guard_on_unwind((), |()| engine.end(flight, Outcome::Abandoned));
    let has_late = !fetched.late.is_empty();
    let dependencies = flight.plan.dependencies.with_late(Some(std::mem::take(&mut fetched.late)));
    if has_late {
        let since = fetched.attempt.since;
        flight.set_basis(Basis {
            dependencies: dependencies.clone(),
            since,
            failure_verified_at: None,
            is_private: false,
        });
    }
    let Some(entry) = decode(request, &fetched, dependencies) else { return retry(fetched.place) };
    if engine.judge().doubts(&entry, Tick::now()) {
        // The pod's own copy may be newer, and what another pod loads would be doubted just the same.
        if flight.old().is_none() {
            keep_as_old(request, flight, entry);
        }
        flight.stop_waiting_for_pod();
    } else if will_do(flight.plan.purpose, &entry, &fetched) {
        request.counters().redis_hits.increment();
        return engine.end_with(flight, Outcome::Found(Arc::clone(&entry)), Some(entry));
    } else {
        keep_as_old(request, flight, entry);
    }
    retry(fetched.place);
}

/// For a value that is too old to serve, and may stand in if the load fails.
pub(crate) fn take_old_value(request: &Request, flight: &Flight, mut fetched: Fetched) {
    if request.has_code_of(&fetched.late) {
        let dependencies = flight.plan.dependencies.with_late(Some(std::mem::take(&mut fetched.late)));
        if let Some(old) = decode(request, &fetched, dependencies) {
            keep_as_old(request, flight, old);
        }
    }
}

/// The store has judged the value by the windows that it was stored with, and this pod's may be shorter.
fn will_do(purpose: Purpose, entry: &Entry, fetched: &Fetched) -> bool {
    let window = entry.deadlines().at(fetched.attempt.verified.at);
    let is_as_stored = window == fetched.stored.remaining.at(0);
    let Purpose::Read(limit) = purpose else { return is_as_stored };
    let is_young = || Tick::now() < young_until(entry) && !entry.is_overtaken();
    (is_as_stored || limit.allows(window, fetched.stored.is_marked)) && (!limit.wants_young || is_young())
}

fn keep_as_old(request: &Request, flight: &Flight, old: Arc<Entry>) {
    let earlier = flight.old();
    flight.report(Progress::OldValueFound(Arc::clone(&old)));
    let target = &flight.plan.target;
    request.engine.memory.edit(target.hash, |shard| {
        // Once the flight has ended, memory may have its newer value.
        if flight.outcome().is_none() {
            table::admit(shard, target, old, earlier.as_ref());
        }
    });
}

fn decode(request: &Request, fetched: &Fetched, dependencies: Dependencies) -> Option<Arc<Entry>> {
    let Fetched { stored, terms, attempt, .. } = fetched;
    let (value, length) = request.decode(stored)?;
    let deadlines = lifetime::of_stored(request, &*value, stored.remaining, *terms).starting(attempt.verified.at);
    let mut verified = attempt.verified;
    if dependencies.has_tags() {
        // The store knows of the database's writes no better than this pod does.
        verified.at = verified.at.min(request.engine.trust.lag().doubted_from());
    }
    let head = Head::new(NewEntry {
        key: request.key.clone(),
        fingerprint: request.id.digest.fingerprint(),
        dependencies,
        checked: Checked::clean(attempt.since),
        verified,
        deadlines,
        policy: &request.policy,
        value_weight: request.options.weigh(&*value, Some(length)).unwrap_or(length),
    });
    let entry = (request.make_entry)(head, value);
    if stored.is_marked {
        // The deadlines count the mark already. This tells it from a value that is merely old.
        entry.mark_stale(deadlines.fresh);
    }
    Some(entry)
}
