//! The connections for commands to one primary.
//!
//! Redis answers a connection's commands in order. So that nothing small waits behind something large,
//! there is a connection for each kind of traffic.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{AsyncConnectionConfig, Cmd, Pipeline, RedisResult, Value};
use tokio::sync::OnceCell;
use tokio_util::task::AbortOnDropHandle;

use super::connect::{CONNECT_TIMEOUT, attempt, wait_for_credentials};
use super::endpoint::Endpoint;
use super::error::ServerError;
use super::progress::Progress;

/// A value above this size is bulk.
pub(super) const LARGEST_SMALL_VALUE: usize = 32 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Traffic {
    Renewal,
    Invalidation,
    Small,
    /// A small call that does not queue behind the reads: a commit, a release, a lock, or an operator's order.
    /// If commits did, every load of a burst would hold its lease at once.
    Expedited,
    /// A call that carries about this many bytes, in either direction.
    Bulk(usize),
}

impl Traffic {
    pub fn of_commit(bytes: usize) -> Self {
        if bytes > LARGEST_SMALL_VALUE { Self::Bulk(bytes) } else { Self::Expedited }
    }
}

pub(super) struct Lanes {
    pub urgent: Lane,
    small: Lane,
    /// Opened for the first large value, since hosted services limit connections.
    bulk: OnceCell<Lane>,
}

impl Lanes {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, ServerError> {
        // One after the other, so that a server which is down gets one attempt.
        let urgent = Lane::open(endpoint).await?;
        let small = Lane::open(endpoint).await?;
        Ok(Self { urgent, small, bulk: OnceCell::new() })
    }

    pub async fn lane_for(&self, traffic: Traffic, endpoint: &Endpoint) -> Result<&Lane, ServerError> {
        match traffic {
            Traffic::Renewal | Traffic::Invalidation => Ok(&self.urgent),
            Traffic::Small | Traffic::Expedited => Ok(&self.small),
            Traffic::Bulk(_) => self.bulk.get_or_try_init(|| Box::pin(Lane::open(endpoint))).await,
        }
    }

    /// How long ago a byte last arrived on any of them.
    pub fn quiet_for(&self) -> Duration {
        self.all().map(|lane| lane.progress.quiet_for()).fold(Duration::MAX, Duration::min)
    }

    pub fn all(&self) -> impl Iterator<Item = &Lane> {
        [&self.urgent, &self.small].into_iter().chain(self.bulk.get())
    }
}

/// One connection, which closes when this is dropped.
pub(super) struct Lane {
    connection: MultiplexedConnection,
    progress: Arc<Progress>,
    _io: AbortOnDropHandle<()>,
}

impl Lane {
    pub async fn open(endpoint: &Endpoint) -> Result<Self, ServerError> {
        wait_for_credentials(endpoint).await?;
        let open = async {
            let (progress, socket) = Progress::of(endpoint.dial().await?);
            let config = AsyncConnectionConfig::new().set_response_timeout(None);
            let settings = endpoint.current_settings();
            let (connection, io) = MultiplexedConnection::new_with_config(&settings, socket, config).await?;
            let lane = Self { connection, progress, _io: AbortOnDropHandle::new(tokio::spawn(io)) };
            // A renewal reaches only the connections that are open.
            if endpoint.current_settings().password() != settings.password() {
                lane.authenticate(endpoint).await?;
            }
            Ok(lane)
        };
        attempt(endpoint, CONNECT_TIMEOUT, open).await
    }

    /// Sends the credentials that are now in force.
    pub async fn authenticate(&self, endpoint: &Endpoint) -> RedisResult<Value> {
        let settings = endpoint.current_settings();
        self.call(redis::cmd("AUTH").arg(settings.username()).arg(settings.password())).await
    }

    /// Has no time limit. An error reply is an `Err`.
    pub async fn call(&self, command: &Cmd) -> RedisResult<Value> {
        self.connection.clone().req_packed_command(command).await?.extract_error()
    }

    /// Has no time limit. Error replies are among the values.
    pub async fn call_all(&self, pipeline: &Pipeline) -> RedisResult<Vec<Value>> {
        self.connection.clone().req_packed_commands(pipeline, 0, pipeline.len()).await
    }

    /// As [`Progress::unless_stalled`].
    pub fn unless_stalled<T>(
        &self,
        deadline: Duration,
        request_bytes: usize,
        is_hopeless: impl Fn() -> bool,
        call: impl Future<Output = T>,
    ) -> impl Future<Output = Option<T>> {
        self.progress.unless_stalled(deadline, request_bytes, is_hopeless, call)
    }
}
