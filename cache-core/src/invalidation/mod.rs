//! Tags, the sending of invalidations, and how far a pod can trust that it hears of all.

mod announced;
mod lag;
mod outbox;
mod tag;
mod trust;

pub(crate) use self::announced::Announced;
pub(crate) use self::lag::FeedId;
pub(crate) use self::outbox::{Outbox, Unanswered};
pub(crate) use self::tag::{MAX_TAGS, digest_of};
pub use self::tag::{Tag, Tags};
pub(crate) use self::trust::{LONGEST_DOUBT, Trust};
