//! The connection for commands to one primary, and its circuit breaker.
//!
//! A call that gets no answer opens the breaker. From then on calls fail without being sent, until a
//! probe from this node's own task succeeds.

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use redis::Client;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use tokio::sync::watch;
use tokio::time::Instant;

use super::connect::{Backoff, attempt, connect};
use super::error::{ErrorLog, ServerError};
use super::layout::{Layout, SLOTS};
use super::script::{GENERATION, PROBE};
use super::subscription::{Subscription, SubscriptionState};
use crate::key::Token;
use crate::remote::Connection;

/// A connection that lasts this long counts as stable, which resets the back-off.
const STABLE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Node {
    /// What all pods call this node in channel names.
    pub id: String,
    pub client: Client,
    pub subscription: Subscription,
    /// A slot that this node serves, for the keys of the probe and the generation. It is [`SLOTS`] if there is none.
    probe_slot: AtomicU16,
    link: watch::Sender<Link>,
    errors: ErrorLog,
}

/// The state of the connection for commands.
#[derive(Clone)]
pub(super) enum Link {
    /// Calls wait, within their deadline.
    Connecting,
    /// The token distinguishes this connection from later ones.
    Up(Token, MultiplexedConnection),
    /// The breaker is open.
    Down(ServerError),
}

impl Node {
    pub fn new(id: String, client: Client) -> Self {
        Self {
            id,
            client,
            subscription: Subscription::new(),
            probe_slot: AtomicU16::new(0),
            link: watch::Sender::new(Link::Connecting),
            errors: ErrorLog::default(),
        }
    }

    pub fn set_probe_slot(&self, slot: u16) {
        self.probe_slot.store(slot, Relaxed);
    }

    /// A token that changes when the server is flushed. `None` if the server does not say.
    pub async fn generation(&self, layout: &Layout) -> Option<String> {
        let slot = Some(self.probe_slot.load(Relaxed)).filter(|slot| *slot != SLOTS)?;
        let (_, mut connection) = self.connection().await.ok()?;
        let keys = [layout.generation(slot)];
        for with_source in [false, true] {
            let mut command = GENERATION.command(with_source, &keys);
            match command.arg(Token::new().to_string()).query_async(&mut connection).await {
                Err(error) if error.code() == Some("NOSCRIPT") => {}
                reply => return reply.ok(),
            }
        }
        None
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.link.borrow(), Link::Up(..))
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.link.borrow(), Link::Down(_))
    }

    /// Why the breaker is open, if it is.
    pub fn down_reason(&self) -> Option<Arc<str>> {
        match &*self.link.borrow() {
            Link::Down(error) => Some(Arc::clone(&error.reason)),
            Link::Connecting | Link::Up(..) => None,
        }
    }

    /// Whether a failure has been logged since the node last connected.
    pub fn has_logged_error(&self) -> bool {
        self.errors.has_reported()
    }

    /// The combined state of the connection for commands and the subscription.
    pub fn health(&self) -> Connection {
        match (&*self.link.borrow(), &self.subscription.state()) {
            (Link::Down(error), _) | (Link::Up(..), SubscriptionState::Down(error)) => error.clone().into(),
            (Link::Connecting, SubscriptionState::Down(_)) | (_, SubscriptionState::Opening) => Connection::Connecting,
            (_, SubscriptionState::Up(_)) => Connection::Connected,
        }
    }

    /// Returns the connection and its token, waiting while it opens. Fails at once if the breaker is open.
    pub async fn connection(&self) -> Result<(Token, MultiplexedConnection), ServerError> {
        match self.link.subscribe().wait_for(|link| !matches!(link, Link::Connecting)).await.as_deref() {
            Ok(Link::Up(token, connection)) => Ok((*token, connection.clone())),
            Ok(Link::Down(error)) => Err(error.clone()),
            _ => Err(ServerError::timeout(&self.client)),
        }
    }

    /// Replaces the link if it is still the one that the caller saw, so that a late failure cannot
    /// close a newer connection. `seen` is the connection's token, or `None` if it was still opening.
    pub fn replace_link(&self, seen: Option<Token>, new: Link) {
        self.link.send_if_modified(|link| {
            let is_unchanged = match link {
                Link::Connecting => seen.is_none(),
                Link::Up(token, _) => seen == Some(*token),
                Link::Down(_) => false,
            };
            if is_unchanged {
                *link = new;
            }
            is_unchanged
        });
    }

    /// Opens the breaker of a node that has left the topology.
    pub fn retire(&self) {
        self.link.send_replace(Link::Down(ServerError::new(&self.client, "it is no longer a primary")));
    }

    /// Connects, and reconnects whenever a call finds the connection broken.
    pub async fn keep_connected(&self, layout: &Layout, deadline: Duration) {
        let mut link = self.link.subscribe();
        let mut backoff = Backoff::default();
        loop {
            let error = match self.connect_and_probe(layout, deadline).await {
                Ok(connection) => {
                    if self.errors.clear() {
                        tracing::info!(server = %self.client.get_connection_info().addr(), "Redis answers again");
                    }
                    self.link.send_replace(Link::Up(Token::new(), connection));
                    let connected_at = Instant::now();
                    let ended = link.wait_for(|link| !matches!(link, Link::Up(..))).await.map(|link| link.clone());
                    let was_stable = connected_at.elapsed() >= STABLE_AFTER;
                    if was_stable {
                        backoff = Backoff::default();
                    }
                    match ended {
                        Ok(Link::Down(error)) => error,
                        // Servers close idle connections. That is not an outage, so reconnect at once.
                        _ if was_stable => continue,
                        _ => ServerError::new(&self.client, "the connection keeps closing"),
                    }
                }
                Err(error) => error,
            };
            self.errors.report(&error, "the cache goes on without it");
            self.link.send_replace(Link::Down(error));
            backoff.pause().await;
        }
    }

    /// Connects, and checks that the server is a primary on which this user may run the scripts.
    async fn connect_and_probe(
        &self,
        layout: &Layout,
        deadline: Duration,
    ) -> Result<MultiplexedConnection, ServerError> {
        let mut connection = connect(&self.client).await?;
        let slot = self.probe_slot.load(Relaxed);
        if slot == SLOTS {
            return Ok(connection);
        }
        let keys = [layout.probe(slot)];
        let mut probe = redis::pipe();
        // `EVAL` and `EVALSHA` are separate permissions, and both are needed.
        for with_source in [true, false] {
            probe.add_command(PROBE.command(with_source, &keys)).arg(layout.probe_channel());
        }
        let run_probe = async {
            let replies = connection.req_packed_commands(&probe, 0, 2).await?;
            match replies.into_iter().try_for_each(|reply| reply.extract_error().map(drop)) {
                // A redirect only means that the slot is moving. The server itself is healthy.
                Err(error) if layout.is_cluster && error.redirect_node().is_some() => Ok(()),
                result => result,
            }
        };
        attempt(&self.client, deadline, run_probe).await?;
        Ok(connection)
    }
}
