//! Getting a command to the primary of its slot and back, within the deadline.

use std::sync::Arc;
use std::time::Duration;

use redis::aio::{ConnectionLike, MultiplexedConnection};
use redis::{Cmd, FromRedisValue, RedisError, RedisResult, Value};
use tokio::time::sleep;

use super::Shared;
use super::node::{Link, Node};
use super::script::Script;
use super::topology::{Map, Topology};
use super::trouble::{Trouble, is_denial, within};
use crate::key::Token;
use crate::remote::{Outage, OutageKind};

/// More would spend their deadline queueing behind each other, and pass for an outage.
pub(super) const MOST_IN_FLIGHT: usize = 1024;

const MIGRATION_PAUSE: Duration = Duration::from_millis(5);

/// What a call was waiting for when its deadline passed.
enum Stage {
    Topology,
    Node(Arc<Node>, Option<Token>),
    Migration,
}

impl Shared {
    pub async fn run<T: FromRedisValue>(
        &self,
        script: &Script,
        slot: u16,
        keys: &[String],
        arguments: impl Fn(&mut Cmd, &Node),
    ) -> Result<T, Outage> {
        self.send(slot, |node, by_source| {
            let mut command = script.command(by_source, keys);
            arguments(&mut command, node);
            command
        })
        .await
    }

    pub async fn send<T: FromRedisValue>(&self, slot: u16, command: impl Fn(&Node, bool) -> Cmd) -> Result<T, Outage> {
        let (_in_flight, mut stage) = (self.in_flight.acquire().await, Stage::Topology);
        within(self.deadline, self.route(slot, command, &mut stage))
            .await
            .unwrap_or_else(|| Err(self.note_silence(stage)))
            .and_then(|reply| redis::from_redis_value(reply).map_err(|_| unexpected_reply()))
            .inspect_err(Outage::count)
    }

    fn note_silence(&self, stage: Stage) -> Outage {
        match stage {
            Stage::Topology => OutageKind::NotSent.because(self.give_up_on_topology().reason),
            Stage::Migration => self.refusal("the key's slot is moving between Cluster nodes".into()),
            Stage::Node(node, connection) => {
                self.trip(&node, connection, Trouble::silence(&node.client), OutageKind::NoReply)
            }
        }
    }

    pub fn refusal(&self, reason: Arc<str>) -> Outage {
        if self.refusals.is_due() {
            tracing::warn!(reason = &*reason, "Redis refuses commands");
        }
        OutageKind::Refused.because(reason)
    }

    pub fn trip(&self, node: &Node, connection: Option<Token>, trouble: Trouble, kind: OutageKind) -> Outage {
        node.replace_link(connection, Link::Down(trouble.clone()));
        self.rediscover.notify_one();
        kind.because(trouble.reason)
    }

    pub async fn known_map(&self) -> Result<Arc<Map>, Outage> {
        if let Some(map) = self.map() {
            return Ok(map);
        }
        if self.tasks.stop.is_cancelled() {
            return Err(OutageKind::NotSent.because("the cache is shut down"));
        }
        match self.topology.subscribe().wait_for(|topology| !matches!(topology, Topology::Unknown)).await.as_deref() {
            Ok(Topology::Known(map)) => Ok(Arc::clone(map)),
            Ok(Topology::Failed(trouble)) => Err(OutageKind::NotSent.because(Arc::clone(&trouble.reason))),
            _ => Err(OutageKind::NotSent.because("the cache is shut down")),
        }
    }

    async fn route(&self, slot: u16, command: impl Fn(&Node, bool) -> Cmd, stage: &mut Stage) -> Result<Value, Outage> {
        let (mut by_source, mut was_dropped, mut hops) = (false, false, 0);
        let mut redirect: Option<(String, bool)> = None;
        loop {
            let map = self.known_map().await?;
            let redirected = redirect.as_ref().and_then(|(address, is_ask)| Some((map.node_at(address)?, *is_ask)));
            let Some((node, is_ask)) = redirected.or_else(|| Some((map.node_of(slot)?, false))) else {
                return Err(OutageKind::NotSent.because("no Cluster node serves the key's slot"));
            };
            *stage = Stage::Node(Arc::clone(node), None);
            let (token, mut connection) = node.connection().await.map_err(|trouble| {
                if was_dropped { OutageKind::NoReply } else { OutageKind::NotSent }.because(trouble.reason)
            })?;
            *stage = Stage::Node(Arc::clone(node), Some(token));
            let error = match exchange(&mut connection, command(node, by_source), is_ask).await {
                Ok(reply) => return Ok(reply),
                Err(error) => error,
            };

            let trouble = || Trouble::from_error(&node.client, &error);
            match error.code() {
                Some("NOSCRIPT") if !by_source => by_source = true,
                Some("MOVED" | "CROSSSLOT") if !self.layout.is_cluster => {
                    return Err(self.trip(node, Some(token), trouble(), OutageKind::NotSent));
                }
                Some(code @ ("MOVED" | "ASK" | "TRYAGAIN")) => {
                    redirect = error.redirect_node().map(|(address, _)| (address.to_owned(), code == "ASK"));
                    self.rediscover.notify_one();
                    hops += 1;
                    if hops > 1 {
                        *stage = Stage::Migration;
                        sleep(MIGRATION_PAUSE).await;
                    }
                }
                // Every script is safe to repeat.
                None if !was_dropped => {
                    was_dropped = true;
                    node.replace_link(Some(token), Link::Connecting);
                }
                None => return Err(self.trip(node, Some(token), trouble(), OutageKind::NoReply)),
                _ if is_out_of_service(&error) => {
                    return Err(self.trip(node, Some(token), trouble(), OutageKind::NoReply));
                }
                _ => return Err(self.refusal(trouble().reason)),
            }
        }
    }
}

impl Node {
    pub async fn connection(&self) -> Result<(Token, MultiplexedConnection), Trouble> {
        match self.link.subscribe().wait_for(|link| !matches!(link, Link::Connecting)).await.as_deref() {
            Ok(Link::Up(token, connection)) => Ok((*token, connection.clone())),
            Ok(Link::Down(trouble)) => Err(trouble.clone()),
            _ => Err(Trouble::silence(&self.client)),
        }
    }
}

async fn exchange(connection: &mut MultiplexedConnection, command: Cmd, is_ask: bool) -> RedisResult<Value> {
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
