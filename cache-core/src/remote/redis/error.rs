//! Errors from a Redis server or the connection to it, and how they are logged.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{Client, ErrorKind, RedisError};

use crate::remote::Connection;

/// Why a server cannot be used, in words that are safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServerError {
    pub reason: Arc<str>,
    /// Whether the cause is a wrong password, a wrong database number or a missing permission.
    pub is_denial: bool,
}

impl ServerError {
    pub fn new(client: &Client, what: impl std::fmt::Display) -> Self {
        Self { reason: format!("{}: {what}", client.get_connection_info().addr()).into(), is_denial: false }
    }

    pub fn from_redis(client: &Client, error: &RedisError) -> Self {
        let settings = client.get_connection_info().redis_settings();
        let mut text = error.to_string();
        // A server that does not know a command quotes its arguments, which can include the password.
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

    pub fn timeout(client: &Client) -> Self {
        Self::new(client, "no answer in time")
    }
}

/// Logs a run of failures once, and not at every retry.
#[derive(Default)]
pub(super) struct ErrorLog {
    last: Mutex<Option<ServerError>>,
}

impl ErrorLog {
    /// Logs the first error of a run, and any new denial, because someone has to fix that.
    pub fn report(&self, error: &ServerError, consequence: &str) {
        let mut last = self.last.lock();
        if error.is_denial && last.as_ref() != Some(error) {
            tracing::error!(reason = &*error.reason, "Redis denies access, so {consequence}");
        } else if last.is_none() {
            tracing::warn!(reason = &*error.reason, "Redis is unreachable, so {consequence}");
        }
        if error.is_denial || last.is_none() {
            *last = Some(error.clone());
        }
    }

    pub fn has_reported(&self) -> bool {
        self.last.lock().is_some()
    }

    /// Ends the run of failures, and returns whether there was one.
    pub fn clear(&self) -> bool {
        self.last.lock().take().is_some()
    }
}

impl From<ServerError> for Connection {
    fn from(error: ServerError) -> Self {
        let reason = error.reason;
        if error.is_denial { Self::Denied { reason } } else { Self::Unreachable { reason } }
    }
}

/// Whether access was denied. Inside a script, a missing permission has no error code and each server
/// release words it differently, so the text is checked too.
pub(super) fn is_denial(error: &RedisError) -> bool {
    let detail = error.detail().unwrap_or_default();
    error.kind() == ErrorKind::AuthenticationFailed
        || matches!(error.code(), Some("NOAUTH" | "WRONGPASS" | "NOPERM"))
        || ["The user executing the script", "ACL failure", "has no permissions", "NOPERM", "NOAUTH"]
            .iter()
            .any(|words| detail.contains(words))
}
