use crate::time::{AtomicTick, Millis, Tick};

const INTERVAL: Millis = 10_000;

/// Bounds the rate of a warning that could otherwise come with every call.
pub(crate) struct Throttle {
    next: AtomicTick,
}

impl Default for Throttle {
    fn default() -> Self {
        Self { next: AtomicTick::new(Tick::LONG_AGO) }
    }
}

impl Throttle {
    pub fn is_due(&self) -> bool {
        let now = Tick::now();
        let is_due = now >= self.next.get();
        if is_due {
            self.next.set(now + INTERVAL);
        }
        is_due
    }
}
