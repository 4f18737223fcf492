use std::io;
use std::sync::Arc;

/// An error of the cache's own, as opposed to an error of the code behind it.
///
/// No variant made by the cache holds a key component or a password.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The caller's `timeout` passed. The load goes on and fills the cache.
    #[error("timed out waiting for the value to load")]
    Timeout,

    /// The store could not do what was asked, and the cache may not go on without it.
    #[error("the cache's store is unavailable: {reason}")]
    #[non_exhaustive]
    Unavailable {
        /// What went wrong.
        reason: Arc<str>,
    },

    /// The origin is overloaded, and the load's turn has not come within its `timeout` or `load_limit`. Or the queue behind
    /// `max_concurrent_loads` is full.
    #[error("too many loads are running and queued")]
    Overloaded,

    /// Another caller's load failed with an error that cannot be cloned for this one.
    #[error("the shared load failed: {message}")]
    #[non_exhaustive]
    Load {
        /// The text of that error.
        message: Arc<str>,
    },

    /// The load that this call waited for panicked.
    #[error("the shared load panicked")]
    Panicked,

    /// Someone else held the lock for the whole wait.
    #[error("timed out waiting for the lock")]
    LockTimeout,

    /// The lock's lease ran out or was taken over, so someone else may hold it.
    #[error("the lock was lost")]
    LockLost,

    /// A setting cannot be used.
    #[error("invalid cache setting `{setting}`: {reason}")]
    #[non_exhaustive]
    Config {
        /// The method that was given it.
        setting: &'static str,
        /// What is wrong with its value.
        reason: Arc<str>,
    },

    /// [`Cache::install`](crate::Cache::install) came too late.
    #[error("the global cache is already in use: install one once, before the first cached call or `Cache::global()`")]
    AlreadyInstalled,

    /// The pod could not apply a followed database's latest changes in time. It keeps trying.
    #[error("the cache has not caught up with the database: {reason}")]
    #[non_exhaustive]
    Behind {
        /// What holds it up.
        reason: Arc<str>,
    },
}

impl Error {
    /// The [`Error::Load`] for a waiter that cannot be told more about a failed load.
    pub fn origin_failed() -> Self {
        Self::Load { message: "the origin failed".into() }
    }

    pub(crate) fn unavailable(reason: impl Into<Arc<str>>) -> Self {
        Self::Unavailable { reason: reason.into() }
    }

    pub(crate) fn config(setting: &'static str, reason: impl Into<Arc<str>>) -> Self {
        Self::Config { setting, reason: reason.into() }
    }
}

impl From<Error> for io::Error {
    fn from(error: Error) -> Self {
        let kind = match error {
            Error::Timeout | Error::LockTimeout => io::ErrorKind::TimedOut,
            Error::Overloaded => io::ErrorKind::ResourceBusy,
            Error::Config { .. } => io::ErrorKind::InvalidInput,
            _ => io::ErrorKind::Other,
        };
        Self::new(kind, error)
    }
}

impl From<Error> for String {
    fn from(error: Error) -> Self {
        error.to_string()
    }
}

#[cfg(feature = "sqlx")]
impl From<Error> for sqlx::Error {
    fn from(error: Error) -> Self {
        Self::Io(error.into())
    }
}

#[cfg(feature = "sqlx-08")]
impl From<Error> for sqlx_08::Error {
    fn from(error: Error) -> Self {
        Self::Io(error.into())
    }
}
