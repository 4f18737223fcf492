//! Sends a command to the primary that serves its slot, and returns the reply within the deadline.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, RedisError, RedisResult, Value};
use tokio::sync::Semaphore;
use tokio::time::sleep;

use super::connect::lenient_timeout;
use super::error::{ServerError, is_denial};
use super::layout::Layout;
use super::node::{Link, Node};
use super::script::Script;
use super::topology::Topology;
use crate::key::Token;
use crate::observe::Throttle;
use crate::remote::{Outage, OutageKind};

/// Further calls wait before their deadline starts. Otherwise they would time out while queued on the
/// connection, which would look like an outage.
const MAX_IN_FLIGHT: usize = 1024;

/// Redis must answer a whole pipeline within the deadline.
const MAX_PIPELINE: usize = 2_048;

const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

pub(super) struct Router {
    layout: Layout,
    deadline: Duration,
    topology: Arc<Topology>,
    in_flight: Semaphore,
    refusal_log: Throttle,
}

pub(super) struct ScriptCall {
    pub slot: u16,
    pub keys: Vec<String>,
}

/// What a call is waiting for, which decides what a timeout means.
enum WaitingFor {
    Topology,
    /// The token names the connection, and is `None` while that is still opening.
    Node(Arc<Node>, Option<Token>),
    Migration,
}

/// A Cluster node's answer that another node has the key.
struct Redirect {
    address: String,
    /// The slot is still moving, so the other node accepts the command only after `ASKING`.
    is_ask: bool,
}

impl Router {
    pub fn new(layout: Layout, deadline: Duration, topology: Arc<Topology>) -> Self {
        Self { layout, deadline, topology, in_flight: Semaphore::new(MAX_IN_FLIGHT), refusal_log: Throttle::default() }
    }

    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    pub fn deadline(&self) -> Duration {
        self.deadline
    }

    /// Runs a script. `arguments` is called for each attempt, because channel names depend on the node.
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: u16,
        keys: &[String],
        arguments: impl Fn(&mut Cmd, &Node),
    ) -> Result<T, Outage> {
        self.send(slot, |node, with_source| {
            let mut command = script.command(with_source, keys);
            arguments(&mut command, node);
            command
        })
        .await
    }

    /// Runs a script many times, in a pipeline for each node. Returns each call's result, in order.
    /// `arguments` is given the call's index.
    pub async fn run_all<T: FromRedisValue>(
        &self,
        script: &Script,
        calls: &[ScriptCall],
        arguments: impl Fn(usize, &mut Cmd, &Node),
    ) -> Vec<Result<T, Outage>> {
        let command = |index: usize, node: &Node, with_source: bool| {
            let mut command = script.command(with_source, &calls[index].keys);
            arguments(index, &mut command, node);
            command
        };
        let mut replies = vec![None; calls.len()];
        if let Some(shards) = self.topology.shards().filter(|_| calls.len() > 1) {
            let run_on = async |node: &Arc<Node>| {
                let is_there =
                    |index: &usize| shards.node_of(calls[*index].slot).is_some_and(|it| Arc::ptr_eq(it, node));
                let indexes = Vec::from_iter((0..calls.len()).filter(is_there));
                let mut replies = Vec::new();
                for indexes in indexes.chunks(MAX_PIPELINE) {
                    let answered = self.send_pipeline(node, indexes, command).await;
                    replies.extend(indexes.iter().copied().zip(answered));
                }
                replies
            };
            for (index, reply) in join_all(shards.nodes().map(run_on)).await.into_iter().flatten() {
                replies[index] = reply;
            }
        }
        // A call that was redirected or refused takes the usual way, which deals with the cause.
        let finish = async |(index, reply): (usize, Option<Result<Value, Outage>>)| match reply {
            Some(reply) => parse(reply),
            None => self.send(calls[index].slot, |node, with_source| command(index, node, with_source)).await,
        };
        join_all(replies.into_iter().enumerate().map(finish)).await
    }

    /// Gives `None` for each command that is to be sent again by itself.
    async fn send_pipeline(
        &self,
        node: &Arc<Node>,
        indexes: &[usize],
        command: impl Fn(usize, &Node, bool) -> Cmd,
    ) -> Vec<Option<Result<Value, Outage>>> {
        let mut pipeline = redis::Pipeline::with_capacity(indexes.len());
        for (position, index) in indexes.iter().enumerate() {
            // A pipeline cannot react to `NOSCRIPT`, so its first command brings the source.
            pipeline.add_command(command(*index, node, position == 0));
        }
        let _permit = self.in_flight.acquire().await;
        let mut used = None;
        let exchange = async {
            let (token, mut connection) = node.connection().await.ok()?;
            used = Some(token);
            connection.req_packed_commands(&pipeline, 0, indexes.len()).await.ok()
        };
        match lenient_timeout(self.deadline, exchange).await {
            Some(Some(replies)) => replies.into_iter().map(|reply| reply.extract_error().ok().map(Ok)).collect(),
            Some(None) => vec![None; indexes.len()],
            None => vec![Some(Err(self.handle_timeout(WaitingFor::Node(Arc::clone(node), used)))); indexes.len()],
        }
    }

    /// Sends a command. `command` is given the node, and whether a script must be sent with its source.
    pub async fn send<T: FromRedisValue>(&self, slot: u16, command: impl Fn(&Node, bool) -> Cmd) -> Result<T, Outage> {
        let _permit = self.in_flight.acquire().await;
        let mut waiting_for = WaitingFor::Topology;
        let reply = lenient_timeout(self.deadline, self.route(slot, command, &mut waiting_for)).await;
        parse(reply.unwrap_or_else(|| Err(self.handle_timeout(waiting_for))))
    }

    /// Logs, at a limited rate, that a working server refused a command. The breaker stays closed.
    pub fn report_refusal(&self, reason: Arc<str>) -> Outage {
        if self.refusal_log.is_due() {
            tracing::warn!(reason = &*reason, "Redis refuses commands");
        }
        OutageKind::Refused.because(reason)
    }

    /// Follows redirects and retries until there is a reply or a final error.
    async fn route(
        &self,
        slot: u16,
        command: impl Fn(&Node, bool) -> Cmd,
        waiting_for: &mut WaitingFor,
    ) -> Result<Value, Outage> {
        let mut with_source = false;
        let mut has_lost_connection = false;
        let mut redirects = 0;
        let mut redirect: Option<Redirect> = None;
        loop {
            let shards = self.topology.wait_for_shards().await?;
            let redirected = redirect.as_ref().and_then(|to| Some((shards.node_at(&to.address)?, to.is_ask)));
            let Some((node, is_ask)) = redirected.or_else(|| Some((shards.node_of(slot)?, false))) else {
                return Err(OutageKind::NotSent.because("no Cluster node serves the key's slot"));
            };

            *waiting_for = WaitingFor::Node(Arc::clone(node), None);
            let (token, mut connection) = node.connection().await.map_err(|error| {
                // An attempt on a connection that then broke may have reached the server.
                let kind = if has_lost_connection { OutageKind::NoReply } else { OutageKind::NotSent };
                kind.because(error.reason)
            })?;

            *waiting_for = WaitingFor::Node(Arc::clone(node), Some(token));
            let error = match round_trip(&mut connection, command(node, with_source), is_ask).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };

            let describe = || ServerError::from_redis(&node.client, &error);
            match error.code() {
                Some("NOSCRIPT") if !with_source => with_source = true,
                Some("MOVED" | "CROSSSLOT") if !self.layout.is_cluster => {
                    return Err(self.open_breaker(node, Some(token), describe(), OutageKind::NotSent));
                }
                Some(code @ ("MOVED" | "ASK" | "TRYAGAIN")) => {
                    let is_ask = code == "ASK";
                    redirect =
                        error.redirect_node().map(|(address, _)| Redirect { address: address.to_owned(), is_ask });
                    self.topology.request_refresh();
                    redirects += 1;
                    if redirects > 1 {
                        *waiting_for = WaitingFor::Migration;
                        sleep(MIGRATION_PAUSE).await;
                    }
                }
                // An error with no code means that the connection broke. Every script is safe to
                // repeat, so reconnect and try once more.
                None if !has_lost_connection => {
                    has_lost_connection = true;
                    node.replace_link(Some(token), Link::Connecting);
                }
                None => return Err(self.open_breaker(node, Some(token), describe(), OutageKind::NoReply)),
                _ if is_out_of_service(&error) => {
                    return Err(self.open_breaker(node, Some(token), describe(), OutageKind::NoReply));
                }
                _ => return Err(self.report_refusal(describe().reason)),
            }
        }
    }

    fn handle_timeout(&self, waiting_for: WaitingFor) -> Outage {
        match waiting_for {
            WaitingFor::Topology => OutageKind::NotSent.because(self.topology.time_out().reason),
            WaitingFor::Migration => self.report_refusal("the key's slot is moving between Cluster nodes".into()),
            WaitingFor::Node(node, connection) => {
                self.open_breaker(&node, connection, ServerError::timeout(&node.client), OutageKind::NoReply)
            }
        }
    }

    /// Stops calls to the node, and checks whether another has taken over from it.
    fn open_breaker(&self, node: &Node, connection: Option<Token>, error: ServerError, kind: OutageKind) -> Outage {
        node.replace_link(connection, Link::Down(error.clone()));
        self.topology.request_refresh();
        kind.because(error.reason)
    }
}

fn parse<T: FromRedisValue>(reply: Result<Value, Outage>) -> Result<T, Outage> {
    let parsed = reply.and_then(|reply| redis::from_redis_value(reply).map_err(|_| unexpected_reply()));
    parsed.inspect_err(Outage::count)
}

async fn round_trip(connection: &mut MultiplexedConnection, command: Cmd, is_ask: bool) -> RedisResult<Value> {
    if !is_ask {
        return connection.req_packed_command(&command).await?.extract_error();
    }
    let mut asking = redis::pipe();
    asking.cmd("ASKING").add_command(command);
    connection.req_packed_commands(&asking, 0, 2).await?.pop().unwrap_or(Value::Nil).extract_error()
}

/// Whether the server will refuse every call until something changes.
fn is_out_of_service(error: &RedisError) -> bool {
    const CODES: [&str; 7] = ["READONLY", "LOADING", "BUSY", "CLUSTERDOWN", "MASTERDOWN", "MISCONF", "NOREPLICAS"];
    is_denial(error) || error.code().is_some_and(|code| CODES.contains(&code))
}

pub(super) fn unexpected_reply() -> Outage {
    OutageKind::Refused.because("Redis gave a reply of an unexpected form")
}
