//! Starts to follow a feed, and lets callers wait for it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::future::OptionFuture;

use super::followed::Followed;
use super::monitor::Monitor;
use super::relay::Relay;
use super::source::Feed;
use super::stamp::Stamp;
use crate::api::Cache;
use crate::engine::Engine;
use crate::error::Error;
use crate::invalidation::Checks;
use crate::key::Facet;
use crate::time::{Millis, millis};

/// Below this, a healthy pod would count as behind between two of its checks.
const LEAST_MAX_LAG: Millis = 200;

/// The settings of [`follow`]. A feed that is followed twice has the stricter of each.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Options {
    max_lag: Option<Millis>,
}

impl Options {
    /// A pod that is further behind than this stops serving the entries that have tags. It loads them
    /// itself, and keeps each for this long. At least 200 ms.
    ///
    /// Without this it does so after 10 s, but still gives the old value if the load fails or takes over 1 s.
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { max_lag: Some(millis(max_lag).max(LEAST_MAX_LAG)) }
    }
}

/// Applies the feed's changes to the cache, until that is shut down or dropped.
///
/// # Errors
///
/// [`Error::Unavailable`] if the cache has no thread of its own, and none can be started.
pub fn follow<F: Feed>(cache: &Cache, feed: F, options: Options) -> Result<Follower, Error> {
    let engine = &cache.engine;
    let tasks = engine.tasks.on_own_thread()?;
    let place = feed.address().map(|address| (feed.id().to_owned(), address.to_owned(), options.max_lag));
    if let Some(checks) =
        engine.trust.lag().checks().into_iter().find(|checks| place.as_ref().is_some_and(|it| checks.try_join(it)))
    {
        return Ok(Follower { checks, engine: Arc::downgrade(engine) });
    }
    let followed = Arc::new(Followed::new(engine, feed));
    let checks = Arc::new(Checks::new(place));
    let relay =
        engine.remote().map(|remote| Relay::new(Arc::clone(&followed), Arc::clone(remote), engine.tasks.clone()));
    let monitor = Monitor::new(engine, Arc::clone(&followed), options.max_lag, Arc::clone(&checks));
    // The thread ends with the last clone of its driver.
    let driver = tasks.driver.clone();
    let (id, stop) = (monitor.lag_id, checks.stop.clone());
    tasks.spawn_until_stopped(async move {
        let _driver = driver;
        let follow =
            async { tokio::join!(OptionFuture::from(relay.map(Relay::run)), monitor.run(), followed.keep_up()) };
        stop.run_until_cancelled(follow).await;
        if let Some(engine) = followed.sender.engine.upgrade() {
            engine.catalogs.remove(id).iter().for_each(|notice| engine.invalidate_here(notice));
            engine.trust.remove_feed(id);
        }
    });
    Ok(Follower { checks, engine: Arc::downgrade(engine) })
}

/// A cache's hold on a feed, from [`follow`]. The cache goes on following when this is dropped.
#[derive(Clone)]
pub struct Follower {
    checks: Arc<Checks>,
    pub(super) engine: Weak<Engine>,
}

impl Follower {
    /// Returns once every pod that can reach the store has applied all that was committed before the call. Without a
    /// store, while that is down, or with [`Confirm::Store`](crate::Confirm::Store), it waits for this pod alone.
    ///
    /// # Errors
    ///
    /// [`Error::Behind`] if that takes more than 10 s, or the cache is shut down.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let engine = self.engine.upgrade().ok_or_else(|| Error::Behind { reason: "the cache is shut down".into() })?;
        engine.catch_up(std::slice::from_ref(&self.checks)).await
    }

    /// As [`Cache::catch_up_after_write`], for this feed alone.
    #[doc(hidden)]
    pub async fn catch_up_after_write(&self) {
        if let Some(engine) = self.engine.upgrade() {
            engine.catch_up_after_write(std::slice::from_ref(&self.checks)).await;
        }
    }

    /// Notes that loads may read this source, which is a database in one role. While a pod has met only one, a key need not
    /// have it. So the second one empties the pod's memory.
    #[doc(hidden)]
    pub fn meet(&self, source: Facet) {
        if let Some(engine) = self.engine.upgrade() {
            engine.catalogs.meet(source).iter().for_each(|notice| engine.invalidate_here(notice));
        }
    }

    /// Undoes one call of [`follow`]. After the last for the feed, its changes no longer invalidate.
    #[doc(hidden)]
    pub fn stop(self) {
        self.checks.leave();
    }

    /// Take it before you ask the database something whose answer you will keep.
    #[doc(hidden)]
    pub fn stamp(&self) -> Stamp {
        Stamp::new(self.engine.clone())
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").finish_non_exhaustive()
    }
}
