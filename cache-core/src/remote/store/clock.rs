use std::sync::atomic::{AtomicI64, Ordering::Relaxed};
use std::time::{Duration, SystemTime};

use super::interface::{Record, Snapshot};

/// A server's time in whole seconds can be off by nearly this much.
const TOLERANCE_MS: u64 = 3_000;

/// The time for a store that has none in milliseconds.
///
/// With its snapshots, no invalidation relies on the pods' clocks. A clock that is wrong then costs loads, and moves lifetimes
/// and leases by its error.
#[derive(Debug, Default)]
pub struct PodClock {
    /// Milliseconds to add to the pod's wall clock.
    correction: AtomicI64,
}

impl PodClock {
    /// The pod's wall clock, corrected.
    pub fn now(&self) -> SystemTime {
        let millis = millis_of(SystemTime::now()).saturating_add(self.correction.load(Relaxed));
        SystemTime::UNIX_EPOCH + Duration::from_millis(millis.max(0).unsigned_abs())
    }

    /// Takes the time in whole seconds that the server has just given. A pod that is over 3 s off goes by that from now on, and
    /// `cachectl doctor` names it.
    pub fn correct(&self, server_time: SystemTime) {
        let needed = millis_of(server_time) + 500 - millis_of(SystemTime::now());
        // It stays as it is through the server's whole seconds, so that time does not jump back and forth.
        if needed.abs_diff(self.correction.load(Relaxed)) > TOLERANCE_MS {
            self.correction.store(if needed.unsigned_abs() > TOLERANCE_MS { needed } else { 0 }, Relaxed);
        }
    }

    /// The answer to [`Store::read`](super::Store::read).
    pub fn snapshot(&self, records: Vec<Option<Record>>) -> Snapshot {
        Snapshot { now: self.now(), records, has_shared_clock: false }
    }
}

fn millis_of(time: SystemTime) -> i64 {
    time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_millis().min(1 << 50) as i64
}
