//! The monotonic clock that every deadline in a pod is measured on.
//!
//! It goes on while the host is suspended, or else a laptop or a paused machine would wake with its entries still
//! fresh. A hit reads it, so it is coarse, which is several times cheaper than `Instant::now`. Builds in which tokio's clock can be paused read that instead, so
//! that windows follow `tokio::time::pause` and `advance`.

use std::ops::{Add, Sub};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use tokio::runtime::Builder;

/// A length of time in milliseconds. A negative one is in the past.
pub type Millis = i64;

/// Longer durations count as this, so no sum of them overflows, here or in Redis.
pub(crate) const TEN_YEARS: Millis = 3650 * 24 * 60 * 60 * 1000;

/// A duration in [`Millis`]. Rounds up, so that only zero means "none".
pub(crate) fn millis(duration: Duration) -> Millis {
    Millis::try_from(duration.as_nanos().div_ceil(1_000_000)).map_or(TEN_YEARS, |ms| ms.min(TEN_YEARS))
}

pub(crate) fn duration(ms: Millis) -> Duration {
    Duration::from_millis(ms.clamp(0, TEN_YEARS).unsigned_abs())
}

/// A moment on this pod's clock.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Tick(i64);

impl Tick {
    pub const LONG_AGO: Self = Self(i64::MIN);
    pub const NEVER: Self = Self(i64::MAX);

    #[inline]
    pub fn now() -> Self {
        if TOKIO_CAN_PAUSE { Self::on_tokio_clock() } else { Self::on_coarse_clock() }
    }

    #[cfg(any(target_os = "linux", target_os = "android"))]
    #[inline]
    fn on_coarse_clock() -> Self {
        Self(super::boot_clock::now())
    }

    /// On macOS and Windows the coarse clock counts time asleep.
    #[cfg(not(any(target_os = "linux", target_os = "android")))]
    #[inline]
    fn on_coarse_clock() -> Self {
        // `now` would also write to a static, which every core would then contend for.
        let ticks = coarsetime::Instant::now_without_cache_update().as_ticks();
        Self(coarsetime::Duration::from_ticks(ticks).as_millis().cast_signed())
    }

    fn on_tokio_clock() -> Self {
        static ORIGIN: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
        let origin = *ORIGIN;
        let now = tokio::time::Instant::now().into_std();
        // A clock that was paused before the first reading is behind the origin.
        Self(now.duration_since(origin).as_millis() as i64 - millis(origin.duration_since(now)))
    }
}

impl Add<Millis> for Tick {
    type Output = Self;

    #[inline]
    fn add(self, ms: Millis) -> Self {
        Self(self.0.saturating_add(ms))
    }
}

impl Sub for Tick {
    type Output = Millis;

    #[inline]
    fn sub(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0)
    }
}

#[derive(Debug)]
pub(crate) struct AtomicTick(AtomicI64);

impl AtomicTick {
    pub fn new(tick: Tick) -> Self {
        Self(AtomicI64::new(tick.0))
    }

    #[inline]
    pub fn get(&self) -> Tick {
        Tick(self.0.load(Ordering::SeqCst))
    }

    pub fn set(&self, tick: Tick) {
        self.0.store(tick.0, Ordering::SeqCst);
    }

    pub fn lower_to(&self, tick: Tick) {
        self.0.fetch_min(tick.0, Ordering::SeqCst);
    }
}

/// `Builder::start_paused` exists only under tokio's `test-util` feature, where it shadows the
/// method of [`CannotPause`]. Its return type tells the two apart.
const TOKIO_CAN_PAUSE: bool = returns_something(&Builder::start_paused);

#[allow(dead_code, reason = "shadowed whenever tokio's clock can be paused")]
trait CannotPause {
    fn start_paused(&mut self, _: bool) {}
}

impl CannotPause for Builder {}

const fn returns_something<'a, R>(_: &impl Fn(&'a mut Builder, bool) -> R) -> bool {
    size_of::<R>() > 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_coarse_clock_counts_milliseconds() {
        let (start, precise) = (Tick::on_coarse_clock(), std::time::Instant::now());
        std::thread::sleep(Duration::from_millis(100));
        let elapsed = Tick::on_coarse_clock() - start;
        assert!((80..millis(precise.elapsed()) * 10).contains(&elapsed), "{elapsed}");
    }
}
