//! What a call must ask of an entry when it is made inside a load.

use std::sync::Arc;

use crate::engine::pod::state::Engine;
use crate::engine::serve::demand::{AgeLimit, Assurance, Demand};
use crate::engine::tags::scope::LoadScope;
use crate::time::{Tick, Window};

/// The load that a call is made in, if any.
type Outer<'a> = Option<&'a Arc<LoadScope>>;

pub(super) fn demand(engine: &Engine, outer: Outer<'_>, oldest: Window, asked_at: Tick) -> Demand {
    let (age, assurance) = (age_limit(outer, oldest), assurance(engine, outer));
    Demand { age, assurance, is_inside_load: outer.is_some(), asked_at }
}

/// A load must not build a marked value into its own, which would then count as fresh.
pub(super) fn age_limit(outer: Outer<'_>, oldest: Window) -> AgeLimit {
    match outer.and_then(|outer| outer.nearest_cached()) {
        None => AgeLimit::up_to(oldest),
        // A key's mark leaves no trace in the store on a value that is stale already.
        Some(load) if load.inherits() => AgeLimit::up_to(oldest.min(Window::Due)),
        Some(_) => AgeLimit { takes_marked: false, ..AgeLimit::up_to(oldest) },
    }
}

pub(super) fn assurance(engine: &Engine, outer: Outer<'_>) -> Assurance {
    match leased(engine, outer) {
        None => Assurance::Ordinary,
        Some(load) if load.has_caught_up(engine.id) => Assurance::Strict,
        Some(_) => Assurance::AskStore,
    }
}

/// Waits for the notices that are on their way, so that memory may be used. One such round trip covers all later calls
/// of the load.
pub(super) async fn catch_up(engine: &Engine, outer: Outer<'_>) {
    if let Some(load) = leased(engine, outer)
        && let Some(shared) = &engine.shared
        && !load.has_caught_up(engine.id)
    {
        let leases = load.lease_count();
        // A pod does not listen to its own notices. Until one of its invalidations is answered, memory
        // may have an old value that was read while it travelled.
        let own = shared.outbox.last_begun();
        let remote = Arc::clone(&shared.remote);
        let has_heard = engine.tasks.run(async move { remote.catch_up().await }).await == Some(true);
        if has_heard && engine.announced.have_ended_soon().await && shared.outbox.is_answered_up_to(own) {
            load.note_caught_up(engine.id, leases);
        }
    }
}

fn leased<'a>(engine: &Engine, outer: Outer<'a>) -> Option<&'a LoadScope> {
    engine.remote()?;
    outer?.nearest_leased()
}
