//! Which primary serves which slots, and the health of them all.
//!
//! The supervisor writes it, and the router reads it for every call.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{Notify, watch};
use tokio_util::sync::CancellationToken;

use super::claim::Claim;
use super::error::ServerError;
use super::node::{Link, Node};
use crate::remote::{Connection, Outage, OutageKind};
use crate::runtime::lenient_timeout;
use crate::time::Tick;

const SHUT_DOWN: &str = "the cache is shut down";

pub(super) struct Topology {
    pub claim: Claim,
    state: watch::Sender<State>,
    refresh_requested: Notify,
    /// Whether the first attempt to connect has ended, in success or failure.
    is_ready: AtomicBool,
    has_connected: AtomicBool,
    shutdown: CancellationToken,
}

enum State {
    Unknown,
    Failed(ServerError),
    Known(Arc<Shards>),
}

impl Topology {
    pub fn new(shutdown: CancellationToken) -> Self {
        Self {
            claim: Claim::default(),
            state: watch::Sender::new(State::Unknown),
            refresh_requested: Notify::new(),
            is_ready: AtomicBool::new(false),
            has_connected: AtomicBool::new(false),
            shutdown,
        }
    }

    pub fn shards(&self) -> Option<Arc<Shards>> {
        match &*self.state.borrow() {
            State::Known(shards) => Some(Arc::clone(shards)),
            State::Unknown | State::Failed(_) => None,
        }
    }

    /// Returns the shards, waiting for the first discovery if it has not ended.
    pub async fn wait_for_shards(&self) -> Result<Arc<Shards>, Outage> {
        if let Some(shards) = self.shards() {
            return Ok(shards);
        }
        if self.shutdown.is_cancelled() {
            return Err(OutageKind::NotSent.because(SHUT_DOWN));
        }
        match self.state.subscribe().wait_for(|state| !matches!(state, State::Unknown)).await.as_deref() {
            Ok(State::Known(shards)) => Ok(Arc::clone(shards)),
            Ok(State::Failed(error)) => Err(OutageKind::NotSent.because(Arc::clone(&error.reason))),
            _ => Err(OutageKind::NotSent.because(SHUT_DOWN)),
        }
    }

    pub fn set_shards(&self, shards: Shards) {
        self.state.send_replace(State::Known(Arc::new(shards)));
    }

    pub fn set_failed(&self, error: ServerError) {
        self.state.send_replace(State::Failed(error));
    }

    /// Records that the first discovery is taking too long, so that further calls fail at once.
    pub fn time_out(&self) -> ServerError {
        let error = ServerError { reason: "no sentinel or Cluster node answered in time".into(), is_denial: false };
        self.state.send_if_modified(|state| {
            let is_unknown = matches!(state, State::Unknown);
            if is_unknown {
                *state = State::Failed(error.clone());
            }
            is_unknown
        });
        error
    }

    /// Forgets the shards when the supervisor ends, at shutdown or with its runtime.
    pub fn reset(&self) {
        self.state.send_replace(State::Unknown);
        self.is_ready.store(false, SeqCst);
    }

    /// Asks the supervisor to run its next discovery early.
    pub fn request_refresh(&self) {
        self.refresh_requested.notify_one();
    }

    pub async fn refresh_requested(&self) {
        self.refresh_requested.notified().await;
    }

    pub fn is_ready(&self) -> bool {
        self.is_ready.load(SeqCst)
    }

    /// Waits, within the deadline, for the first attempt to connect and subscribe to every node.
    pub async fn wait_until_ready(&self, deadline: Duration) {
        let first_attempts = async {
            let Ok(shards) = self.wait_for_shards().await else { return };
            for node in shards.nodes() {
                if node.connection().await.is_ok() {
                    node.subscription.wait_for_first_attempt().await;
                }
            }
        };
        if lenient_timeout(deadline, first_attempts).await.is_none() {
            // The caller has now waited a whole deadline. Open the breakers of the nodes that are
            // still connecting, so that its command does not wait for a second one.
            self.time_out();
            if let Some(shards) = self.shards() {
                for node in shards.nodes() {
                    node.replace_link(None, Link::Down(ServerError::timeout(&node.endpoint)));
                }
            }
        }
        self.is_ready.store(true, SeqCst);
    }

    /// Waits until every notice published so far has been handled. False if that is not certain.
    pub async fn catch_up(&self, deadline: Duration) -> bool {
        let Some(shards) = self.shards().filter(|_| self.claim.refusal().is_none()) else { return false };
        if !shards.nodes().all(|node| node.is_up()) {
            return false;
        }
        !join_all(shards.nodes().map(|node| node.catch_up(deadline))).await.contains(&false)
    }

    /// The moment up to which the notices of every node have been handled.
    pub fn heard_until(&self) -> Tick {
        // A pod that is refused listens on channels that the others do not use.
        let Some(shards) = self.shards().filter(|_| self.claim.refusal().is_none()) else { return Tick::LONG_AGO };
        shards.nodes().map(|node| node.subscription.heard_until()).min().unwrap_or(Tick::LONG_AGO)
    }

    /// Whether commands and a subscription have ever worked.
    pub fn has_connected(&self) -> bool {
        self.has_connected.load(SeqCst)
    }

    pub fn note_connected(&self) {
        self.has_connected.store(true, SeqCst);
    }

    /// A denial stops a new pod from taking traffic. One that comes later, as when a token expires, hits
    /// the whole fleet at once, and so must count as an outage.
    pub fn connection(&self) -> Connection {
        if let Some(refusal) = self.claim.refusal().filter(|_| !self.shutdown.is_cancelled()) {
            return refusal.into();
        }
        match self.least_healthy() {
            Connection::Denied { reason } if self.has_connected() => Connection::Unreachable { reason },
            connection => connection,
        }
    }

    fn least_healthy(&self) -> Connection {
        let shards = match &*self.state.borrow() {
            _ if self.shutdown.is_cancelled() => return Connection::ShutDown,
            State::Unknown => return Connection::Connecting,
            State::Failed(error) => return error.clone().into(),
            State::Known(shards) => Arc::clone(shards),
        };
        let severity = |state: &Connection| match state {
            Connection::Denied { .. } => 3,
            Connection::Unreachable { .. } => 2,
            Connection::Connecting => 1,
            _ => 0,
        };
        shards.nodes().map(|node| node.health()).max_by_key(severity).unwrap_or(Connection::Connecting)
    }

    /// The error that every call would get now. `None` if any node may answer.
    pub fn outage(&self) -> Option<Outage> {
        if let Some(refusal) = self.claim.refusal() {
            return Some(OutageKind::NotSent.because(refusal.reason));
        }
        let reason = match &*self.state.borrow() {
            State::Unknown if self.shutdown.is_cancelled() => SHUT_DOWN.into(),
            State::Unknown => return None,
            State::Failed(error) => Arc::clone(&error.reason),
            State::Known(shards) => {
                let mut reason = None;
                for node in shards.nodes() {
                    reason = Some(node.down_reason()?);
                }
                reason?
            }
        };
        Some(OutageKind::NotSent.because(reason))
    }

    pub fn open_breakers(&self) -> usize {
        match &*self.state.borrow() {
            State::Known(shards) => shards.nodes().filter(|node| node.is_down()).count(),
            State::Failed(_) => 1,
            State::Unknown => 0,
        }
    }
}

/// Every primary with its slots. Outside a Cluster there is one, which has them all.
pub(super) struct Shards(pub Vec<Shard>);

pub(super) struct Shard {
    pub node: Arc<Node>,
    pub slots: Vec<RangeInclusive<u16>>,
    /// The IP address and port. It is empty outside a Cluster.
    pub ip_address: String,
}

impl Shards {
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|shard| &shard.node)
    }

    pub fn node_of(&self, slot: u16) -> Option<&Arc<Node>> {
        self.0.iter().find(|shard| shard.slots.iter().any(|range| range.contains(&slot))).map(|shard| &shard.node)
    }

    /// Finds the target of a redirect. Depending on the server's settings, the address has the node's
    /// hostname, its IP address or only its port.
    pub fn node_at(&self, address: &str) -> Option<&Arc<Node>> {
        let is_exact = |shard: &&Shard| shard.ip_address == address || shard.node.endpoint.to_string() == address;
        if let Some(shard) = self.0.iter().find(is_exact) {
            return Some(&shard.node);
        }
        // A port identifies a node only if no other node has it.
        let port = &address[address.rfind(':')?..];
        let mut on_port = self.nodes().filter(|node| node.endpoint.to_string().ends_with(port));
        let first = on_port.next()?;
        on_port.next().is_none().then_some(first)
    }
}
