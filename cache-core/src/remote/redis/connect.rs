//! The timeouts with which every connection is opened.

use std::time::Duration;

use tokio::time::timeout;

use super::endpoint::Endpoint;
use super::error::ServerError;
use crate::runtime::lenient_timeout;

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
