//! Receives invalidations and wake-ups from each primary, and passes them to the [`Listener`].
//!
//! A heartbeat proves that none is missing. The reply to a `PING` arrives on the same socket as the
//! messages, so every notice that was published before the ping was sent arrives before its reply.

use std::convert::Infallible;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redis::aio::PubSubStream;
use redis::{Client, Msg};
use tokio::task::unconstrained;
use tokio::time::{sleep, timeout};

use super::connect::{Backoff, CONNECT_TIMEOUT, attempt};
use super::error::{ErrorLog, ServerError};
use super::layout::Layout;
use super::node::Node;
use super::settings::prepare_tls;
use super::subscription::SubscriptionState;
use super::topology::Topology;
use crate::key::Token;
use crate::remote::{Listener, Notice};
use crate::time::Tick;

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Subscriber {
    layout: Layout,
    heartbeat: Duration,
    listener: Weak<dyn Listener>,
    topology: Arc<Topology>,
}

impl Subscriber {
    pub fn new(layout: Layout, heartbeat: Duration, listener: Weak<dyn Listener>, topology: Arc<Topology>) -> Self {
        Self { layout, heartbeat, listener, topology }
    }

    /// Listens to one node, and subscribes again after every failure.
    pub async fn keep_subscribed(&self, node: &Node) {
        let mut backoff = Backoff::default();
        let errors = ErrorLog::default();
        loop {
            let had_logged_error = node.has_logged_error();
            let Err(error) = self.listen(node, &mut backoff, &errors).await;
            node.subscription.set_state(SubscriptionState::Down(error.clone()));
            backoff.pause().await;
            // If commands fail too, the node has already logged the cause.
            if !had_logged_error && !node.has_logged_error() {
                errors.report(&error, "other pods' invalidations are not heard");
            }
        }
    }

    /// A flush invalidates everything and publishes nothing, so it counts as a gap.
    pub async fn watch_for_flushes(&self, node: &Node) {
        let mut known = None;
        loop {
            if let Ok(Some(generation)) = timeout(HEARTBEAT_TIMEOUT, node.generation(&self.layout)).await {
                if known.is_some_and(|known| known != generation) {
                    self.report_gap();
                }
                known = Some(generation);
            }
            sleep(self.heartbeat).await;
        }
    }

    /// Tells the listener that notices may have been lost.
    pub fn report_gap(&self) {
        if let Some(listener) = self.listener.upgrade() {
            listener.gap();
        }
    }

    /// Subscribes, then delivers messages and sends heartbeats until the connection fails.
    async fn listen(&self, node: &Node, backoff: &mut Backoff, errors: &ErrorLog) -> Result<Infallible, ServerError> {
        let client = &node.client;
        let notice_channel = self.layout.notices(&node.id);
        prepare_tls(client);
        let subscribe = async {
            let (mut sink, stream) = client.get_async_pubsub().await?.split();
            sink.subscribe(&notice_channel).await?;
            sink.subscribe(self.layout.wakes(&node.id)).await?;
            Ok((sink, stream))
        };
        let (mut sink, mut messages) = attempt(client, CONNECT_TIMEOUT, subscribe).await?;
        // Redis does not replay what was published before the subscription began.
        self.report_gap();
        let deliver = |message: Msg| {
            if message.get_channel_name() == notice_channel {
                self.deliver_notice(message.get_payload_bytes());
            } else {
                self.deliver_wake(message.get_payload_bytes());
            }
        };

        for beat in 0_u64.. {
            let pinged = Token::new();
            let sent_at = Tick::now();
            let ping = async { sink.ping::<redis::Value>().await?.extract_error() };
            deliver_until(client, &mut messages, deliver, attempt(client, HEARTBEAT_TIMEOUT, ping)).await??;
            // Messages that arrived before the reply may still be queued. `unconstrained` keeps
            // tokio's cooperative budget from making the queue look empty.
            while let Some(Some(message)) = unconstrained(messages.next()).now_or_never() {
                deliver(message);
            }
            node.subscription.set_heard_until(sent_at);
            self.report_heard();
            node.subscription.set_state(SubscriptionState::Up(pinged));

            // The subscription counts as recovered once it has answered a second ping.
            if beat == 1 {
                *backoff = Backoff::default();
                if errors.clear() {
                    tracing::info!(server = %client.get_connection_info().addr(), "other pods' invalidations are heard again");
                }
            }
            let next_beat = timeout(self.heartbeat, node.subscription.ping_requested());
            _ = deliver_until(client, &mut messages, deliver, next_beat).await?;
        }
        Err(ServerError::timeout(client))
    }

    fn report_heard(&self) {
        let heard_until = self.topology.heard_until();
        if let Some(listener) = self.listener.upgrade() {
            listener.heard(heard_until);
        }
    }

    fn deliver_notice(&self, text: &[u8]) {
        let Some(listener) = self.listener.upgrade() else { return };
        match Notice::parse(text) {
            // A pod applies its own invalidations when it makes them.
            Some((sender, _)) if sender == self.layout.pod => {}
            Some((_, notice)) => listener.notice(&notice),
            // This may be an invalidation in the format of a later release, so it counts as a lost one.
            None => listener.gap(),
        }
    }

    fn deliver_wake(&self, text: &[u8]) {
        if let Some(listener) = self.listener.upgrade()
            && let Ok(text) = str::from_utf8(text)
            && let Ok(key) = text.parse()
        {
            listener.wake(&key);
        }
    }
}

/// Delivers messages until `event` completes, and returns its output.
async fn deliver_until<T>(
    client: &Client,
    messages: &mut PubSubStream,
    deliver: impl Fn(Msg),
    event: impl Future<Output = T>,
) -> Result<T, ServerError> {
    let mut event = std::pin::pin!(event);
    loop {
        tokio::select! {
            biased;
            output = &mut event => return Ok(output),
            message = messages.next() => match message {
                Some(message) => deliver(message),
                None => return Err(ServerError::new(client, "the subscription closed")),
            },
        }
    }
}
