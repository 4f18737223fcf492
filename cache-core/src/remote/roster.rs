//! The list of the pods that a writer waits for.
//!
//! A pod's place on it is a lease, which lasts a little longer than the pod trusts its memory. So a writer that does not
//! find a pod there need not wait for it.

use std::sync::Arc;

use crate::key::Token;
use crate::time::Millis;

/// How long word from the store is good for, unless `max_disconnected` is shorter.
pub(crate) const TRUST_WINDOW: Millis = 2_500;

/// Allows for the steps of two pods' clocks, and for their rates.
pub(crate) const CLOCK_MARGIN: Millis = 50;

/// No place lasts longer than this. By then a pod has applied an invalidation, or no longer trusts its memory.
pub(crate) const LONGEST_PLACE: Millis = TRUST_WINDOW + CLOCK_MARGIN;

pub(crate) struct Roster {
    /// A store that loses the roster, or a part of it, makes one with another id.
    pub id: Token,
    /// How long ago it got that id.
    pub age: Millis,
    pub pods: Vec<Listed>,
    /// Whether more pods heard the roll call than are listed.
    pub has_other_listeners: bool,
}

#[derive(Clone)]
pub(crate) struct Listed {
    pub id: Token,
    pub name: Arc<str>,
}

/// A roll call that went with an invalidation, and the roster that it found.
pub(crate) struct RollCall {
    pub number: Token,
    pub roster: Roster,
}
