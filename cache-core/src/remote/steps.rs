//! Invalidation where a change of the data and its notice cannot be one step: behind a Redis proxy, and in
//! every other store.
//!
//! Between the two a pod could build an old value from its memory into a new entry. So a third step comes first:
//! an announcement, after which pods store nothing that depends on what it names, until the notice follows.
//!
//! That fails for a pod that has given up on the notice, or that subscribed after the announcement. The
//! sender can tell both, and then starts over, which removes whatever such a pod has stored.

use std::time::Duration;

use super::protocol::{Outage, OutageKind};

/// A listener takes an announcement with no notice after this long to be from a pod that died.
pub(crate) const ANNOUNCEMENT_TIMEOUT: Duration = Duration::from_secs(10);

/// The same for the sender, less a margin for the two clocks.
pub(crate) const LONGEST_STEPS: Duration = Duration::from_secs(9);

pub(crate) const MAX_STEP_ATTEMPTS: usize = 4;

impl Outage {
    /// An earlier step or attempt may have run, so the caller must not take this for a call that was never sent.
    pub fn perhaps_sent(self) -> Self {
        if self.kind == OutageKind::NotSent { OutageKind::NoReply.because(self.reason) } else { self }
    }

    pub fn steps_overtaken() -> Self {
        OutageKind::NoReply.because("the invalidation's steps keep being too slow, or overtaken by new pods")
    }
}
