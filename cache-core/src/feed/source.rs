//! What a log of changes must offer.

use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashSet;

use crate::invalidation::{Catalog, Tag, digest_of, folded};
use crate::remote::{Effect, Notice};
use crate::runtime::lenient_timeout;

/// A feed's call is dropped after this long.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

/// After a migration, a check takes time for each watched table.
const CHECK_TIMEOUT: Duration = Duration::from_secs(60);

/// Why a feed could not be read. Its text is logged, so it must hold no password.
pub type FeedError = Box<dyn std::error::Error + Send + Sync>;

/// A log of committed changes, which can be read from any recent position.
///
/// The methods run on the cache's own thread, so they must not block. A call is dropped after 5 s, and one
/// that fails is made again.
pub trait Feed: Send + Sync + 'static {
    /// A point in the log. Its text is kept in the store, where other pods and later releases read it.
    type Position: Clone + PartialEq + Display + FromStr + Send + Sync + 'static;

    /// Names the log. All pods that follow it must give the same.
    fn id(&self) -> &str;

    /// Where the log is read from. A cache that already follows this id at this address does not do so a second time.
    fn address(&self) -> Option<&str> {
        None
    }

    /// Returns what was committed after `since`, and the position that follows it.
    ///
    /// If `since` is `None`, or the log cannot tell what came after it, that is [`ChangeSet::invalidate_all`].
    fn changes(
        &self,
        since: Option<&Self::Position>,
    ) -> impl Future<Output = Result<ChangeSet<Self::Position>, FeedError>> + Send;

    /// Returns `since` if [`changes`](Self::changes) would find nothing after it, and otherwise the end of the log.
    fn latest(&self, since: Option<&Self::Position>) -> impl Future<Output = Result<Self::Position, FeedError>> + Send;

    /// Whether one who has read up to `position` has read all that comes before `other`. False if that is not certain.
    fn covers(&self, position: &Self::Position, other: &Self::Position) -> bool;

    /// Logs what has changed without a write, as through a migration. One pod calls it each second, and any pod before
    /// it catches up. It is dropped only after 60 s.
    fn check_tables(&self) -> impl Future<Output = Result<(), FeedError>> + Send {
        async { Ok(()) }
    }

    /// Returns the watched tables, if they have changed since it last did. They must be no older than the last position
    /// that the other methods have returned.
    fn catalog(&self) -> impl Future<Output = Result<Option<Catalog>, FeedError>> + Send {
        async { Ok(None) }
    }

    /// Why some writes are not reaching the log, as the last call found it. It goes to the pod's health.
    fn problem(&self) -> Option<String> {
        None
    }
}

/// A stretch of a feed's log. Its invalidations are sent in their order, so put those of small writes first.
#[derive(Debug)]
pub struct ChangeSet<P> {
    pub(super) position: P,
    notices: Vec<Notice>,
    pub(super) has_broad_tags: bool,
    pub(super) reason_for_everything: Option<String>,
}

impl<P> ChangeSet<P> {
    /// No changes so far, in a stretch that ends at this position.
    pub fn new(position: P) -> Self {
        Self { position, notices: Vec::new(), has_broad_tags: false, reason_for_everything: None }
    }

    /// Invalidates the entries that carry the tag.
    pub fn invalidate_tag(&mut self, tag: impl Tag) {
        self.add(&tag.text(), Effect::Remove);
    }

    /// Marks the entries that carry the tag as stale.
    pub fn mark_tag_stale(&mut self, tag: impl Tag) {
        self.add(&tag.text(), Effect::MarkStale);
    }

    /// Invalidates the entries that carry any tag of one of the [`Catalog`]'s templates. `broad_tag` is U+001F, `template`,
    /// a space, and the template with nothing between its braces.
    pub fn invalidate_template(&mut self, broad_tag: &str) {
        self.has_broad_tags = true;
        self.add(broad_tag, Effect::Remove);
    }

    /// Invalidates the whole namespace. The reason is logged.
    pub fn invalidate_all(&mut self, reason: impl Into<String>) {
        self.reason_for_everything = Some(reason.into());
    }

    fn add(&mut self, tag: &str, effect: Effect) {
        self.notices.push(Notice::Tag(digest_of(tag), effect));
        let folded = folded(tag);
        if folded != tag {
            self.notices.push(Notice::Tag(digest_of(&folded), effect));
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.notices.is_empty() && self.reason_for_everything.is_none()
    }

    /// Whether it would cost little if several pods sent it.
    pub(super) fn is_small(&self, most_notices: usize) -> bool {
        self.notices.len() <= most_notices && !self.has_broad_tags && self.reason_for_everything.is_none()
    }

    /// Returns each tag's invalidation once.
    pub(super) fn take_notices(&mut self) -> Vec<Notice> {
        let mut seen = HashSet::default();
        let mut notices = std::mem::take(&mut self.notices);
        notices.retain(|notice| seen.insert(notice.clone()));
        notices
    }
}

/// Calls a feed within the time limit. The error is the reason, as text.
pub(super) async fn ask<T>(call: impl Future<Output = Result<T, FeedError>>) -> Result<T, Arc<str>> {
    ask_within(CALL_TIMEOUT, call).await
}

pub(super) async fn check_tables(feed: &impl Feed) -> Result<(), Arc<str>> {
    ask_within(CHECK_TIMEOUT, feed.check_tables()).await
}

async fn ask_within<T>(limit: Duration, call: impl Future<Output = Result<T, FeedError>>) -> Result<T, Arc<str>> {
    match lenient_timeout(limit, call).await {
        Some(answer) => answer.map_err(|error| error.to_string().into()),
        None => Err("the followed database does not answer".into()),
    }
}

/// The position that all the others cover. `None` if one is missing, or they cannot be put in order.
pub(super) fn oldest<F: Feed>(feed: &F, positions: &[Option<F::Position>]) -> Option<F::Position> {
    let positions: Vec<&F::Position> = positions.iter().map(Option::as_ref).collect::<Option<_>>()?;
    let is_oldest = |candidate: &&&F::Position| positions.iter().all(|other| feed.covers(other, candidate));
    positions.iter().find(is_oldest).map(|&position| position.clone())
}
