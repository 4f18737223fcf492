//! What an operator uses: `verify`, shadow mode, `explain`, the counters and the fleet.

mod accounting;
mod explain;
mod fleet;
#[cfg(feature = "paused-clock")]
mod shadow;
#[cfg(feature = "paused-clock")]
mod verify;
