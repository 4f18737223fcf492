//! The connection for commands to one primary, and its circuit breaker.
//!
//! A call that gets no answer opens the breaker. From then on calls are not sent, and only a
//! probe from this node's own task closes it.

use std::sync::atomic::{AtomicU16, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use redis::Client;
use redis::aio::MultiplexedConnection;
use tokio::sync::watch;
use tokio::time::Instant;

use super::layout::{Layout, SLOTS};
use super::script::PROBE;
use super::subscription::Subscription;
use super::trouble::{Backoff, Trouble, attempt, connect};
use crate::key::Token;

/// A connection that lasts this long was not part of a run of failures.
const STEADY: Duration = Duration::from_secs(1);

pub(super) struct Node {
    /// What all pods call this node in channel names.
    pub id: String,
    pub client: Client,
    /// A slot that it serves, or [`SLOTS`] if none.
    pub slot: AtomicU16,
    pub link: watch::Sender<Link>,
    pub subscription: Subscription,
    /// The last trouble that was logged for this node.
    pub reported: Mutex<Option<Trouble>>,
}

#[derive(Clone)]
pub(super) enum Link {
    /// Calls wait, within their deadline.
    Connecting,
    /// The token tells this connection from later ones.
    Up(Token, MultiplexedConnection),
    /// The breaker is open.
    Down(Trouble),
}

impl Node {
    pub fn new(id: String, client: Client) -> Self {
        Self {
            id,
            client,
            slot: AtomicU16::new(0),
            link: watch::Sender::new(Link::Connecting),
            subscription: Subscription::default(),
            reported: Mutex::default(),
        }
    }

    /// Changes the link, unless it has changed since `seen`: the connection used, or `None` for
    /// one that was still opening.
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

    pub async fn keep_connected(&self, layout: &Layout, deadline: Duration) {
        let (mut link, mut backoff) = (self.link.subscribe(), Backoff::default());
        loop {
            let trouble = match self.open(layout, deadline).await {
                Ok(connection) => {
                    if self.reported.lock().take().is_some() {
                        tracing::info!(server = %self.client.get_connection_info().addr(), "Redis answers again");
                    }
                    self.link.send_replace(Link::Up(Token::new(), connection));
                    let since = Instant::now();
                    let ended = link.wait_for(|link| !matches!(link, Link::Up(..))).await.map(|link| link.clone());
                    let was_steady = since.elapsed() >= STEADY;
                    if was_steady {
                        backoff = Backoff::default();
                    }
                    match ended {
                        Ok(Link::Down(trouble)) => trouble,
                        // A server closes idle connections, which is no outage.
                        _ if was_steady => continue,
                        _ => Trouble::new(&self.client, "the connection keeps closing"),
                    }
                }
                Err(trouble) => trouble,
            };
            trouble.report(&mut self.reported.lock(), "the cache goes on without it");
            self.link.send_replace(Link::Down(trouble));
            backoff.pause().await;
        }
    }

    async fn open(&self, layout: &Layout, deadline: Duration) -> Result<MultiplexedConnection, Trouble> {
        let mut connection = connect(&self.client).await?;
        let slot = self.slot.load(Relaxed);
        if slot == SLOTS {
            return Ok(connection);
        }
        let keys = [layout.probe(slot)];
        let mut probe = redis::pipe();
        for by_source in [true, false] {
            probe.add_command(PROBE.command(by_source, &keys)).arg(layout.probe_channel());
        }
        let probed = async {
            let replies = redis::aio::ConnectionLike::req_packed_commands(&mut connection, &probe, 0, 2).await?;
            match replies.into_iter().try_for_each(|reply| reply.extract_error().map(drop)) {
                // The slot is on the move, and the server is well.
                Err(error) if layout.is_cluster && error.redirect_node().is_some() => Ok(()),
                result => result,
            }
        };
        attempt(&self.client, deadline, probed).await?;
        Ok(connection)
    }
}
