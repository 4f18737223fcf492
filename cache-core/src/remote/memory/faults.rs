//! The faults of one link.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Faults {
    pub is_down: bool,
    pub loses_replies: bool,
    pub holds_replies: bool,
    pub is_unsubscribed: bool,
    pub holds_notices: bool,
    pub latency: Duration,
}

/// The current faults. This is not a `watch` channel, because that wakes its receivers in random order,
/// and a test with a fixed seed must be repeatable.
#[derive(Default)]
pub(super) struct FaultSwitches {
    faults: Mutex<Faults>,
    changed: Notify,
}

impl FaultSwitches {
    pub fn get(&self) -> Faults {
        *self.faults.lock()
    }

    pub fn change(&self, change: impl FnOnce(&mut Faults)) {
        change(&mut self.faults.lock());
        self.changed.notify_waiters();
    }

    /// Completes at the first change after this call.
    pub fn changed(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Waits until replies are not held, and returns the faults at that moment.
    pub async fn wait_while_replies_are_held(&self) -> Faults {
        loop {
            let changed = self.changed();
            let faults = self.get();
            if !faults.holds_replies {
                return faults;
            }
            changed.await;
        }
    }
}
