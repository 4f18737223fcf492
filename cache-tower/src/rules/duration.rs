//! Lengths of time, in the milliseconds that the cache counts in.

use std::time::Duration;

use cache_core::raw::Millis;

/// Longer times count as this, so that no sum of them overflows.
pub(crate) const TEN_YEARS: Millis = 3650 * 24 * 60 * 60 * 1000;

/// Rounds up, because zero means "none" and a very short duration must not become zero.
pub(crate) fn millis(duration: Duration) -> Millis {
    let rounded = duration.as_nanos().div_ceil(1_000_000);
    Millis::try_from(rounded).map_or(TEN_YEARS, |ms| ms.min(TEN_YEARS))
}
