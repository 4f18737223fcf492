//! Tags, the sending of invalidations, and how far a pod can trust that it hears of all.

mod announced;
mod attendance;
mod catalog;
mod catalogs;
mod checks;
mod confirm;
mod lag;
mod outbox;
mod pattern;
mod presence;
mod roll_calls;
mod set_checks;
mod spelling;
mod tag;
mod trust;
mod watched;

pub(crate) use self::announced::Announced;
pub use self::catalog::{Catalog, WatchedTable};
pub(crate) use self::catalogs::Catalogs;
pub(crate) use self::checks::{Checks, Passed};
pub use self::confirm::Confirm;
pub(crate) use self::lag::FeedId;
pub(crate) use self::outbox::{Outbox, Unanswered};
pub(crate) use self::pattern::Pattern;
pub(crate) use self::presence::{Presence, Trusting};
pub(crate) use self::roll_calls::RollCalls;
pub(crate) use self::set_checks::{SetChecks, set_record_key};
pub(crate) use self::spelling::folded;
pub(crate) use self::tag::{MAX_TAGS, TOO_MANY_TAGS, digest_of, table_tag};
pub use self::tag::{Tag, Tags};
pub(crate) use self::trust::{LONGEST_DOUBT, Trust};
pub(crate) use self::watched::{Watched, complete};
