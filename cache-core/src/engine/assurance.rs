//! How sure a call must be that its pod has heard of every invalidation.

use std::sync::Arc;

use super::pod::Engine;
use super::scope::LoadScope;
use crate::local::VerifiedAt;
use crate::time::Tick;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Assurance {
    /// The subscription is enough, and in an outage `max_disconnected` applies.
    Ordinary,
    /// The call is inside a load whose value may be written to the store, so an unverified copy
    /// must not be used, even in an outage.
    Strict,
    /// The same, and notices from before that load's lease may still be on their way. So nothing in
    /// memory may be used.
    AskStore,
}

impl Assurance {
    /// For a call inside the load `outer`.
    pub fn needed(engine: &Engine, outer: Option<&Arc<LoadScope>>) -> Self {
        match leased(engine, outer) {
            None => Self::Ordinary,
            Some(load) if load.has_caught_up(engine.id) => Self::Strict,
            Some(_) => Self::AskStore,
        }
    }

    /// As [`needed`](Self::needed), after waiting for the notices that are on their way. One such
    /// round trip covers all later calls of the load.
    pub async fn after_catching_up(engine: &Engine, outer: Option<&Arc<LoadScope>>) -> Self {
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
        Self::needed(engine, outer)
    }

    pub fn accepts(self, engine: &Engine, verified: VerifiedAt, now: Tick) -> bool {
        let trust = &engine.trust;
        match self {
            Self::Ordinary => trust.covers(verified, now) || (engine.is_cut_off() && trust.excuses(verified, now)),
            Self::Strict => trust.covers(verified, now),
            Self::AskStore => false,
        }
    }
}

fn leased<'a>(engine: &Engine, outer: Option<&'a Arc<LoadScope>>) -> Option<&'a LoadScope> {
    engine.remote()?;
    outer?.nearest_leased()
}
