//! A request with an unsafe method, which purges its URI when it may have succeeded. It is answered once every pod has
//! applied that, and whatever it has changed in a followed database.

use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use cache_core::Cache;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::Response;
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use crate::rules::failure::leaves_outcome_open;

/// How long a write goes on after its client has left, and how many do so in a layer. Past either, it is dropped.
const DETACHED_TIMEOUT: Duration = Duration::from_secs(60);
pub(super) const MAX_DETACHED: usize = 1_024;

/// A write that the inner service has begun.
///
/// It runs on its caller's task. If that drops it, it goes on in a task of its own. Purging at once would be too
/// early, since the database may still commit.
pub(super) struct Write<B: Send + 'static, E: Send + 'static> {
    cache: Cache,
    tags: Vec<String>,
    detached_permits: Arc<Semaphore>,
    pending: Option<BoxFuture<'static, Result<Response<B>, E>>>,
}

impl<B: Send + 'static, E: Send + 'static> Write<B, E> {
    pub fn new(
        cache: Cache,
        tags: Vec<String>,
        detached_permits: Arc<Semaphore>,
        pending: BoxFuture<'static, Result<Response<B>, E>>,
    ) -> Self {
        Self { cache, tags, detached_permits, pending: Some(pending) }
    }

    pub async fn run(mut self) -> Result<Response<B>, E> {
        let pending = self.pending.as_mut().expect("it is taken only below");
        let ending = AssertUnwindSafe(pending).catch_unwind().await;
        self.pending = None;
        // After a panic nobody knows how far the write got.
        if !ending.as_ref().map_or(true, may_have_succeeded) {
            self.tags.clear();
        }
        // The write has already happened, so an outage must not fail the request. The error is ignored, and the cache
        // keeps retrying the invalidations.
        _ = tokio::join!(self.cache.invalidate_tags(&self.tags), self.cache.catch_up_after_write());
        ending.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
    }
}

impl<B: Send + 'static, E: Send + 'static> Drop for Write<B, E> {
    fn drop(&mut self) {
        let (Some(pending), Ok(runtime)) = (self.pending.take(), Handle::try_current()) else { return };
        let permit = Arc::clone(&self.detached_permits).try_acquire_owned();
        let may_have_written = async move {
            let Ok(_permit) = permit else { return true };
            let ending = timeout(DETACHED_TIMEOUT, AssertUnwindSafe(pending).catch_unwind()).await;
            !matches!(ending, Ok(Ok(result)) if !may_have_succeeded(&result))
        };
        let tags = std::mem::take(&mut self.tags);
        let tags_if = move |may_have_written: &bool| if *may_have_written { tags } else { Vec::new() };
        runtime.spawn(self.cache.invalidate_after_with::<[&str; 0], _, _, _>([], may_have_written, tags_if));
    }
}

fn may_have_succeeded<B, E>(result: &Result<Response<B>, E>) -> bool {
    // An error in place of a response, such as a timeout, says nothing about the write.
    let Ok(status) = result.as_ref().map(Response::status) else { return true };
    status.is_success() || status.is_redirection() || leaves_outcome_open(status)
}
