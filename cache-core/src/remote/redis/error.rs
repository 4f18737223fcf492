//! Errors from a Redis server or the connection to it, and how they are logged.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::{ErrorKind, RedisError};

use super::endpoint::Endpoint;
use crate::remote::Connection;
use crate::remote::credentials::redact;

/// Why a server cannot be used, in words that are safe to log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct ServerError {
    pub reason: Arc<str>,
    /// Whether the cause is a setting, such as a wrong password, a missing permission or the wrong kind of server.
    pub is_denial: bool,
}

impl ServerError {
    pub fn new(endpoint: &Endpoint, what: impl std::fmt::Display) -> Self {
        Self { reason: format!("{endpoint}: {what}").into(), is_denial: false }
    }

    /// For something that will not work until someone changes a setting.
    pub fn denial(endpoint: &Endpoint, what: impl std::fmt::Display) -> Self {
        Self { is_denial: true, ..Self::new(endpoint, what) }
    }

    pub fn from_redis(endpoint: &Endpoint, error: &RedisError) -> Self {
        let settings = endpoint.current_settings();
        let text = redact(&error.to_string(), settings.password().unwrap_or_default());
        if is_denial(error) {
            // In `redis://secret@host` the user is often a password.
            if settings.username().is_some() && settings.password().is_none() {
                return Self::denial(
                    endpoint,
                    "the URL has a user and no password; write one as `redis://:password@host`",
                );
            }
            let user = settings.username().unwrap_or("default");
            let is_password =
                error.kind() == ErrorKind::AuthenticationFailed || matches!(error.code(), Some("NOAUTH" | "WRONGPASS"));
            let cause = if is_password { "has a wrong or missing password" } else { "lacks a right" };
            return Self::denial(endpoint, format_args!("user `{user}` {cause}: {text}"));
        }
        match error.code() {
            _ if text.contains("(in PUBLISH)") => {
                Self::denial(endpoint, format_args!("a script may not publish here, so use `redis_proxy`: {text}"))
            }
            Some("MOVED") => Self::denial(endpoint, "this is a Cluster node, so use `redis_cluster`"),
            Some("CROSSSLOT") => Self::denial(endpoint, SHARDED),
            _ if text.contains("DB index is out of range") => Self::denial(endpoint, text),
            _ => Self::new(endpoint, text),
        }
    }

    pub fn timeout(endpoint: &Endpoint) -> Self {
        Self::new(endpoint, "no answer in time")
    }
}

pub(super) const SHARDED: &str = "its keys are on several shards, so use `redis_cluster` for a Cluster, or `redis_proxy` for one endpoint in front of them";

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

/// Whether the server will refuse every call until something changes.
pub(super) fn is_out_of_service(error: &RedisError) -> bool {
    const CODES: [&str; 7] = ["READONLY", "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS"];
    is_denial(error) || error.code().is_some_and(|code| CODES.contains(&code))
}
