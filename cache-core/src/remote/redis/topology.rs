//! Which primaries there are, and the tasks that keep a connection to each.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, FromRedisValue};
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;

use tracing::instrument::WithSubscriber;

use super::Shared;
use super::layout::SLOTS;
use super::node::{Link, Node};
use super::settings::{Deployment, host_of, redirected};
use super::trouble::{Trouble, attempt, connect};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);
const LEAST_INTERVAL: Duration = Duration::from_millis(50);
const QUERY_TIMEOUT: Duration = Duration::from_millis(500);

/// The name of the one primary outside a Cluster.
const SOLE_NODE: &str = "0";

#[derive(Clone)]
pub(super) enum Topology {
    Unknown,
    Failed(Trouble),
    Known(Arc<Map>),
}

pub(super) struct Map(Vec<Shard>);

struct Shard {
    node: Arc<Node>,
    slots: Vec<RangeInclusive<u16>>,
    ip_address: String,
}

impl Map {
    pub fn nodes(&self) -> impl Iterator<Item = &Arc<Node>> {
        self.0.iter().map(|shard| &shard.node)
    }

    pub fn node_of(&self, slot: u16) -> Option<&Arc<Node>> {
        self.0.iter().find(|shard| shard.slots.iter().any(|range| range.contains(&slot))).map(|shard| &shard.node)
    }

    /// A redirect gives a node's hostname, its IP or only its port, as the server is set up.
    pub fn node_at(&self, address: &str) -> Option<&Arc<Node>> {
        let exact =
            self.0.iter().find(|shard| shard.ip_address == address || address_of(&shard.node.client) == address);
        exact.map(|shard| &shard.node).or_else(|| {
            let port = &address[address.rfind(':')?..];
            let mut found = self.nodes().filter(|node| address_of(&node.client).ends_with(port));
            found.next().filter(|_| found.next().is_none())
        })
    }
}

fn address_of(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

struct Primary {
    id: String,
    client: Client,
    slots: Vec<RangeInclusive<u16>>,
    /// With its port. Empty outside a Cluster.
    ip_address: String,
}

impl Primary {
    fn sole(client: Client) -> Self {
        Self { id: SOLE_NODE.to_owned(), client, slots: vec![0..=SLOTS - 1], ip_address: String::new() }
    }
}

/// Owns every task and connection, so that dropping it ends them all.
pub(super) async fn supervise(shared: Arc<Shared>) {
    let shared = scopeguard::guard(shared, |shared| shared.forget_topology());
    let (mut running, mut scout, mut reported) = (Vec::new(), Scout::default(), None);
    loop {
        match scout.discover(&shared).await {
            Ok(primaries) => {
                reported = None;
                install(&shared, primaries, &mut running);
            }
            Err(trouble) if running.is_empty() => {
                trouble.report(&mut reported, "the cache goes on without it");
                shared.topology.send_replace(Topology::Failed(trouble));
            }
            Err(trouble) => trouble.report(&mut reported, "a failover would go unnoticed"),
        }
        if matches!(shared.deployment, Deployment::Single(_)) {
            return std::future::pending().await;
        }
        sleep(LEAST_INTERVAL).await;
        _ = timeout(REFRESH_INTERVAL - LEAST_INTERVAL, shared.rediscover.notified()).await;
    }
}

fn install(shared: &Arc<Shared>, primaries: Vec<Primary>, running: &mut Vec<(Arc<Node>, AbortOnDropHandle<()>)>) {
    let mut retired = std::mem::take(running);
    let mut map = Vec::new();
    for Primary { id, client, slots, ip_address } in primaries {
        let slot = slots.first().map_or(SLOTS, |range| *range.start());
        let known =
            retired.iter().position(|(node, _)| node.id == id && address_of(&node.client) == address_of(&client));
        let (node, task) = known.map(|place| retired.swap_remove(place)).unwrap_or_else(|| {
            let node = Arc::new(Node::new(id, client));
            node.slot.store(slot, Relaxed);
            let (shared, own) = (Arc::clone(shared), Arc::clone(&node));
            let task = tokio::spawn(
                async move {
                    tokio::join!(own.keep_connected(&shared.layout, shared.deadline), own.keep_subscribed(&shared));
                }
                .with_current_subscriber(),
            );
            (node, AbortOnDropHandle::new(task))
        });
        node.slot.store(slot, Relaxed);
        map.push(Shard { node: Arc::clone(&node), slots, ip_address });
        running.push((node, task));
    }
    for (node, _) in &retired {
        node.link.send_replace(Link::Down(Trouble::new(&node.client, "it is no longer a primary")));
        shared.with_inbox(|inbox| inbox.gap());
    }
    shared.topology.send_replace(Topology::Known(Arc::new(Map(map))));
}

/// Asks sentinels or Cluster nodes, and stays with one while it answers.
#[derive(Default)]
struct Scout {
    connection: Option<(Client, MultiplexedConnection)>,
    next: usize,
}

impl Scout {
    async fn discover(&mut self, shared: &Shared) -> Result<Vec<Primary>, Trouble> {
        let map = shared.map();
        // A source that is cut off with a dead primary would go on naming it.
        let is_troubled =
            map.iter().flat_map(|map| map.nodes()).any(|node| matches!(*node.link.borrow(), Link::Down(_)));
        if is_troubled {
            self.connection = None;
        }
        match &shared.deployment {
            Deployment::Single(client) => Ok(vec![Primary::sole(client.clone())]),
            Deployment::Sentinel { sentinels, service, primary } => {
                let mut query = redis::cmd("SENTINEL");
                query.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
                self.ask(sentinels, &query, |sentinel, address: Option<(String, u16)>| {
                    let unknown =
                        || Trouble::new(sentinel, format_args!("this sentinel knows no primary called `{service}`"));
                    let (host, port) = address.ok_or_else(unknown)?;
                    let client =
                        redirected(primary, &host, port).map_err(|error| Trouble::from_error(sentinel, &error))?;
                    Ok(vec![Primary::sole(client)])
                })
                .await
            }
            Deployment::Cluster { seeds } => {
                let known =
                    map.iter().flat_map(|map| map.nodes()).filter(|node| matches!(*node.link.borrow(), Link::Up(..)));
                let mut sources: Vec<_> = known.map(|node| node.client.clone()).collect();
                if sources.is_empty() {
                    sources.extend(
                        seeds.iter().chain(map.iter().flat_map(|map| map.nodes()).map(|node| &node.client)).cloned(),
                    );
                }
                self.ask(&sources, redis::cmd("CLUSTER").arg("NODES"), |source, text: String| {
                    let primaries: Vec<_> = text.lines().filter_map(|line| parse_primary(line, source)).collect();
                    let serves = primaries.iter().any(|primary| !primary.slots.is_empty());
                    serves.then_some(primaries).ok_or_else(|| Trouble::new(source, "the Cluster has no slots assigned"))
                })
                .await
            }
        }
    }

    /// Tries the next source 50 ms after the last, so that a silent one does not hold up the rest.
    async fn ask<T: FromRedisValue>(
        &mut self,
        sources: &[Client],
        query: &redis::Cmd,
        read: impl Fn(&Client, T) -> Result<Vec<Primary>, Trouble>,
    ) -> Result<Vec<Primary>, Trouble> {
        let ask_one = async |source: &Client, connection: &mut MultiplexedConnection| {
            read(source, attempt(source, QUERY_TIMEOUT, query.query_async(connection)).await?)
        };
        if let Some((source, connection)) = &mut self.connection
            && let Ok(primaries) = ask_one(source, connection).await
        {
            return Ok(primaries);
        }
        self.connection = None;
        self.next = self.next.wrapping_add(1);
        let mut attempts = Vec::new();
        for (rank, source) in (0..).zip(sources.iter().cycle().skip(self.next % sources.len()).take(sources.len())) {
            let read = &read;
            attempts.push(Box::pin(async move {
                sleep(LEAST_INTERVAL * rank).await;
                let mut connection = connect(source).await?;
                let answer = attempt(source, QUERY_TIMEOUT, query.query_async(&mut connection)).await?;
                Ok::<_, Trouble>((read(source, answer)?, source.clone(), connection))
            }));
        }
        let ((primaries, source, connection), _) = futures_util::future::select_ok(attempts).await?;
        self.connection = Some((source, connection));
        Ok(primaries)
    }
}

/// Reads a line of `CLUSTER NODES`: `id ip:port@bus[,hostname] flags … slots`. A primary with no
/// slots counts, since keys reach it, and notices leave it, before its first slot is assigned.
fn parse_primary(line: &str, source: &Client) -> Option<Primary> {
    let words: Vec<_> = line.split(' ').collect();
    let [id, endpoint, flags, _, _, _, _, _, slots @ ..] = words.as_slice() else { return None };
    let slots: Vec<_> = slots.iter().filter_map(|range| parse_slots(range)).collect();
    let has = |flag| flags.split(',').any(|other| other == flag);
    if !has("master") || has("noaddr") || has("handshake") || (slots.is_empty() && (has("fail") || has("fail?"))) {
        return None;
    }
    let (address, rest) = endpoint.split_once('@')?;
    let (ip, port) = address.rsplit_once(':')?;
    let host =
        [rest.split(',').nth(1).unwrap_or_default(), ip, host_of(source)].into_iter().find(|host| !host.is_empty())?;
    let client = redirected(source, host, port.parse().ok()?).ok()?;
    Some(Primary { id: (*id).to_owned(), client, slots, ip_address: address.to_owned() })
}

fn parse_slots(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok()?..=last.parse().ok()?;
    (!range.is_empty() && *range.end() < SLOTS).then_some(range)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_redirect_finds_its_node_by_ip_or_hostname_when_all_share_a_port() {
        let seed = Client::open("redis://seed").unwrap();
        let shard = |line| {
            let Primary { id, client, slots, ip_address } = parse_primary(line, &seed).unwrap();
            Shard { node: Arc::new(Node::new(id, client)), slots, ip_address }
        };
        let map = Map(vec![
            shard("a 10.0.0.1:6379@16379,a.test master - 0 0 1 connected 0-99"),
            shard("b 110.0.0.1:6379@16379,b.test master - 0 0 2 connected 100-16383"),
        ]);
        let found = ["10.0.0.1:6379", "b.test:6379", ":6379"].map(|address| map.node_at(address).map(|node| &*node.id));
        assert_eq!(found, [Some("a"), Some("b"), None]);
    }
}
