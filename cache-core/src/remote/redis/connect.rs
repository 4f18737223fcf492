//! The timeouts and the back-off with which every connection is opened.

use std::time::Duration;

use tokio::time::{Instant, sleep, timeout, timeout_at};

use super::endpoint::Endpoint;
use super::error::ServerError;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) async fn wait_for_credentials(endpoint: &Endpoint) -> Result<(), ServerError> {
    let Some(feed) = &endpoint.credentials else { return Ok(()) };
    match timeout(CONNECT_TIMEOUT, feed.has_any()).await {
        Ok(true) => Ok(()),
        Ok(false) => {
            Err(ServerError::denial(endpoint, "the provider of credentials fails, and its error is in the log"))
        }
        Err(_) => Err(ServerError::new(endpoint, "the provider has given no credentials yet")),
    }
}

/// Runs one call with a time limit, and names the server in its error.
pub(super) async fn attempt<T>(
    endpoint: &Endpoint,
    limit: Duration,
    call: impl Future<Output = redis::RedisResult<T>>,
) -> Result<T, ServerError> {
    let result = lenient_timeout(limit, call).await.ok_or_else(|| ServerError::timeout(endpoint))?;
    let result = result.map_err(|error| ServerError::from_redis(endpoint, &error));
    if let Some(feed) = &endpoint.credentials
        && result.as_ref().is_err_and(|error| error.is_denial)
    {
        feed.note_denial();
    }
    result
}

/// A timeout that allows for stalls of this process. Returns `None` if the call takes too long.
///
/// A timer that fires late shows that this process was not running, and the reply may be waiting
/// unread in the socket. The call then gets more time, so that a healthy server is not taken for down.
pub(super) async fn lenient_timeout<T>(limit: Duration, call: impl Future<Output = T>) -> Option<T> {
    const STALL: Duration = Duration::from_millis(40);
    const MAX_EXTENSIONS: usize = 3;
    let mut call = std::pin::pin!(call);
    for _ in 0..=MAX_EXTENSIONS {
        let deadline = Instant::now() + limit;
        match timeout_at(deadline, &mut call).await {
            Ok(done) => return Some(done),
            Err(_) if deadline.elapsed() < STALL => break,
            Err(_) => {}
        }
    }
    None
}

/// Pauses that double from 100 ms to 1 s, with jitter so that a fleet does not reconnect at once.
#[derive(Default)]
pub(super) struct Backoff {
    failures: u32,
}

impl Backoff {
    pub async fn pause(&mut self) {
        let longest = (200 << self.failures.min(3)).min(1_000);
        self.failures = self.failures.saturating_add(1);
        sleep(Duration::from_millis(fastrand::u64(longest / 2..=longest))).await;
    }
}
