//! The subscription to one primary, supervised with a heartbeat.
//!
//! A reply to `PING` comes down the same socket as messages, so every notice that was published
//! before the ping was sent is ahead of it.

use std::convert::Infallible;
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use parking_lot::Mutex;
use redis::Msg;
use tokio::sync::{Notify, watch};
use tokio::task::unconstrained;
use tokio::time::timeout;

use super::Shared;
use super::node::Node;
use super::settings::prepare_tls;
use super::trouble::{Backoff, CONNECT_TIMEOUT, Trouble, attempt};
use crate::key::Token;
use crate::remote::Notice;
use crate::time::{AtomicTick, Tick};

const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

pub(super) struct Subscription {
    pub state: watch::Sender<State>,
    /// Every notice from before this moment has been handled, back to the last gap.
    pub heard_until: AtomicTick,
    ping_now: Notify,
    reported: Mutex<Option<Trouble>>,
}

#[derive(Clone)]
pub(super) enum State {
    Opening,
    /// Holds a token made before the last answered ping was sent.
    Up(Token),
    Down(Trouble),
}

impl Default for Subscription {
    fn default() -> Self {
        Self {
            state: watch::Sender::new(State::Opening),
            heard_until: AtomicTick::new(Tick::LONG_AGO),
            ping_now: Notify::new(),
            reported: Mutex::default(),
        }
    }
}

impl Subscription {
    /// Waits for the answer to a ping that is sent after this call. Many callers share one.
    pub async fn catch_up(&self) -> bool {
        let asked = Token::new();
        self.ping_now.notify_one();
        let mut state = self.state.subscribe();
        let settled = state.wait_for(|state| !matches!(state, State::Up(pinged) if *pinged < asked)).await;
        settled.is_ok_and(|state| matches!(*state, State::Up(_)))
    }
}

impl Node {
    pub async fn keep_subscribed(&self, shared: &Shared) {
        let (subscription, mut backoff) = (&self.subscription, Backoff::default());
        loop {
            let was_reported = self.reported.lock().is_some();
            let Err(trouble) = self.listen(shared, &mut backoff).await;
            subscription.state.send_replace(State::Down(trouble.clone()));
            backoff.pause().await;
            // A server that is down or denies everything has been reported for its commands.
            if !was_reported && self.reported.lock().is_none() {
                trouble.report(&mut subscription.reported.lock(), "other pods' invalidations are not heard");
            }
        }
    }

    async fn listen(&self, shared: &Shared, backoff: &mut Backoff) -> Result<Infallible, Trouble> {
        let (subscription, client) = (&self.subscription, &self.client);
        let notices = shared.layout.notices(&self.id);
        prepare_tls(client);
        let subscribe = async {
            let (mut sink, stream) = client.get_async_pubsub().await?.split();
            sink.subscribe(&notices).await?;
            sink.subscribe(shared.layout.wakes(&self.id)).await?;
            Ok((sink, stream))
        };
        let (mut sink, mut messages) = attempt(client, CONNECT_TIMEOUT, subscribe).await?;
        shared.with_inbox(|inbox| inbox.gap());
        let deliver = |message: Msg| shared.deliver(message.get_channel_name() == notices, message.get_payload_bytes());

        for beat in 0_u64.. {
            let (pinged, sent_at) = (Token::new(), Tick::now());
            let ping = async { sink.ping::<redis::Value>().await?.extract_error() };
            self.deliver_until(&mut messages, deliver, attempt(client, HEARTBEAT_TIMEOUT, ping)).await??;
            while let Some(Some(message)) = unconstrained(messages.next()).now_or_never() {
                deliver(message);
            }
            subscription.heard_until.set(sent_at);
            shared.note_heard();
            subscription.state.send_replace(State::Up(pinged));
            if beat == 1 {
                *backoff = Backoff::default();
                if subscription.reported.lock().take().is_some() {
                    tracing::info!(server = %client.get_connection_info().addr(), "other pods' invalidations are heard again");
                }
            }
            _ = self
                .deliver_until(&mut messages, deliver, timeout(shared.heartbeat, subscription.ping_now.notified()))
                .await?;
        }
        Err(Trouble::silence(client))
    }

    async fn deliver_until<T>(
        &self,
        messages: &mut redis::aio::PubSubStream,
        deliver: impl Fn(Msg),
        event: impl Future<Output = T>,
    ) -> Result<T, Trouble> {
        let mut event = std::pin::pin!(event);
        loop {
            tokio::select! {
                biased;
                done = &mut event => return Ok(done),
                message = messages.next() => deliver(message.ok_or_else(|| Trouble::new(&self.client, "the subscription closed"))?),
            }
        }
    }
}

impl Shared {
    fn deliver(&self, is_notice: bool, text: &[u8]) {
        self.with_inbox(|inbox| {
            if !is_notice {
                return str::from_utf8(text)
                    .ok()
                    .and_then(|text| text.parse().ok())
                    .iter()
                    .for_each(|key| inbox.wake(key));
            }
            match Notice::parse(text) {
                Some((sender, _)) if sender == self.layout.pod => {}
                Some((_, notice)) => inbox.notice(&notice),
                // It may be an invalidation in a later release's words.
                None => inbox.gap(),
            }
        });
    }
}
