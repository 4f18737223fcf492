//! A pod's checks that it has applied all of a feed, as callers wait for them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering::SeqCst};

use parking_lot::Mutex;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use crate::time::Millis;

/// The checks are numbered in the order in which they began.
#[derive(Default)]
pub(crate) struct Checks {
    last_begun: AtomicU64,
    last_passed: watch::Sender<Passed>,
    last_failure: Mutex<Option<Arc<str>>>,
    wanted: Notify,
    /// Whether the last write that waited for a check gave up.
    pub has_failed_write: AtomicBool,
    /// `None` for a feed without an address, whose checks are never shared.
    place: Option<Place>,
    /// How many have asked to follow the feed, and have not stopped.
    followers: AtomicUsize,
    pub stop: CancellationToken,
}

/// A feed's id, address and `max_lag`. Followers share their checks only if all three are equal, so none loses its limit.
type Place = (String, String, Option<Millis>);

#[derive(Clone, Copy, Default)]
pub(crate) struct Passed {
    pub number: u64,
    /// Whether the store has the changes too, and has told the other pods.
    pub is_in_store: bool,
}

impl Checks {
    pub fn new(place: Option<Place>) -> Self {
        Self { place, followers: 1.into(), ..Self::default() }
    }

    /// Adds a follower, if these are the checks of that feed and it is still followed.
    pub fn try_join(&self, place: &Place) -> bool {
        self.place.as_ref() == Some(place)
            && self.followers.fetch_update(SeqCst, SeqCst, |it| (it > 0).then(|| it + 1)).is_ok()
    }

    pub fn leave(&self) {
        if self.followers.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1)) == Ok(1) {
            self.stop.cancel();
        }
    }

    /// Waits until a check that begins after this call has passed. Concurrent callers share one.
    pub async fn pass_next(&self) -> Passed {
        // First, so that the next check knows that someone waits for it.
        let mut passed = self.last_passed.subscribe();
        let begun = self.last_begun.load(SeqCst);
        self.hurry();
        passed.wait_for(|passed| passed.number > begun).await.map(|passed| *passed).unwrap_or_default()
    }

    /// Makes the next check begin without its pause.
    pub fn hurry(&self) {
        self.wanted.notify_one();
    }

    pub async fn hurried(&self) {
        self.wanted.notified().await;
    }

    pub fn is_awaited(&self) -> bool {
        self.last_passed.receiver_count() > 0
    }

    /// Returns the check's number.
    pub fn begin(&self) -> u64 {
        self.last_begun.fetch_add(1, SeqCst) + 1
    }

    /// Says whether the check before it had failed.
    pub fn note_passed(&self, passed: Passed) -> bool {
        let had_failed = self.last_failure.lock().take().is_some();
        self.last_passed.send_replace(passed);
        had_failed
    }

    pub fn note_failed(&self, reason: Arc<str>) {
        *self.last_failure.lock() = Some(reason);
    }

    pub fn last_failure(&self) -> Option<Arc<str>> {
        self.last_failure.lock().clone()
    }
}
