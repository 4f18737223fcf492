use std::sync::Arc;
use std::time::Duration;

use crate::engine::OnOutage;
use crate::remote::Connection;

/// What a readiness probe needs to know, from [`Cache::health`](crate::Cache::health).
#[derive(Clone, Debug)]
pub struct Health {
    pub(crate) connection: Connection,
    pub(crate) on_outage: OnOutage,
    pub(crate) has_positions: bool,
    pub(crate) lag: Option<Duration>,
    pub(crate) follow_problem: Option<Arc<str>>,
}

impl Health {
    /// Whether the pod should get traffic.
    ///
    /// A pod that bypasses an unreachable Redis is ready: an outage hits all pods at once, and
    /// they can all still answer. A pod that Redis denies is not, so a bad password stops a
    /// roll-out. Nor is one that follows a database and has yet to read its log.
    pub fn is_ready(&self) -> bool {
        if !self.has_positions {
            return false;
        }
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

    /// The pod has applied all that the followed database committed longer ago than this. It checks once a
    /// second, so that much is normal. `None` if the cache follows no database.
    pub fn lag(&self) -> Option<Duration> {
        self.lag
    }

    /// Why the followed database does not log its writes properly, such as a watched column that was
    /// renamed. What depends on that table is not cached until someone mends it.
    pub fn follow_problem(&self) -> Option<&str> {
        self.follow_problem.as_deref()
    }
}
