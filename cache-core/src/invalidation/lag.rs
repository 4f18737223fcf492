//! How far a pod is behind the databases that it follows, and what it may serve meanwhile.
//!
//! A pod that is past its `max_lag` takes no tagged value from the store. So a tagged entry that was made
//! since then comes from the origin, and is as good as its own age. Without a `max_lag` the same
//! holds after [`LONGEST_DOUBT`], except that an older value may still stand in for a load.

use std::sync::Arc;

use parking_lot::Mutex;
use slab::Slab;

use super::checks::Checks;
use super::trust::LONGEST_DOUBT;
use crate::key::Token;
use crate::time::{AtomicTick, Millis, Tick};

/// Without `max_lag`, a pod would rather serve than wait for its database. So it doubts the store for no longer than
/// this, which is enough for another pod to replace a relay that died.
const LONGEST_CHECK: Millis = 5_000;

/// One of the feeds that a pod follows.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct FeedId(usize);

pub(crate) struct Lag {
    feeds: Mutex<Slab<Progress>>,
    /// When the first feed passes its `max_lag`, or [`Tick::NEVER`] if none has one. Written under the lock.
    behind_from: AtomicTick,
    /// The same for the feeds without one, and [`LONGEST_DOUBT`].
    doubted_from: AtomicTick,
}

struct Progress {
    max_lag: Option<Millis>,
    followed_from: Tick,
    /// All that was committed before this has been applied.
    applied_until: Option<Tick>,
    /// The connections over which the store was last found to be up to date.
    session: Option<Token>,
    /// When a read first came over other connections than those.
    unchecked_from: Option<Tick>,
    problem: Option<Arc<str>>,
    checks: Arc<Checks>,
}

impl Progress {
    /// Whether the store may have lost some of the feed's invalidations. If it has not been checked, this asks for that.
    fn doubts(&mut self, session: Option<Token>, now: Tick) -> bool {
        if session.is_some() && session == self.session {
            return false;
        }
        self.checks.hurry();
        let unchecked_from = *self.unchecked_from.get_or_insert(now);
        self.max_lag.is_some() || now - unchecked_from < LONGEST_CHECK
    }
}

impl Default for Lag {
    fn default() -> Self {
        Self {
            feeds: Mutex::default(),
            behind_from: AtomicTick::new(Tick::NEVER),
            doubted_from: AtomicTick::new(Tick::NEVER),
        }
    }
}

impl Lag {
    pub(super) fn add_feed(&self, max_lag: Option<Millis>, checks: Arc<Checks>) -> FeedId {
        let followed_from = Tick::now();
        let mut feeds = self.feeds.lock();
        let id = feeds.insert(Progress {
            max_lag,
            followed_from,
            applied_until: None,
            session: None,
            unchecked_from: None,
            problem: None,
            checks,
        });
        self.update(&feeds);
        FeedId(id)
    }

    pub(super) fn remove_feed(&self, feed: FeedId) {
        let mut feeds = self.feeds.lock();
        feeds.remove(feed.0);
        self.update(&feeds);
    }

    pub(super) fn note_applied(&self, feed: FeedId, until: Tick, session: Option<Token>) {
        let mut feeds = self.feeds.lock();
        let progress = &mut feeds[feed.0];
        progress.applied_until = Some(until);
        if session.is_some() {
            progress.session = session;
            progress.unchecked_from = None;
        }
        self.update(&feeds);
    }

    pub fn note_problem(&self, feed: FeedId, problem: Option<Arc<str>>) {
        self.feeds.lock()[feed.0].problem = problem;
    }

    fn update(&self, feeds: &Slab<Progress>) {
        let feeds = || feeds.iter().map(|(_, feed)| feed);
        let behind_from = |feed: &Progress| {
            let max_lag = feed.max_lag?;
            Some(feed.applied_until.map_or(feed.followed_from, |applied| applied + max_lag))
        };
        self.behind_from.set(feeds().filter_map(behind_from).min().unwrap_or(Tick::NEVER));
        let without_limit = feeds().filter(|feed| feed.max_lag.is_none());
        let applied_until = without_limit.map(|feed| feed.applied_until.unwrap_or(feed.followed_from)).min();
        self.doubted_from.set(applied_until.map_or(Tick::NEVER, |applied| applied + LONGEST_DOUBT));
    }

    fn behind_from(&self) -> Tick {
        self.behind_from.get()
    }

    pub fn doubted_from(&self) -> Tick {
        self.doubted_from.get()
    }

    /// Until then the lag has no effect on what is served.
    pub fn current_until(&self) -> Tick {
        self.behind_from().min(self.doubted_from())
    }

    /// Whether a tagged value that was asked for at this moment is past the default limit.
    pub fn has_been_behind_too_long(&self, asked_at: Tick, now: Tick) -> bool {
        let doubted_from = self.doubted_from();
        now >= doubted_from && (asked_at <= doubted_from || now - asked_at >= LONGEST_DOUBT)
    }

    /// The largest of the feeds' lags. `None` if the pod follows none.
    pub fn current(&self) -> Option<Millis> {
        let now = Tick::now();
        self.feeds.lock().iter().map(|(_, feed)| now - feed.applied_until.unwrap_or(feed.followed_from)).max()
    }

    /// Whether the pod has a position in every feed that it follows.
    pub fn has_positions(&self) -> bool {
        self.feeds.lock().iter().all(|(_, feed)| feed.applied_until.is_some())
    }

    /// Those of each feed.
    pub fn checks(&self) -> Vec<Arc<Checks>> {
        self.feeds.lock().iter().map(|(_, feed)| Arc::clone(&feed.checks)).collect()
    }

    pub fn problem(&self) -> Option<Arc<str>> {
        self.feeds.lock().iter().find_map(|(_, feed)| feed.problem.clone())
    }

    /// Whether a tagged value that was asked for at this moment may still be served.
    pub fn allows_copy(&self, asked_at: Tick, now: Tick) -> bool {
        let behind_from = self.behind_from();
        let is_young = |(_, feed): (_, &Progress)| feed.max_lag.is_none_or(|max_lag| now - asked_at < max_lag);
        now < behind_from || (asked_at > behind_from && self.feeds.lock().iter().all(is_young))
    }

    /// Whether a tagged value that the store has just given may be served.
    ///
    /// After a new connection the store may have gone back in time, however small the lag was. So its
    /// cursors must be read again first.
    pub fn allows_store(&self, session: impl FnOnce() -> Option<Token>) -> bool {
        if self.feeds.lock().is_empty() {
            return true;
        }
        let (session, now) = (session(), Tick::now());
        let mut is_doubted = false;
        for (_, feed) in self.feeds.lock().iter_mut() {
            is_doubted |= feed.doubts(session, now);
        }
        !is_doubted && now < self.behind_from()
    }
}
