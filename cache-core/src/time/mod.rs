//! The clock, and how long entries live on it.

#[cfg(any(target_os = "linux", target_os = "android"))]
mod boot_clock;
mod clock;
mod marks;
mod overrides;
mod packed;
mod policy;
mod share;
mod window;

pub use self::clock::Millis;
pub(crate) use self::clock::{AtomicTick, TEN_YEARS, Tick, duration, millis};
pub(crate) use self::marks::MarkHistory;
pub(crate) use self::overrides::Durations;
pub use self::overrides::Overrides;
pub(crate) use self::packed::PackedDeadlines;
pub use self::policy::Policy;
pub(crate) use self::policy::SHORTEST_LEASE;
pub(crate) use self::share::Share;
pub(crate) use self::window::{Deadlines, Lifetime, Window, Windows, backoff};
#[cfg(feature = "redis")]
pub(crate) use self::window::{FIRST_BACKOFF, LONGEST_BACKOFF};
