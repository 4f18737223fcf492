//! One primary, and its circuit breaker.
//!
//! A connection that stops making progress opens the breaker. From then on calls fail without being sent, until a
//! probe from this node's own task succeeds.

use std::ops::RangeInclusive;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use parking_lot::Mutex;
use redis::{Cmd, Value};
use tokio::sync::watch;
use tokio::time::{Instant, sleep, timeout};

use super::endpoint::{Endpoint, RENEWAL_RETRY, Renewals};
use super::error::{ErrorLog, ServerError, is_out_of_service};
use super::lanes::Lanes;
use super::subscription::{Subscription, SubscriptionState};
use crate::key::Token;
use crate::observe::Throttle;
use crate::remote::Connection;
use crate::runtime::{Backoff, lenient_timeout};

/// A connection that lasts this long counts as stable, which resets the back-off.
const STABLE_AFTER: Duration = Duration::from_secs(1);

pub(super) struct Node {
    /// What all pods call this node in channel names.
    pub id: String,
    pub endpoint: Endpoint,
    pub subscription: Subscription,
    slots: Mutex<Vec<RangeInclusive<u16>>>,
    link: watch::Sender<Link>,
    refusal: Mutex<Option<ServerError>>,
    errors: ErrorLog,
}

/// The state of the connections for commands.
#[derive(Clone)]
pub(super) enum Link {
    /// Calls wait, within their deadline.
    Connecting,
    /// The token distinguishes this connection from later ones.
    Up(Token, Arc<Lanes>),
    /// The breaker is open.
    Down(ServerError),
}

impl Link {
    fn token(&self) -> Option<Token> {
        if let Self::Up(token, _) = self { Some(*token) } else { None }
    }
}

impl Node {
    pub fn new(id: String, endpoint: Endpoint) -> Self {
        Self {
            id,
            endpoint,
            subscription: Subscription::new(),
            slots: Mutex::default(),
            link: watch::Sender::new(Link::Connecting),
            refusal: Mutex::default(),
            errors: ErrorLog::default(),
        }
    }

    pub fn set_slots(&self, slots: &[RangeInclusive<u16>]) {
        slots.clone_into(&mut self.slots.lock());
    }

    pub fn slots(&self) -> Vec<RangeInclusive<u16>> {
        self.slots.lock().clone()
    }

    pub fn serves(&self, slot: u16) -> bool {
        self.slots.lock().iter().any(|range| range.contains(&slot))
    }

    /// A slot that this node serves, for the keys of the pod's own upkeep.
    pub fn probe_slot(&self) -> Option<u16> {
        self.slots.lock().first().map(|range| *range.start())
    }

    pub fn is_up(&self) -> bool {
        matches!(*self.link.borrow(), Link::Up(..))
    }

    /// The token of the connection that is up.
    pub fn connection_token(&self) -> Option<Token> {
        self.link.borrow().token()
    }

    /// Returns once [`connection_token`](Self::connection_token) gives something else than this.
    pub async fn link_changed(&self, seen: Option<Token>) {
        _ = self.link.subscribe().wait_for(|link| link.token() != seen).await;
    }

    pub fn is_down(&self) -> bool {
        matches!(*self.link.borrow(), Link::Down(_))
    }

    /// As [`Subscription::catch_up`]. It waits past the deadline only while the server answers other calls.
    pub async fn catch_up(&self, deadline: Duration) -> bool {
        let mut caught_up = pin!(self.subscription.catch_up());
        loop {
            match lenient_timeout(deadline, &mut caught_up).await {
                Some(has_caught_up) => return has_caught_up,
                None if self.has_answered_within(deadline) => {}
                None => return false,
            }
        }
    }

    fn has_answered_within(&self, time: Duration) -> bool {
        matches!(&*self.link.borrow(), Link::Up(_, lanes) if lanes.quiet_for() < time)
    }

    /// Why the breaker is open, if it is.
    pub fn down_reason(&self) -> Option<Arc<str>> {
        match &*self.link.borrow() {
            Link::Down(error) => Some(Arc::clone(&error.reason)),
            Link::Connecting | Link::Up(..) => self.refusal.lock().as_ref().map(|error| Arc::clone(&error.reason)),
        }
    }

    /// Whether a failure has been logged since the node last connected.
    pub fn has_logged_error(&self) -> bool {
        self.errors.has_reported()
    }

    /// The combined state of the connection for commands and the subscription.
    pub fn health(&self) -> Connection {
        if let Some(refusal) = self.refusal() {
            return refusal.into();
        }
        match (&*self.link.borrow(), &self.subscription.state()) {
            (Link::Down(error), _) | (Link::Up(..), SubscriptionState::Down(error)) => error.clone().into(),
            (Link::Connecting, SubscriptionState::Down(_)) | (_, SubscriptionState::Opening) => Connection::Connecting,
            (_, SubscriptionState::Up(_)) => Connection::Connected,
        }
    }

    /// Returns the connection and its token, waiting while it opens. Fails at once if the breaker is open.
    pub async fn connection(&self) -> Result<(Token, Arc<Lanes>), ServerError> {
        if let Some(refusal) = self.refusal() {
            return Err(refusal);
        }
        match self.link.subscribe().wait_for(|link| !matches!(link, Link::Connecting)).await.as_deref() {
            Ok(Link::Up(token, connection)) => Ok((*token, connection.clone())),
            Ok(Link::Down(error)) => Err(error.clone()),
            _ => Err(ServerError::timeout(&self.endpoint)),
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
        self.link.send_replace(Link::Down(ServerError::new(&self.endpoint, "it is no longer a primary")));
    }

    pub fn refusal(&self) -> Option<ServerError> {
        self.refusal.lock().clone()
    }

    /// Stops all commands, or with `None` lets them through again. Without a subscription, this pod's
    /// invalidations would seem to work while no pod hears them.
    pub fn set_refusal(&self, refusal: Option<ServerError>) {
        *self.refusal.lock() = refusal;
    }

    /// Runs a command of the pod's own upkeep, with none of the router's redirects. `command` is told
    /// whether a script must be sent with its source.
    pub async fn run_upkeep(&self, deadline: Duration, command: impl Fn(bool) -> Cmd) -> Option<Value> {
        let (token, lanes) = timeout(deadline, self.connection()).await.ok()?.ok()?;
        let call = async {
            match lanes.urgent.call(&command(false)).await {
                Err(error) if error.code() == Some("NOSCRIPT") => lanes.urgent.call(&command(true)).await,
                reply => reply,
            }
        };
        let broken = match lanes.urgent.unless_stalled(deadline, 0, || self.is_down(), call).await {
            Some(Ok(reply)) => return Some(reply),
            Some(Err(error)) if is_out_of_service(&error) => {
                Link::Down(ServerError::from_redis(&self.endpoint, &error))
            }
            Some(Err(error)) if error.code().is_some() => return None,
            Some(Err(_closed)) => Link::Connecting,
            None => Link::Down(ServerError::timeout(&self.endpoint)),
        };
        self.replace_link(Some(token), broken);
        None
    }

    /// Opens new connections for commands, in case the address now leads elsewhere.
    pub fn reconnect(&self) {
        self.link.send_if_modified(|link| {
            let was_up = matches!(link, Link::Up(..));
            if was_up {
                *link = Link::Connecting;
            }
            was_up
        });
    }

    /// Connects, and reconnects whenever a call finds a connection broken.
    pub async fn keep_connected<F: Future<Output = Result<Lanes, ServerError>>>(&self, connect: impl Fn() -> F) {
        let mut backoff = Backoff::default();
        loop {
            let renewals = self.endpoint.renewals();
            let error = match connect().await {
                Ok(lanes) => {
                    let connected_at = Instant::now();
                    let ended = self.serve(Arc::new(lanes), renewals).await;
                    let was_stable = connected_at.elapsed() >= STABLE_AFTER;
                    if was_stable {
                        backoff = Backoff::default();
                    }
                    match ended {
                        Some(error) => error,
                        // Servers close idle connections. That is not an outage, so reconnect at once.
                        None if was_stable => continue,
                        None => ServerError::new(&self.endpoint, "the connection keeps closing"),
                    }
                }
                Err(error) => error,
            };
            self.errors.report(&error, "the cache goes on without it");
            self.link.send_replace(Link::Down(error));
            backoff.pause().await;
        }
    }

    /// Lets calls use the connections until one of them ends that. Returns its error, if it opened the breaker.
    async fn serve(&self, lanes: Arc<Lanes>, mut renewals: Renewals) -> Option<ServerError> {
        if self.errors.clear() {
            tracing::info!(server = %self.endpoint, "Redis answers again");
        }
        self.link.send_replace(Link::Up(Token::new(), Arc::clone(&lanes)));
        let mut link = self.link.subscribe();
        let ended = async {
            let ended = link.wait_for(|link| !matches!(link, Link::Up(..))).await;
            if let Ok(Link::Down(error)) = ended.as_deref() { Some(error.clone()) } else { None }
        };
        let keep_authenticated = async {
            let warnings = Throttle::default();
            loop {
                renewals.next().await;
                while let Err(error) = try_join_all(lanes.all().map(|lane| lane.authenticate(&self.endpoint))).await {
                    // A connection whose `AUTH` fails keeps its earlier user, so that is no reason to close it.
                    if warnings.is_due() {
                        let reason = ServerError::from_redis(&self.endpoint, &error).reason;
                        tracing::warn!(reason = &*reason, "Redis did not take the renewed credentials");
                    }
                    sleep(RENEWAL_RETRY).await;
                }
            }
        };
        tokio::select! {
            ended = ended => ended,
            never = keep_authenticated => never,
        }
    }
}
