//! Waiting until the other pods have applied an invalidation, or the changes of a followed database.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::timeout;

use crate::engine::pod::state::Engine;
use crate::error::Error;
use crate::invalidation::{Checks, Confirm, RollCalls};
use crate::remote::RollCall;

/// Long enough for another pod to take over from a relay that died, and for a database to restart.
const CATCH_UP_TIMEOUT: Duration = Duration::from_secs(10);

/// While catching up keeps failing, a write that has been committed waits only this long for it.
const PATIENCE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// What a write waits for once the store has it.
pub(crate) struct Confirmation(Option<Arc<RollCalls>>);

impl Confirmation {
    /// For a write whose caller does not wait for other pods, or does so later.
    pub const NONE: Self = Self(None);

    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Call it once the store has published the notices.
    pub async fn wait(self) {
        self.wait_for(None).await;
    }

    /// The same, if a roll call may have gone with them.
    pub async fn wait_for(self, roll_call: Option<Arc<RollCall>>) {
        if let Some(roll_calls) = self.0 {
            roll_calls.confirm(roll_call).await;
        }
    }
}

impl Engine {
    /// Call it on the writer's own task, which may have chosen a [`Confirm`].
    pub fn confirmation(&self) -> Confirmation {
        let is_wanted = |_: &_| Confirm::chosen().unwrap_or(self.confirm) == Confirm::Fleet;
        Confirmation(self.shared.as_ref().filter(is_wanted).map(|shared| Arc::clone(&shared.roll_calls)))
    }

    /// Returns once the pods have applied all that was committed to these feeds before the call.
    pub async fn catch_up(&self, feeds: &[Arc<Checks>]) -> Result<(), Error> {
        let passed = join_all(feeds.iter().map(|checks| self.pass_next(checks))).await;
        // If the store does not have the changes, each pod reads them itself, and there is nobody to ask.
        if passed.iter().any(|is_in_store| matches!(is_in_store, Ok(true))) {
            self.confirmation().wait().await;
        }
        passed.into_iter().try_for_each(|passed| passed.map(drop))
    }

    /// The same, for a write that has been committed, and so must not fail.
    pub async fn catch_up_after_write(&self, feeds: &[Arc<Checks>]) {
        let was_failing = feeds.iter().any(|checks| checks.has_failed_write.load(Relaxed));
        let patience = if was_failing { PATIENCE_AFTER_FAILURE } else { Duration::MAX };
        let has_failed = !matches!(timeout(patience, self.catch_up(feeds)).await, Ok(Ok(())));
        let mut is_news = false;
        for checks in feeds {
            is_news |= !checks.has_failed_write.swap(has_failed, Relaxed) && has_failed;
        }
        if is_news {
            tracing::warn!("writes are answered before the pods have applied them, since the cache cannot catch up");
        }
    }

    /// Says whether the store has the changes too.
    async fn pass_next(&self, checks: &Checks) -> Result<bool, Error> {
        let next = checks.stop.run_until_cancelled(checks.pass_next());
        let reason = match timeout(CATCH_UP_TIMEOUT, self.tasks.stop.run_until_cancelled(next)).await {
            Ok(Some(passed)) => return Ok(passed.is_some_and(|passed| passed.is_in_store)),
            Ok(None) => "the cache is shut down".into(),
            Err(_) => checks.last_failure().unwrap_or_else(|| "the changes take too long to apply".into()),
        };
        Err(Error::Behind { reason })
    }
}
