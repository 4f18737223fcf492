use std::sync::Arc;

/// What a miss does while Redis cannot be used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnOutage {
    /// It loads without Redis: once per pod in place of once per fleet.
    #[default]
    Bypass,
    /// It fails with [`Error::Unavailable`](crate::Error::Unavailable), so the origin gets no extra load.
    Reject,
}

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

/// What a readiness probe needs to know, from [`Cache::health`](crate::Cache::health).
#[derive(Clone, Debug)]
pub struct Health {
    pub(crate) connection: Connection,
    pub(crate) on_outage: OnOutage,
}

impl Health {
    /// Whether the pod should get traffic.
    ///
    /// A pod that bypasses an unreachable Redis is ready: an outage hits all pods at once, and
    /// they can all still answer. A pod that Redis denies is not, so a bad password stops a
    /// roll-out.
    pub fn is_ready(&self) -> bool {
        match self.connection {
            Connection::NotConfigured | Connection::Connected => true,
            Connection::Unreachable { .. } => self.on_outage == OnOutage::Bypass,
            Connection::Connecting | Connection::Denied { .. } | Connection::ShutDown => false,
        }
    }

    /// The state of the link to Redis.
    pub fn connection(&self) -> &Connection {
        &self.connection
    }
}
