//! The control channel's records in Redis, and the questions that only an operator asks.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use redis::{Cmd, FromRedisValue, InfoDict};
use tokio::time::timeout;

use super::Redis;
use super::lanes::Traffic;
use super::node::Node;
use super::router::unexpected_reply;
use super::script::{READ_RECORDS, SWAP_RECORD};
use crate::key::Token;
use crate::remote::records::Records;
use crate::remote::store::{Record, Snapshot, Swap};
use crate::remote::{ControlStore, EvictionPolicy, Outage};
use crate::time::millis;

const TOKEN_DIGITS: usize = 16;
const QUESTION_TIMEOUT: Duration = Duration::from_secs(2);

#[async_trait]
impl Records for Redis {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, Outage> {
        let keys = Vec::from_iter(keys.iter().map(|key| self.router.layout().control(key)));
        // Not behind the reads of a burst, which is when an operator may want to switch something off.
        let call = self.router.run(Traffic::Expedited, &READ_RECORDS, 0, &keys, |_, _| {});
        let (now, records): (u64, Vec<Vec<u8>>) = call.await?;
        let now = SystemTime::UNIX_EPOCH.checked_add(Duration::from_millis(now));
        let now = now.filter(|_| records.len() == keys.len()).ok_or_else(unexpected_reply)?;
        Ok(Snapshot::new(now, records.iter().map(|record| parse_record(record)).collect()))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, Outage> {
        let mut made = Vec::new();
        for swap in swaps {
            let key = self.router.layout().control(swap.key());
            made.push(match swap {
                Swap::Insert { bytes, ttl, .. } => self.swap_record(key, None, bytes, *ttl).await?,
                Swap::Replace { token, bytes, ttl, .. } => self.swap_record(key, Some(*token), bytes, *ttl).await?,
                Swap::Delete { .. } => {
                    self.router.send::<()>(Traffic::Expedited, 0, |_, _| redis::cmd("DEL").arg(&key).take()).await?;
                    true
                }
            });
        }
        Ok(made)
    }
}

#[async_trait]
impl ControlStore for Redis {
    fn pod(&self) -> Token {
        self.router.layout().pod
    }

    async fn listeners(&self) -> Option<Vec<Token>> {
        let own = &self.router.layout().namespace;
        let subscribers = self.subscribers().await?.into_iter();
        Some(subscribers.filter(|(namespace, _)| namespace == own).map(|(_, pod)| pod).collect())
    }

    async fn namespaces(&self) -> Option<Vec<String>> {
        Some(self.subscribers().await?.into_iter().map(|(namespace, _)| namespace).collect())
    }

    async fn eviction_policies(&self) -> Vec<(String, Option<EvictionPolicy>)> {
        let mut policies = Vec::new();
        for node in self.topology.shards().iter().flat_map(|shards| shards.nodes()).cloned().collect::<Vec<_>>() {
            let info: Option<InfoDict> = self.ask(&node, redis::cmd("INFO").arg("memory")).await;
            let policy = info.and_then(|info| {
                Some(EvictionPolicy {
                    name: info.get("maxmemory_policy")?,
                    has_limit: info.get::<u64>("maxmemory")? > 0,
                })
            });
            policies.push((node.endpoint.to_string(), policy));
        }
        policies
    }
}

impl Redis {
    async fn swap_record(
        &self,
        key: String,
        expected: Option<u64>,
        bytes: &[u8],
        ttl: Duration,
    ) -> Result<bool, Outage> {
        let expected = expected.map(|token| format!("{token:016x}")).unwrap_or_default();
        let unique = Token::new().to_string();
        let token = &unique[unique.len() - TOKEN_DIGITS..];
        let keys = [key];
        let call = self.router.run(Traffic::of_commit(bytes.len()), &SWAP_RECORD, 0, &keys, |command, _| {
            command.arg(&expected).arg(token).arg(bytes).arg(millis(ttl));
        });
        call.await
    }

    /// Each pod has a channel of its own on every primary, whose name has its namespace.
    async fn subscribers(&self) -> Option<Vec<(String, Token)>> {
        let node = self.topology.shards()?.node_of(0)?.clone();
        let middle = self.router.layout().middle_of_wakes(&node.id);
        let channels: Vec<Vec<u8>> =
            self.ask(&node, redis::cmd("PUBSUB").arg("CHANNELS").arg(format!("*{middle}*"))).await?;
        let parse = |channel: &Vec<u8>| {
            let (namespace, pod) = str::from_utf8(channel).ok()?.rsplit_once(&middle)?;
            Some((namespace.to_owned(), pod.parse().ok()?))
        };
        Some(channels.iter().filter_map(parse).collect())
    }

    /// A pod needs no right to these commands, so a refusal is no outage. A proxy would answer for one shard at most.
    async fn ask<T: FromRedisValue>(&self, node: &Node, command: &Cmd) -> Option<T> {
        if self.router.layout().is_proxied() {
            return None;
        }
        let call = async {
            let (_, lanes) = node.connection().await.ok()?;
            lanes.urgent.call(command).await.ok()
        };
        redis::from_redis_value(timeout(QUESTION_TIMEOUT, call).await.ok()??).ok()
    }
}

fn parse_record(record: &[u8]) -> Option<Record> {
    let (token, bytes) = record.split_at_checked(TOKEN_DIGITS)?;
    let token = str::from_utf8(token).ok().filter(|token| token.bytes().all(|digit| digit.is_ascii_hexdigit()))?;
    Some(Record { token: u64::from_str_radix(token, 16).ok()?, bytes: bytes.to_vec() })
}
