//! What a flight is told by those who work on it, and what it tells them.

use std::sync::Arc;

use super::plan::{Attempt, Fetched, Grant, Hints};
use crate::engine::serve::demand::Assurance;
use crate::key::Token;
use crate::local::{Entry, Sequence};

/// What a caller that is being polled has to do next.
pub(crate) enum Action {
    Fetch(Hints),
    Decode(Box<Fetched>),
    /// Decode a value that is too old to serve, and may stand in if the load fails.
    DecodeOld(Box<Fetched>),
    Load,
    /// Wait while the store is asked, which may lead to this caller's load or answer.
    WaitForStore,
    /// Wait for someone else's load.
    WaitForLoad,
    TakeOutcome,
}

/// What the steps before the load tell the flight.
pub(crate) enum Progress {
    /// The store's answer is not used, so any caller may join again.
    AttemptDropped,
    /// It has the loads that the other pod waits for in turn.
    WaitingForPod(Vec<Token>),
    OldValueFetched(Box<Fetched>),
    OldValueFound(Arc<Entry>),
    ValueFetched(Box<Fetched>),
    /// The store is to be asked again.
    ValueRejected(Hints),
    MetOutage,
    MayLoad(Option<Grant>),
}

/// What a load needs to conclude.
pub(crate) struct LoadEnd {
    pub attempt: Attempt,
    /// The old value, unless it has been invalidated.
    pub old: Option<Arc<Entry>>,
    pub grant: Option<Grant>,
    /// False if the flight has ended before its load.
    pub is_in_time: bool,
}

/// What the watchdog finds.
pub(crate) enum Health {
    Fine,
    Unattended,
    PastLimit,
}

/// A caller that would join a flight.
#[derive(Clone, Copy)]
pub(crate) struct Joiner {
    pub assurance: Assurance,
    /// It takes no result that was asked for before this invalidation.
    pub not_before: Sequence,
    pub is_candidate: bool,
}
