//! What went wrong with a connection, and how long to wait before the next try.

use std::sync::Arc;
use std::time::Duration;

use redis::{AsyncConnectionConfig, Client, ErrorKind, RedisError};
use tokio::time::{Instant, sleep, timeout_at};

use super::settings::prepare_tls;
use crate::remote::Connection;

pub(super) const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Trouble {
    pub reason: Arc<str>,
    /// A wrong password or database number, or a missing right.
    pub is_denial: bool,
}

impl Trouble {
    pub fn new(client: &Client, what: impl std::fmt::Display) -> Self {
        Self { reason: format!("{}: {what}", client.get_connection_info().addr()).into(), is_denial: false }
    }

    pub fn from_error(client: &Client, error: &RedisError) -> Self {
        let settings = client.get_connection_info().redis_settings();
        let mut text = error.to_string();
        // A server that does not know a command quotes its arguments, those of AUTH too.
        if let Some(password) = settings.password().filter(|password| !password.is_empty()) {
            text = text.replace(password, "***");
        }
        if matches!(error.code(), Some("MOVED" | "CROSSSLOT")) {
            return Self::new(client, "this is a Cluster node, so use `redis_cluster`");
        }
        if !is_denial(error) {
            return Self { is_denial: text.contains("DB index is out of range"), ..Self::new(client, text) };
        }
        let user = settings.username().unwrap_or("default");
        let is_password =
            error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
        let cause = if is_password { "has a wrong or missing password" } else { "lacks a right" };
        Self { is_denial: true, ..Self::new(client, format_args!("user `{user}` {cause}: {text}")) }
    }

    pub fn silence(client: &Client) -> Self {
        Self::new(client, "no answer in time")
    }

    /// Logs this, unless it is what was last reported.
    pub fn report(&self, last: &mut Option<Self>, consequence: &str) {
        if self.is_denial && last.as_ref() != Some(self) {
            tracing::error!(reason = &*self.reason, "Redis denies access, so {consequence}");
        } else if last.is_none() {
            tracing::warn!(reason = &*self.reason, "Redis is unreachable, so {consequence}");
        }
        if self.is_denial || last.is_none() {
            *last = Some(self.clone());
        }
    }
}

impl From<Trouble> for Connection {
    fn from(trouble: Trouble) -> Self {
        let reason = trouble.reason;
        if trouble.is_denial { Self::Denied { reason } } else { Self::Unreachable { reason } }
    }
}

/// Inside a script, each server release words a missing right in its own way.
pub(super) fn is_denial(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or_default();
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
        || ["The user executing the script", "ACL failure", "has no permissions", "NOPERM", "NOAUTH"]
            .iter()
            .any(|words| detail.contains(words))
}

pub(super) async fn connect(client: &Client) -> Result<redis::aio::MultiplexedConnection, Trouble> {
    prepare_tls(client);
    let config = AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    attempt(client, CONNECT_TIMEOUT, client.get_multiplexed_async_connection_with_config(&config)).await
}

pub(super) async fn attempt<T>(
    client: &Client,
    limit: Duration,
    call: impl Future<Output = redis::RedisResult<T>>,
) -> Result<T, Trouble> {
    let result = within(limit, call).await.ok_or_else(|| Trouble::silence(client))?;
    result.map_err(|error| Trouble::from_error(client, &error))
}

/// A timeout that does not blame Redis for a stall of this pod. If the timer itself fires late,
/// the reply may be waiting unread, so the call gets more time.
pub(super) async fn within<T>(limit: Duration, call: impl Future<Output = T>) -> Option<T> {
    const STALL: Duration = Duration::from_millis(40);
    const MOST_EXTENSIONS: usize = 3;
    let mut call = std::pin::pin!(call);
    for _ in 0..=MOST_EXTENSIONS {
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
