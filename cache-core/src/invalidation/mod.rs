//! Tags, the sending of invalidations, and how far a pod can trust that it hears of all.

mod announced;
mod catalog;
mod lag;
mod outbox;
mod pattern;
mod spelling;
mod tag;
mod trust;
mod watched;

pub(crate) use self::announced::Announced;
pub use self::catalog::{Catalog, WatchedTable};
pub(crate) use self::lag::FeedId;
pub(crate) use self::outbox::{Outbox, Unanswered};
pub(crate) use self::spelling::folded;
pub(crate) use self::tag::{MAX_TAGS, digest_of, table_tag};
pub use self::tag::{Tag, Tags};
pub(crate) use self::trust::{LONGEST_DOUBT, Trust};
pub(crate) use self::watched::{Watched, complete};
