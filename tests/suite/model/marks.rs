//! How long a marked value may be served. Times are in milliseconds.
//!
//! Its stale window counts from the first mark. Each mark is checked by itself, so one that comes
//! later earns the value nothing.

use super::history::{History, Invalidation, Read};
use super::loads::Load;
use super::names::LEASE;

/// A lifetime travels as a length, so each trip to the store can shift it by the link's latency.
const TRIPS: u64 = 2;

/// Timers round up to a millisecond.
const ROUNDING: u64 = 2;

/// The last time at which a call may begin and get this read's value, if anything bounds that.
/// `loads` go from the read's own down to the one that the mark covers.
pub fn served_until(history: &History, read: &Read, loads: &[&Load], mark: &Invalidation) -> Option<u64> {
    if !mark.is_confirmed {
        return None;
    }
    // A pod dates a mark by when it hears of it.
    let mut known_at = history.pods[read.pod].next_without_fault(mark.began, mark.ended)?;
    // If the loading pod has not heard, the store dates the mark by the commit.
    for load in loads {
        if history.pods[load.pod].faults_between(mark.began, mark.ended).next().is_some() {
            known_at = known_at.max(mark.ended.at + load.name.load_limit());
        }
    }
    Some(known_at + window(loads, mark) + TRIPS * history.waits.longest_latency + ROUNDING)
}

/// A load that began after the mark can have got the marked value only in place of an error, within
/// that value's window. Its own window starts when it ends, which takes a parked caller up to a lease.
fn window(loads: &[&Load], mark: &Invalidation) -> u64 {
    let mut window = 0;
    for load in loads {
        window += load.name.stale_window();
        if mark.is_newer_than(load) {
            break;
        }
        window += LEASE;
    }
    window
}
