use std::sync::Arc;

/// The state of a cache's link to Redis.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Connection {
    /// The cache has no Redis.
    NotConfigured,
    /// The first attempt has not ended.
    Connecting,
    /// Every shard answers, and invalidations are being heard.
    Connected,
    /// A shard or its subscription does not answer. The cache keeps trying.
    #[non_exhaustive]
    Unreachable {
        /// What went wrong.
        reason: Arc<str>,
    },
    /// Redis refuses the password or the database number, or the user lacks a right. The cache
    /// keeps trying, but someone has to fix it.
    #[non_exhaustive]
    Denied {
        /// What was refused.
        reason: Arc<str>,
    },
    /// [`Cache::shutdown`](crate::Cache::shutdown) was called.
    ShutDown,
}
