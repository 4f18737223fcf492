//! Finds the primaries by asking sentinels or Cluster nodes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Client, FromRedisValue};
use tokio::time::sleep;

use super::connect::{attempt, connect};
use super::error::ServerError;
use super::layout::SLOTS;
use super::settings::{Deployment, host_of, redirected};
use super::topology::Shards;

const QUERY_TIMEOUT: Duration = Duration::from_millis(500);

/// Each source is asked this long after the one before, so that a silent one does not delay the rest.
const STAGGER: Duration = Duration::from_millis(50);

/// The id of the only primary outside a Cluster.
const SINGLE_NODE_ID: &str = "0";

pub(super) struct Primary {
    pub id: String,
    pub client: Client,
    pub slots: Vec<RangeInclusive<u16>>,
    /// The IP address and port. It is empty outside a Cluster.
    pub ip_address: String,
}

impl Primary {
    fn single(client: Client) -> Self {
        Self { id: SINGLE_NODE_ID.to_owned(), client, slots: vec![0..=SLOTS - 1], ip_address: String::new() }
    }
}

/// Keeps asking the same source, a sentinel or a Cluster node, for as long as it answers.
#[derive(Default)]
pub(super) struct Discovery {
    connection: Option<(Client, MultiplexedConnection)>,
    /// Rotates the source that is asked first.
    first_source: usize,
}

impl Discovery {
    pub async fn find_primaries(
        &mut self,
        deployment: &Deployment,
        known: Option<Arc<Shards>>,
    ) -> Result<Vec<Primary>, ServerError> {
        let known_nodes = || known.iter().flat_map(|shards| shards.nodes());
        // The source may be in the same network partition as the failed primary, and would then
        // never learn of the failover. So ask another.
        if known_nodes().any(|node| node.is_down()) {
            self.connection = None;
        }
        match deployment {
            Deployment::Single(client) => Ok(vec![Primary::single(client.clone())]),
            Deployment::Sentinel { sentinels, service, primary } => {
                self.ask_sentinels(sentinels, service, primary).await
            }
            Deployment::Cluster { seeds } => {
                let mut sources: Vec<_> =
                    known_nodes().filter(|node| node.is_up()).map(|node| node.client.clone()).collect();
                if sources.is_empty() {
                    sources.extend(seeds.iter().cloned());
                    sources.extend(known_nodes().map(|node| node.client.clone()));
                }
                self.ask_cluster(&sources).await
            }
        }
    }

    async fn ask_sentinels(
        &mut self,
        sentinels: &[Client],
        service: &str,
        template: &Client,
    ) -> Result<Vec<Primary>, ServerError> {
        let mut query = redis::cmd("SENTINEL");
        query.arg("GET-MASTER-ADDR-BY-NAME").arg(service);
        let parse = |sentinel: &Client, address: Option<(String, u16)>| {
            let Some((host, port)) = address else {
                return Err(ServerError::new(
                    sentinel,
                    format_args!("this sentinel knows no primary called `{service}`"),
                ));
            };
            let client =
                redirected(template, &host, port).map_err(|error| ServerError::from_redis(sentinel, &error))?;
            Ok(vec![Primary::single(client)])
        };
        self.ask(sentinels, &query, parse).await
    }

    async fn ask_cluster(&mut self, sources: &[Client]) -> Result<Vec<Primary>, ServerError> {
        let parse = |source: &Client, text: String| {
            let primaries: Vec<_> = text.lines().filter_map(|line| parse_primary(line, source)).collect();
            if primaries.iter().all(|primary| primary.slots.is_empty()) {
                return Err(ServerError::new(source, "the Cluster has no slots assigned"));
            }
            Ok(primaries)
        };
        self.ask(sources, redis::cmd("CLUSTER").arg("NODES"), parse).await
    }

    /// Asks the source that answered last time. If that fails, takes the first good answer of any.
    async fn ask<T: FromRedisValue>(
        &mut self,
        sources: &[Client],
        query: &redis::Cmd,
        parse: impl Fn(&Client, T) -> Result<Vec<Primary>, ServerError>,
    ) -> Result<Vec<Primary>, ServerError> {
        let ask_one = async |source: &Client, connection: &mut MultiplexedConnection| {
            parse(source, attempt(source, QUERY_TIMEOUT, query.query_async(connection)).await?)
        };
        if let Some((source, connection)) = &mut self.connection
            && let Ok(primaries) = ask_one(source, connection).await
        {
            return Ok(primaries);
        }
        self.connection = None;
        self.first_source = self.first_source.wrapping_add(1);
        let rotated = sources.iter().cycle().skip(self.first_source % sources.len()).take(sources.len());
        let mut attempts = Vec::new();
        for (rank, source) in (0..).zip(rotated) {
            let parse = &parse;
            attempts.push(Box::pin(async move {
                sleep(STAGGER * rank).await;
                let mut connection = connect(source).await?;
                let answer = attempt(source, QUERY_TIMEOUT, query.query_async(&mut connection)).await?;
                Ok::<_, ServerError>((parse(source, answer)?, source.clone(), connection))
            }));
        }
        let ((primaries, source, connection), _) = futures_util::future::select_ok(attempts).await?;
        self.connection = Some((source, connection));
        Ok(primaries)
    }
}

/// Parses a line of `CLUSTER NODES`: `id ip:port@bus[,hostname] flags … slots`.
///
/// A primary with no slots is included. During a migration it receives keys, and publishes their
/// notices, before its first slot is assigned.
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
    use super::super::node::Node;
    use super::super::topology::Shard;
    use super::*;

    #[test]
    fn a_redirect_finds_its_node_by_ip_or_hostname_when_all_share_a_port() {
        let seed = Client::open("redis://seed").unwrap();
        let shard = |line| {
            let Primary { id, client, slots, ip_address } = parse_primary(line, &seed).unwrap();
            Shard { node: Arc::new(Node::new(id, client)), slots, ip_address }
        };
        let shards = Shards(vec![
            shard("a 10.0.0.1:6379@16379,a.test master - 0 0 1 connected 0-99"),
            shard("b 110.0.0.1:6379@16379,b.test master - 0 0 2 connected 100-16383"),
        ]);
        let found =
            ["10.0.0.1:6379", "b.test:6379", ":6379"].map(|address| shards.node_at(address).map(|node| &*node.id));
        assert_eq!(found, [Some("a"), Some("b"), None]);
    }
}
