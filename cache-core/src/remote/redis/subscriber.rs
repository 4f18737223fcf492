//! Receives invalidations and wake-ups from each primary, and passes them to the [`Listener`].
//!
//! A heartbeat proves that none is missing. The pod publishes an echo to itself, and every notice that
//! was published earlier arrives before it. A `PING` would prove less: a proxy may answer it, and so does
//! a server that the address no longer leads to. Cluster nodes are dialled directly, so there it will do.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_util::{FutureExt, StreamExt};
use redis::Msg;
use redis::aio::{PubSub, PubSubSink, PubSubStream};
use tokio::task::unconstrained;
use tokio::time::{Instant, sleep, timeout};

use super::address;
use super::connect::{CONNECT_TIMEOUT, attempt, wait_for_credentials};
use super::endpoint::{RENEWAL_RETRY, Renewals};
use super::error::{ErrorLog, ServerError, is_denial};
use super::layout::{Layout, Sharding};
use super::node::Node;
use super::progress::Progress;
use super::roll_call::{DueAnswers, RollMessage};
use super::script::SUBSCRIBED;
use super::subscription::SubscriptionState;
use super::timeline::Timeline;
use super::topology::Topology;
use crate::key::Token;
use crate::remote::{ANNOUNCEMENT_TIMEOUT, Listener, Message, Phase};
use crate::runtime::{Backoff, lenient_timeout};
use crate::time::Tick;

pub(super) const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(2);

/// A heartbeat may wait this long behind notices that keep arriving. Memory is not trusted meanwhile.
const LONGEST_HEARTBEAT: Duration = Duration::from_secs(30);

pub(super) struct Subscriber {
    layout: Layout,
    timing: Timing,
    listener: Weak<dyn Listener>,
    topology: Arc<Topology>,
    timeline: Arc<Timeline>,
    pub due_answers: Arc<DueAnswers>,
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub heartbeat: Duration,
    pub deadline: Duration,
    /// `None` if the address cannot move.
    pub address_check: Option<Duration>,
}

/// A connection that has subscribed.
struct Subscribed {
    sink: PubSubSink,
    inbox: Inbox,
}

struct Inbox {
    messages: PubSubStream,
    progress: Arc<Progress>,
    notice_channel: String,
}

impl Subscriber {
    pub fn new(
        layout: Layout,
        timing: Timing,
        listener: Weak<dyn Listener>,
        topology: Arc<Topology>,
        timeline: Arc<Timeline>,
    ) -> Self {
        Self { layout, timing, listener, topology, timeline, due_answers: Arc::default() }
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
            if node.refusal().is_some() || (!had_logged_error && !node.has_logged_error()) {
                errors.report(&error, "other pods' invalidations are not heard");
            }
        }
    }

    pub async fn watch_generation(&self, node: &Node) {
        let Timing { heartbeat, deadline, .. } = self.timing;
        super::generation::watch(node, &self.layout, &self.topology.claim, heartbeat, deadline, &self.listener).await;
    }

    /// Tells the listener that notices may have been lost.
    pub fn report_gap(&self) {
        self.timeline.record_gap();
        if let Some(listener) = self.listener.upgrade() {
            listener.gap();
        }
    }

    /// Subscribes, then delivers messages and sends heartbeats until the connection fails.
    async fn listen(&self, node: &Node, backoff: &mut Backoff, errors: &ErrorLog) -> Result<Infallible, ServerError> {
        wait_for_credentials(&node.endpoint).await?;
        let renewals = node.endpoint.renewals();
        let mut current = self.subscribe(node).await?;
        // Redis does not replay what was published before the subscription began. No roll call is answered before this.
        self.report_gap();
        if self.layout.is_proxied() {
            self.deliver_until(node, &mut current.inbox, self.note_subscription(node)).await??;
            // Until now the pod could still miss the announcement of an invalidation.
            self.report_gap();
        }
        let beating = self.keep_beating(node, current, renewals, backoff, errors);
        let ended = match self.timing.address_check {
            None => beating.await,
            Some(interval) => tokio::select! {
                ended = beating => ended,
                moved = address::watch(node, &self.layout, interval) => Err(moved),
            },
        };
        // Its last notices may have come from another server than the one that commands now go to. A new connection
        // for commands has them repeated.
        if self.layout.sharding != Sharding::Cluster && node.connection_token() != node.subscription.proven_link() {
            node.reconnect();
        }
        ended
    }

    /// Makes the pods that are in the middle of an invalidation start over, so that this one hears all its steps.
    async fn note_subscription(&self, node: &Node) -> Result<(), ServerError> {
        let keys = [self.layout.latest_subscriber()];
        let token = Token::new().to_string();
        let command = |with_source| SUBSCRIBED.command(&self.layout, with_source, &keys).arg(&token).take();
        let reply = node.run_upkeep(self.timing.deadline.max(CONNECT_TIMEOUT), command).await;
        reply.map(drop).ok_or_else(|| ServerError::new(&node.endpoint, "the subscription could not be recorded"))
    }

    async fn keep_beating(
        &self,
        node: &Node,
        mut current: Subscribed,
        mut renewals: Renewals,
        backoff: &mut Backoff,
        errors: &ErrorLog,
    ) -> Result<Infallible, ServerError> {
        let mut beats = 0_u64;
        let mut renew_at = None;
        loop {
            self.beat(node, &mut current).await?;

            // The subscription counts as recovered once it has answered a second heartbeat.
            beats += 1;
            if beats == 2 {
                *backoff = Backoff::default();
                if errors.clear() {
                    tracing::info!(server = %node.endpoint, "other pods' invalidations are heard again");
                }
            }
            let next_beat = async {
                tokio::select! {
                    _ = timeout(self.timing.heartbeat, node.subscription.ping_requested()) => false,
                    () = renewals.next() => true,
                }
            };
            let has_new_credentials = self.deliver_until(node, &mut current.inbox, next_beat).await?;
            if has_new_credentials {
                renew_at = Some(Instant::now());
            }
            if renew_at.is_some_and(|due| due <= Instant::now()) {
                let is_renewed = self.renew(node, &mut current).await?;
                renew_at = (!is_renewed).then(|| Instant::now() + RENEWAL_RETRY);
            }
        }
    }

    /// A connection that has subscribed cannot send `AUTH`. So a new one takes over, after the old one has
    /// delivered all that came before it. A notice that both receive does no harm. Returns false if the old one stays.
    async fn renew(&self, node: &Node, current: &mut Subscribed) -> Result<bool, ServerError> {
        let Ok(next) = self.deliver_until(node, &mut current.inbox, self.subscribe(node)).await? else {
            return Ok(false);
        };
        self.beat(node, current).await?;
        *current = next;
        Ok(true)
    }

    async fn subscribe(&self, node: &Node) -> Result<Subscribed, ServerError> {
        let endpoint = &node.endpoint;
        let open = async {
            let (progress, socket) = Progress::of(endpoint.dial().await?);
            let mut connection = PubSub::new(&endpoint.current_settings(), socket).await?;
            // If this is answered, a failure of the next step is about subscribing.
            connection.ping::<redis::Value>().await?.extract_error()?;
            Ok((connection.split(), progress))
        };
        let ((mut sink, messages), progress) = attempt(endpoint, CONNECT_TIMEOUT, open).await?;

        let notice_channel = self.layout.notices(&node.id);
        let subscribe = async {
            sink.subscribe(&notice_channel).await?;
            sink.subscribe(self.layout.roll_calls(&node.id)).await?;
            sink.subscribe(self.layout.wakes(&node.id)).await
        };
        match lenient_timeout(CONNECT_TIMEOUT, subscribe).await.ok_or_else(|| ServerError::timeout(endpoint))? {
            Ok(()) => node.set_refusal(None),
            Err(error) if is_denial(&error) || self.topology.has_connected() => {
                return Err(ServerError::from_redis(endpoint, &error));
            }
            Err(error) => {
                let fix = "pods could not hear each other's invalidations. Connect to Redis itself, or through a proxy that passes on pub/sub";
                let refusal = ServerError::denial(endpoint, format_args!("it refuses SUBSCRIBE ({error}), so {fix}"));
                node.set_refusal(Some(refusal.clone()));
                return Err(refusal);
            }
        }
        Ok(Subscribed { sink, inbox: Inbox { messages, progress, notice_channel } })
    }

    /// Delivers all that was published before now.
    async fn beat(&self, node: &Node, current: &mut Subscribed) -> Result<(), ServerError> {
        let Subscribed { sink, inbox } = current;
        let token = Token::new();
        let sent_at = Tick::now();
        let link = node.connection_token();
        let is_cluster = self.layout.sharding == Sharding::Cluster;
        let has_echoed = !is_cluster && self.echo(node, inbox, token).await?;
        // While commands fail there is no echo, and the subscription may still work.
        if !has_echoed {
            let progress = Arc::clone(&inbox.progress);
            let ping = async { sink.ping::<redis::Value>().await?.extract_error() };
            let answer = self.deliver_until(node, inbox, within_heartbeat(&progress, ping)).await?;
            let answer = answer.ok_or_else(|| ServerError::timeout(&node.endpoint))?;
            answer.map_err(|error| ServerError::from_redis(&node.endpoint, &error))?;
            // Messages that arrived before the reply may still be queued. `unconstrained` keeps
            // tokio's cooperative budget from making the queue look empty.
            while let Some(Some(message)) = unconstrained(inbox.messages.next()).now_or_never() {
                self.deliver(node, inbox, &message);
            }
        }
        if has_echoed {
            node.subscription.set_proven_link(link.or(node.connection_token()));
        }
        node.subscription.set_heard_until(sent_at);
        if let Some(listener) = self.listener.upgrade() {
            listener.heard(self.topology.heard_until());
        }
        if node.is_up() {
            self.topology.note_connected();
        }
        node.subscription.set_state(SubscriptionState::Up((has_echoed || is_cluster).then_some(token)));
        Ok(())
    }

    /// Returns false if the echo could not be sent.
    async fn echo(&self, node: &Node, inbox: &mut Inbox, token: Token) -> Result<bool, ServerError> {
        let echo = token.to_string();
        let command = redis::cmd("PUBLISH").arg(self.layout.wakes(&node.id)).arg(&echo).take();
        let progress = Arc::clone(&inbox.progress);
        let send_and_wait = async {
            let reply = node.run_upkeep(self.timing.deadline.max(HEARTBEAT_TIMEOUT), |_| command.clone()).await;
            if reply.is_none() {
                return Ok(false);
            }
            within_heartbeat(&progress, std::future::pending::<()>()).await;
            // Either side may be the one that stayed on the old server.
            node.reconnect();
            Err(ServerError::new(&node.endpoint, "what is published there does not reach the subscription"))
        };
        let mut send_and_wait = pin!(send_and_wait);
        loop {
            tokio::select! {
                biased;
                message = next_message(node, inbox) => match message? {
                    message if message.get_payload_bytes() == echo.as_bytes() => return Ok(true),
                    message => self.deliver(node, inbox, &message),
                },
                ended = &mut send_and_wait => return ended,
            }
        }
    }

    /// Delivers messages until `event` completes, and returns its output.
    async fn deliver_until<T>(
        &self,
        node: &Node,
        inbox: &mut Inbox,
        event: impl Future<Output = T>,
    ) -> Result<T, ServerError> {
        let mut event = pin!(event);
        loop {
            tokio::select! {
                biased;
                output = &mut event => return Ok(output),
                message = next_message(node, inbox) => self.deliver(node, inbox, &message?),
            }
        }
    }

    /// For a message that is no notice. A dropped cache has no listener, and still checks the address while it
    /// releases its leases.
    fn deliver_other(&self, node: &Node, text: &str) {
        if let Some(Ok(token)) = text.strip_prefix(address::PREFIX).map(str::parse) {
            return node.subscription.note_address_check(token);
        }
        match (RollMessage::parse(text), self.listener.upgrade()) {
            (Some(RollMessage::Call { caller, .. }), _) if caller == self.layout.pod => {}
            (Some(RollMessage::Call { caller, number }), _) => self.due_answers.add(caller, number),
            (Some(RollMessage::Answer { pod, number }), Some(listener)) => listener.answered(pod, number),
            (None, Some(listener)) => text.parse().iter().for_each(|key| listener.wake(key)),
            (_, None) => {}
        }
    }

    fn deliver(&self, node: &Node, inbox: &Inbox, message: &Msg) {
        let text = message.get_payload_bytes();
        if message.get_channel_name() != inbox.notice_channel {
            return self.deliver_other(node, str::from_utf8(text).unwrap_or_default());
        }
        let Some(listener) = self.listener.upgrade() else { return };
        // A pod applies its own invalidations when it makes them.
        if Message::is_from(text, self.layout.pod) {
            return;
        }
        // This may be an invalidation in the format of a later release, so it counts as a lost one.
        let Some(Message { phase, notices }) = Message::parse(text) else { return self.report_gap() };
        if !matches!(phase, Phase::Begun(_)) {
            self.timeline.record(&notices);
        }
        // The end of a known announcement applies its invalidations.
        if matches!(phase, Phase::Ended(id) if listener.ended(id)) {
            return;
        }
        for notice in &notices {
            listener.notice(notice);
        }
        match phase {
            Phase::Whole | Phase::Ended(_) => {}
            Phase::Begun(id) => {
                listener.announced(id, &notices);
                let (listener, timeline) = (Weak::clone(&self.listener), Arc::clone(&self.timeline));
                tokio::spawn(async move {
                    sleep(ANNOUNCEMENT_TIMEOUT).await;
                    if listener.upgrade().is_some_and(|listener| listener.ended(id)) {
                        timeline.record(&notices);
                    }
                });
            }
        }
    }
}

async fn next_message(node: &Node, inbox: &mut Inbox) -> Result<Msg, ServerError> {
    inbox.messages.next().await.ok_or_else(|| ServerError::new(&node.endpoint, "the subscription closed"))
}

/// `None` if the answer is overdue.
async fn within_heartbeat<T>(progress: &Progress, answer: impl Future<Output = T>) -> Option<T> {
    let began = Instant::now();
    progress.unless_stalled(HEARTBEAT_TIMEOUT, 0, || began.elapsed() > LONGEST_HEARTBEAT, answer).await
}
