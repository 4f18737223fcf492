//! A coarse clock for Linux that counts time asleep.
//!
//! Linux's coarse monotonic clock stops during a suspend, and its boot clock has no cheap form. The coarse wall clock
//! is cheap, and moves every few milliseconds and on waking. So the boot clock is read whenever the wall clock has
//! moved. What the wall clock says is never used, so it does not matter if someone sets it.

use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use crossbeam_utils::CachePadded;
use rustix::time::{ClockId, clock_gettime};

use super::clock::Millis;

static LAST: CachePadded<Reading> = CachePadded::new(Reading::new());

#[inline]
pub(super) fn now() -> Millis {
    let wall = clock_gettime(ClockId::RealtimeCoarse);
    LAST.at((wall.tv_sec << 30).wrapping_add(wall.tv_nsec as _), since_boot)
}

#[cold]
fn since_boot() -> Millis {
    let time = clock_gettime(ClockId::Boottime);
    time.tv_sec * 1_000 + (time.tv_nsec / 1_000_000) as Millis
}

struct Reading {
    wall: AtomicI64,
    since_boot: AtomicI64,
}

impl Reading {
    const fn new() -> Self {
        Self { wall: AtomicI64::new(i64::MIN), since_boot: AtomicI64::new(0) }
    }

    #[inline]
    fn at(&self, wall: i64, since_boot: impl FnOnce() -> Millis) -> Millis {
        if self.wall.load(Acquire) != wall {
            // A thread that was paused here brings an older time, which must not turn the clock back.
            self.since_boot.fetch_max(since_boot(), Relaxed);
            self.wall.store(wall, Release);
        }
        self.since_boot.load(Relaxed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn time_asleep_counts_and_a_wall_clock_that_is_set_does_not() {
        let clock = Reading::new();
        assert_eq!(clock.at(50, || 7), 7);
        assert_eq!(clock.at(50, || unreachable!("the wall clock has not moved")), 7);
        assert_eq!(clock.at(3_600_050, || 3_600_007), 3_600_007);
        assert_eq!(clock.at(-1_000, || 3_600_008), 3_600_008);
        assert_eq!(clock.at(-999, || 5), 3_600_008);
    }
}
