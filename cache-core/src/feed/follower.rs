//! Starts to follow a feed, and lets callers wait for it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::OptionFuture;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::followed::Followed;
use super::monitor::{Checks, Monitor};
use super::relay::Relay;
use super::source::Feed;
use crate::api::Cache;
use crate::error::Error;
use crate::time::{Millis, millis};

/// Long enough for another pod to take over from a relay that died, and for a database to restart.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// Below this, a healthy pod would count as behind between two of its checks.
const LEAST_MAX_LAG: Millis = 200;

/// The settings of [`follow`].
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
    let followed = Arc::new(Followed::new(engine, feed));
    let checks = Arc::new(Checks::default());
    let relay =
        engine.remote().map(|remote| Relay::new(Arc::clone(&followed), Arc::clone(remote), engine.tasks.clone()));
    let monitor = Monitor::new(engine, Arc::clone(&followed), options.max_lag, Arc::clone(&checks));
    // The thread ends with the last clone of its driver.
    let driver = tasks.driver.clone();
    tasks.spawn_until_stopped(async move {
        let _driver = driver;
        tokio::join!(OptionFuture::from(relay.map(Relay::run)), monitor.run(), followed.keep_up());
    });
    Ok(Follower { checks, stop: tasks.stop })
}

/// A cache's hold on a feed, from [`follow`]. The cache goes on following when this is dropped.
#[derive(Clone)]
pub struct Follower {
    checks: Arc<Checks>,
    stop: CancellationToken,
}

impl Follower {
    /// Returns once this pod has applied all that was committed before the call.
    ///
    /// # Errors
    ///
    /// [`Error::Behind`] if that takes more than 10 s, or the cache is shut down.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let passed = self.stop.run_until_cancelled(self.checks.pass_next());
        let reason = match timeout(CATCH_UP_TIMEOUT, passed).await {
            Ok(Some(())) => return Ok(()),
            Ok(None) => "the cache is shut down".into(),
            Err(_) => self.checks.last_failure().unwrap_or_else(|| "the changes take too long to apply".into()),
        };
        Err(Error::Behind { reason })
    }
}

impl fmt::Debug for Follower {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follower").finish_non_exhaustive()
    }
}
