//! Sends a command to the primary that serves its slot, and follows redirects.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join_all, try_join_all};
use futures_util::{StreamExt, stream};
use parking_lot::{Mutex, MutexGuard};
use redis::{Cmd, FromRedisValue, Pipeline, RedisResult, Value};
use tokio::sync::{Semaphore, SemaphorePermit};
use tokio::time::{Instant, sleep};

use super::error::{ServerError, is_out_of_service};
use super::lanes::{Lane, Lanes, Traffic};
use super::layout::{Layout, Sharding};
use super::node::{Link, Node};
use super::script::Script;
use super::topology::{Shards, Topology};
use crate::key::Token;
use crate::observe::{Throttle, Totals};
use crate::remote::{Outage, OutageKind};
use crate::runtime::lenient_timeout;

/// These bound the memory that requests and replies take, here and in Redis. Further calls wait.
const MAX_CALLS_OF_A_KIND: usize = 1_024;
const MAX_BULK_BYTES: usize = 16 << 20;

/// A longer list of calls is sent in parts, so that lease renewals get a turn in between.
const MAX_KEYS_PER_PIPELINE: usize = 8_192;

/// A pipeline counts as one call for each this many keys.
const KEYS_PER_CALL: usize = 16;

/// How many calls of a pipeline are repeated at once, each on its own.
const REPEATS_AT_ONCE: usize = 256;

const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Router {
    layout: Layout,
    deadline: Duration,
    topology: Arc<Topology>,
    small_calls: Semaphore,
    expedited_calls: Semaphore,
    renewals: Semaphore,
    invalidations: Semaphore,
    bulk_bytes: Semaphore,
    refusal_log: Throttle,
    pub totals: Arc<Totals>,
    latest_subscriber: Mutex<Option<String>>,
}

pub(super) struct ScriptCall {
    pub slot: u16,
    pub keys: Vec<String>,
}

/// A Cluster node's answer that another node has the key.
struct Redirect {
    address: String,
    /// The slot is still moving, so the other node accepts the command only after `ASKING`.
    is_ask: bool,
}

impl Router {
    pub fn new(layout: Layout, deadline: Duration, topology: Arc<Topology>, totals: Arc<Totals>) -> Self {
        Self {
            layout,
            deadline,
            topology,
            small_calls: Semaphore::new(MAX_CALLS_OF_A_KIND),
            expedited_calls: Semaphore::new(MAX_CALLS_OF_A_KIND),
            renewals: Semaphore::new(MAX_CALLS_OF_A_KIND),
            invalidations: Semaphore::new(MAX_CALLS_OF_A_KIND),
            bulk_bytes: Semaphore::new(MAX_BULK_BYTES),
            refusal_log: Throttle::default(),
            totals,
            latest_subscriber: Mutex::default(),
        }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Behind a proxy: the token that the latest pod to subscribe has left in Redis, as it was last read.
    pub fn latest_subscriber(&self) -> MutexGuard<'_, Option<String>> {
        self.latest_subscriber.lock()
    }

    /// The id of the primary that has the slot, if one is known.
    pub fn server_of(&self, slot: u16) -> Option<String> {
        Some(self.topology.shards()?.node_of(slot)?.id.clone())
    }

    /// Runs a script. `arguments` is called for each attempt, because channel names depend on the node.
    pub async fn run<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        script: &Script,
        slot: u16,
        keys: &[String],
        arguments: impl Fn(&mut Cmd, &Node),
    ) -> Result<T, Outage> {
        let reply = self.send(traffic, slot, |node, with_source| {
            let mut command = script.command(&self.layout, with_source, keys);
            arguments(&mut command, node);
            command
        });
        self.finish_script(reply.await?).await
    }

    /// Runs a script many times, as [`send_all`](Self::send_all). `arguments` is given the call's index.
    pub async fn run_all<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        script: &Script,
        calls: &[ScriptCall],
        arguments: impl Fn(usize, &mut Cmd, &Node),
    ) -> Vec<Result<T, Outage>> {
        let command = |index: usize, node: &Node, with_source: bool| {
            let mut command = script.command(&self.layout, with_source, &calls[index].keys);
            arguments(index, &mut command, node);
            command
        };
        let slots = Vec::from_iter(calls.iter().map(|call| call.slot));
        let most_keys = calls.iter().map(|call| call.keys.len()).fold(1, usize::max);
        let mut results = Vec::with_capacity(calls.len());
        for reply in self.send_all(traffic, &slots, most_keys, command).await {
            results.push(async { self.finish_script(reply?).await }.await);
        }
        results
    }

    /// Sends a command for each slot, in a pipeline for each node. Returns their replies, in order.
    /// `command` is as for [`send`](Self::send), and is given the index too.
    pub async fn send_all(
        &self,
        traffic: Traffic,
        slots: &[u16],
        keys_per_command: usize,
        command: impl Fn(usize, &Node, bool) -> Cmd,
    ) -> Vec<Result<Value, Outage>> {
        let mut replies = vec![None; slots.len()];
        if let Some(shards) = self.topology.shards().filter(|_| slots.len() > 1) {
            let send_share = async |node: &Arc<Node>| {
                let is_there = |index: &usize| shards.node_of(slots[*index]).is_some_and(|it| Arc::ptr_eq(it, node));
                let indexes = Vec::from_iter((0..slots.len()).filter(is_there));
                self.send_pipelines(node, traffic, &indexes, keys_per_command, &command).await
            };
            for (index, reply) in join_all(shards.nodes().map(send_share)).await.into_iter().flatten() {
                replies[index] = Some(Ok(reply));
            }
        }
        // A call that was redirected, refused or not answered takes the usual way, which deals with the cause.
        let unanswered = Vec::from_iter((0..slots.len()).filter(|index| replies[*index].is_none()));
        let command = &command;
        let send_alone = |index: usize| async move {
            let reply = self.send(traffic, slots[index], |node, with_source| command(index, node, with_source)).await;
            (index, reply)
        };
        let mut repeated = stream::iter(unanswered).map(send_alone).buffer_unordered(REPEATS_AT_ONCE);
        while let Some((index, reply)) = repeated.next().await {
            replies[index] = Some(reply);
        }
        replies.into_iter().flatten().collect()
    }

    /// Sends a command. `command` is given the node, and whether a script must be sent with its source.
    pub async fn send<T: FromRedisValue>(
        &self,
        traffic: Traffic,
        slot: u16,
        command: impl Fn(&Node, bool) -> Cmd,
    ) -> Result<T, Outage> {
        let _permit = self.wait_for_room(traffic, 1).await;
        self.route(traffic, slot, command).await.and_then(parse).inspect_err(|outage| outage.count(&self.totals))
    }

    /// Sends small commands to the one primary that there is without shards. It is not repeated, so a connection that
    /// breaks gives `None`. Error replies are among the values.
    pub async fn try_pipeline(&self, pipeline: &Pipeline) -> Result<Option<Vec<Value>>, Outage> {
        let shards = self.topology.shards();
        let Some(node) = shards.as_ref().and_then(|shards| shards.node_of(0)) else { return Ok(None) };
        let exchange = self.exchange(node, Traffic::Small, 0, async |lane| lane.call_all(pipeline).await);
        let (_, replies) = exchange.await.inspect_err(|outage| outage.count(&self.totals))?;
        Ok(replies.ok())
    }

    /// Runs a script on one node, over the connection that carries invalidations, and returns that
    /// connection's token too. It is neither redirected nor repeated. With `expected`, no other connection will do.
    pub async fn run_on(
        &self,
        node: &Node,
        expected: Option<Token>,
        command: impl Fn(bool) -> Cmd,
    ) -> Result<(Token, Value), Outage> {
        let call = async |lane: &Lane| {
            // Nothing is awaited between the choice of the lane and here, so this is the lane's token.
            if expected.is_some_and(|expected| node.connection_token() != Some(expected)) {
                return Ok(None);
            }
            match lane.call(&command(false)).await {
                Err(error) if error.code() == Some("NOSCRIPT") => lane.call(&command(true)).await.map(Some),
                reply => reply.map(Some),
            }
        };
        let (token, error) = match self.exchange(node, Traffic::Invalidation, 0, call).await? {
            (token, Ok(Some(reply))) => return Ok((token, self.finish_script(reply).await?)),
            (_, Ok(None)) => return Err(OutageKind::NotSent.because("the connection to Redis has been replaced")),
            (token, Err(error)) => (token, error),
        };
        let described = ServerError::from_redis(&node.endpoint, &error);
        Err(match error.code() {
            Some("MOVED" | "ASK" | "TRYAGAIN") => {
                self.topology.request_refresh();
                OutageKind::Refused.because(described.reason)
            }
            None => {
                node.replace_link(Some(token), Link::Connecting);
                OutageKind::NoReply.because(described.reason)
            }
            _ if is_out_of_service(&error) => self.open_breaker(node, Some(token), described, OutageKind::NoReply),
            _ => self.report_refusal(described.reason),
        })
    }

    /// Logs, at a limited rate, that a working server refused a command. The breaker stays closed.
    pub fn report_refusal(&self, reason: Arc<str>) -> Outage {
        if self.refusal_log.is_due() {
            tracing::warn!(reason = &*reason, "Redis refuses commands");
        }
        OutageKind::Refused.because(reason)
    }

    /// Publishes the messages that a script has left to its caller, and returns the script's own result.
    async fn finish_script<T: FromRedisValue>(&self, mut reply: Value) -> Result<T, Outage> {
        if self.layout.is_proxied() {
            let mut messages: Vec<(String, String)>;
            (reply, messages) = parse(reply)?;
            // An invalidation's notice is a step of its own here, so its script is given none.
            messages.retain(|(_channel, text)| !text.is_empty());
            let publish = |message| {
                self.send::<()>(Traffic::Invalidation, 0, move |_, _| redis::cmd("PUBLISH").arg(message).take())
            };
            // The script has run, so the caller must not take this for a call that was never sent.
            let published = Box::pin(try_join_all(messages.iter().map(publish))).await;
            published.map_err(|outage| OutageKind::NoReply.because(outage.reason))?;
        }
        parse(reply).inspect_err(|outage| outage.count(&self.totals))
    }

    async fn wait_for_room(&self, traffic: Traffic, calls: u32) -> Option<SemaphorePermit<'_>> {
        match traffic {
            Traffic::Renewal => self.renewals.acquire_many(calls).await.ok(),
            Traffic::Expedited => self.expedited_calls.acquire_many(calls).await.ok(),
            Traffic::Invalidation => self.invalidations.acquire_many(calls).await.ok(),
            Traffic::Small => {
                let permit = self.small_calls.acquire_many(calls).await.ok();
                self.give_way_to_held_leases().await;
                permit
            }
            Traffic::Bulk(bytes) => self.bulk_bytes.acquire_many(bytes.min(MAX_BULK_BYTES) as u32).await.ok(),
        }
    }

    /// A read can take a lease. A pod that takes leases faster than it ends them soon cannot renew them all.
    ///
    /// The semaphores are first come, first served. So taking a permit and dropping it waits for the commits and
    /// renewals that are queued now, and not for later ones. The caller holds its own permit meanwhile, which bounds
    /// the reads that pass at once.
    async fn give_way_to_held_leases(&self) {
        drop(self.expedited_calls.acquire().await);
        drop(self.renewals.acquire().await);
    }

    /// Sends these calls to the node. Returns the replies of those that succeeded, by index.
    async fn send_pipelines(
        &self,
        node: &Node,
        traffic: Traffic,
        indexes: &[usize],
        keys_per_command: usize,
        command: impl Fn(usize, &Node, bool) -> Cmd,
    ) -> Vec<(usize, Value)> {
        let mut succeeded = Vec::new();
        for indexes in indexes.chunks(MAX_KEYS_PER_PIPELINE.div_ceil(keys_per_command)) {
            let calls = (indexes.len() * keys_per_command).div_ceil(KEYS_PER_CALL);
            let _permit = self.wait_for_room(traffic, calls as u32).await;
            let mut pipeline = Pipeline::with_capacity(indexes.len());
            for (position, index) in indexes.iter().enumerate() {
                // A pipeline cannot react to `NOSCRIPT`, so its first command brings the source.
                pipeline.add_command(command(*index, node, position == 0));
            }
            let bytes = pipeline.cmd_iter().map(size_of_request).sum();
            let exchange = self.exchange(node, traffic, bytes, async |lane| lane.call_all(&pipeline).await);
            let Ok((_, Ok(replies))) = exchange.await else { break };
            let replies = indexes.iter().copied().zip(replies);
            succeeded.extend(replies.filter(|(_, reply)| !matches!(reply, Value::ServerError(_))));
        }
        succeeded
    }

    /// Follows redirects and retries until there is a reply or a final error.
    async fn route(&self, traffic: Traffic, slot: u16, command: impl Fn(&Node, bool) -> Cmd) -> Result<Value, Outage> {
        let mut with_source = false;
        let mut has_lost_connection = false;
        let mut first_redirected_at = None;
        let mut redirect: Option<Redirect> = None;
        loop {
            let shards = self.shards().await?;
            let redirected = redirect.as_ref().and_then(|to| Some((shards.node_at(&to.address)?, to.is_ask)));
            let Some((node, is_ask)) = redirected.or_else(|| Some((shards.node_of(slot)?, false))) else {
                return Err(OutageKind::NotSent.because("no Cluster node serves the key's slot"));
            };

            let command = command(node, with_source);
            let bytes = size_of_request(&command);
            let exchange = self.exchange(node, traffic, bytes, async |lane| round_trip(lane, &command, is_ask).await);
            let (token, error) = match exchange.await {
                Ok((_, Ok(reply))) => return Ok(reply),
                Ok((token, Err(error))) => (Some(token), error),
                // An attempt on a connection that then broke may have reached the server.
                Err(outage) if has_lost_connection => return Err(OutageKind::NoReply.because(outage.reason)),
                Err(outage) => return Err(outage),
            };

            let describe = || ServerError::from_redis(&node.endpoint, &error);
            match error.code() {
                Some("NOSCRIPT") if !with_source => with_source = true,
                Some("MOVED" | "CROSSSLOT") if self.layout.sharding != Sharding::Cluster => {
                    return Err(self.open_breaker(node, token, describe(), OutageKind::NotSent));
                }
                Some(code @ ("MOVED" | "ASK" | "TRYAGAIN")) => {
                    let is_ask = code == "ASK";
                    redirect =
                        error.redirect_node().map(|(address, _)| Redirect { address: address.to_owned(), is_ask });
                    self.topology.request_refresh();
                    match first_redirected_at {
                        None => first_redirected_at = Some(Instant::now()),
                        Some(at) if at.elapsed() < self.deadline => sleep(MIGRATION_PAUSE).await,
                        Some(_) => {
                            return Err(self.report_refusal("the key's slot is moving between Cluster nodes".into()));
                        }
                    }
                }
                // An error with no code means that the connection broke. Every script is safe to
                // repeat, so reconnect and try once more.
                None if !has_lost_connection => {
                    has_lost_connection = true;
                    node.replace_link(token, Link::Connecting);
                }
                None => return Err(self.open_breaker(node, token, describe(), OutageKind::NoReply)),
                _ if is_out_of_service(&error) => {
                    return Err(self.open_breaker(node, token, describe(), OutageKind::NoReply));
                }
                _ => return Err(self.report_refusal(describe().reason)),
            }
        }
    }

    async fn shards(&self) -> Result<Arc<Shards>, Outage> {
        if let Some(shards) = self.topology.shards() {
            return Ok(shards);
        }
        let found = Box::pin(lenient_timeout(self.deadline, self.topology.wait_for_shards())).await;
        found.unwrap_or_else(|| Err(OutageKind::NotSent.because(self.topology.time_out().reason)))
    }

    /// Runs `call` on one of the node's connections, and opens the breaker if that stops making progress.
    /// Returns the token of the node's link too.
    async fn exchange<T>(
        &self,
        node: &Node,
        traffic: Traffic,
        request_bytes: usize,
        call: impl AsyncFnOnce(&Lane) -> RedisResult<T>,
    ) -> Result<(Token, RedisResult<T>), Outage> {
        let timeout = || ServerError::timeout(&node.endpoint);
        let (token, lanes): (Token, Arc<Lanes>) = match lenient_timeout(self.deadline, node.connection()).await {
            Some(Ok(link)) => link,
            Some(Err(error)) => return Err(OutageKind::NotSent.because(error.reason)),
            None => return Err(self.open_breaker(node, None, timeout(), OutageKind::NotSent)),
        };
        if let Some(refusal) = self.topology.claim.refusal() {
            return Err(OutageKind::NotSent.because(refusal.reason));
        }
        let lane = match lanes.lane_for(traffic, &node.endpoint).await {
            Ok(lane) => lane,
            Err(error) => return Err(self.open_breaker(node, Some(token), error, OutageKind::NotSent)),
        };
        match lane.unless_stalled(self.deadline, request_bytes, || node.is_down(), call(lane)).await {
            Some(reply) => Ok((token, reply)),
            None => Err(self.open_breaker(node, Some(token), timeout(), OutageKind::NoReply)),
        }
    }

    /// Stops calls to the node, and checks whether another has taken over from it.
    fn open_breaker(&self, node: &Node, link: Option<Token>, error: ServerError, kind: OutageKind) -> Outage {
        node.replace_link(link, Link::Down(error.clone()));
        self.topology.request_refresh();
        kind.because(error.reason)
    }
}

fn parse<T: FromRedisValue>(reply: Value) -> Result<T, Outage> {
    redis::from_redis_value(reply).map_err(|_| unexpected_reply())
}

fn size_of_request(command: &Cmd) -> usize {
    command.args_iter().map(|argument| if let redis::Arg::Simple(bytes) = argument { bytes.len() } else { 0 }).sum()
}

async fn round_trip(lane: &Lane, command: &Cmd, is_ask: bool) -> RedisResult<Value> {
    if !is_ask {
        return lane.call(command).await;
    }
    let mut asking = redis::pipe();
    asking.cmd("ASKING").add_command(command.clone());
    lane.call_all(&asking).await?.pop().unwrap_or(Value::Nil).extract_error()
}

pub(super) fn unexpected_reply() -> Outage {
    OutageKind::Refused.because("Redis gave a reply of an unexpected form")
}
