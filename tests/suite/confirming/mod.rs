//! Promise 12: a write that has returned is seen everywhere.

mod layers;
#[cfg(feature = "paused-clock")]
mod silent_pods;
mod stores;
