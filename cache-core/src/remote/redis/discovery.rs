//! Finds the primaries by asking sentinels or Cluster nodes.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use redis::FromRedisValue;
use tokio::time::sleep;

use super::connect::attempt;
use super::endpoint::Endpoint;
use super::error::ServerError;
use super::lanes::Lane;
use super::layout::{Layout, SLOTS};
use super::settings::Deployment;
use super::topology::Shards;

const QUERY_TIMEOUT: Duration = Duration::from_millis(500);

/// Each source is asked this long after the one before, so that a silent one does not delay the rest.
const STAGGER: Duration = Duration::from_millis(50);

/// The id of the only primary outside a Cluster.
const SINGLE_NODE_ID: &str = "0";

/// The id is part of the channels' names. Its braces keep them on one shard, so messages stay in order.
const PROXY_NODE_ID: &str = "{0}";

pub(super) struct Primary {
    pub id: String,
    pub endpoint: Endpoint,
    pub slots: Vec<RangeInclusive<u16>>,
    /// The IP address and port. It is empty outside a Cluster.
    pub ip_address: String,
}

impl Primary {
    fn single(id: &str, endpoint: Endpoint) -> Self {
        Self { id: id.to_owned(), endpoint, slots: vec![0..=SLOTS - 1], ip_address: String::new() }
    }
}

#[derive(Clone, Copy)]
enum Question<'a> {
    /// For a sentinel. The endpoint's host is the name that sentinels know the primary by.
    PrimaryCalled(&'a Endpoint),
    ClusterNodes(&'a Layout),
}

/// Keeps asking the same source, a sentinel or a Cluster node, for as long as it answers.
#[derive(Default)]
pub(super) struct Discovery {
    connection: Option<(Endpoint, Lane)>,
    /// Rotates the source that is asked first.
    first_source: usize,
}

impl Discovery {
    pub async fn find_primaries(
        &mut self,
        deployment: &Deployment,
        layout: &Layout,
        known: Option<Arc<Shards>>,
    ) -> Result<Vec<Primary>, ServerError> {
        let known_nodes = || known.iter().flat_map(|shards| shards.nodes());
        // The source may be in the same network partition as the failed primary, and would then
        // never learn of the failover. So ask another.
        if known_nodes().any(|node| node.is_down()) {
            self.connection = None;
        }
        match deployment {
            Deployment::Single(endpoint) => Ok(vec![Primary::single(SINGLE_NODE_ID, endpoint.clone())]),
            Deployment::Proxy(endpoint) => Ok(vec![Primary::single(PROXY_NODE_ID, endpoint.clone())]),
            Deployment::Sentinel { sentinels, primary } => self.ask(sentinels, Question::PrimaryCalled(primary)).await,
            Deployment::Cluster { seeds } => {
                let mut sources: Vec<_> =
                    known_nodes().filter(|node| node.is_up()).map(|node| node.endpoint.clone()).collect();
                if sources.is_empty() {
                    sources.extend(seeds.iter().cloned());
                    sources.extend(known_nodes().map(|node| node.endpoint.clone()));
                }
                self.ask(&sources, Question::ClusterNodes(layout)).await
            }
        }
    }

    /// Asks the source that answered last time. If that fails, takes the first good answer of any.
    async fn ask(&mut self, sources: &[Endpoint], question: Question<'_>) -> Result<Vec<Primary>, ServerError> {
        if let Some((source, lane)) = &self.connection
            && let Ok(primaries) = question.ask(source, lane).await
        {
            return Ok(primaries);
        }
        self.connection = None;
        self.first_source = self.first_source.wrapping_add(1);
        let rotated = sources.iter().cycle().skip(self.first_source % sources.len()).take(sources.len());
        let mut attempts = Vec::new();
        for (rank, source) in (0..).zip(rotated) {
            attempts.push(Box::pin(async move {
                sleep(STAGGER * rank).await;
                let lane = Lane::open(source).await?;
                Ok::<_, ServerError>((question.ask(source, &lane).await?, source.clone(), lane))
            }));
        }
        let ((primaries, source, lane), _) = futures_util::future::select_ok(attempts).await?;
        self.connection = Some((source, lane));
        Ok(primaries)
    }
}

impl Question<'_> {
    async fn ask(self, source: &Endpoint, lane: &Lane) -> Result<Vec<Primary>, ServerError> {
        match self {
            Self::PrimaryCalled(primary) => ask_sentinel(source, lane, primary).await,
            Self::ClusterNodes(layout) => ask_cluster_node(source, lane, layout).await,
        }
    }
}

async fn query<T: FromRedisValue>(source: &Endpoint, lane: &Lane, command: &redis::Cmd) -> Result<T, ServerError> {
    attempt(source, QUERY_TIMEOUT, async { Ok(redis::from_redis_value(lane.call(command).await?)?) }).await
}

async fn ask_sentinel(sentinel: &Endpoint, lane: &Lane, primary: &Endpoint) -> Result<Vec<Primary>, ServerError> {
    let service = primary.host();
    let command = redis::cmd("SENTINEL").arg("GET-MASTER-ADDR-BY-NAME").arg(service).take();
    match query::<Option<(String, u16)>>(sentinel, lane, &command).await? {
        Some((host, port)) => Ok(vec![Primary::single(SINGLE_NODE_ID, primary.redirected(&host, port))]),
        None => Err(ServerError::new(sentinel, format_args!("this sentinel knows no primary called `{service}`"))),
    }
}

async fn ask_cluster_node(source: &Endpoint, lane: &Lane, layout: &Layout) -> Result<Vec<Primary>, ServerError> {
    let text: String = query(source, lane, redis::cmd("CLUSTER").arg("NODES")).await.map_err(|error| {
        if error.reason.contains("ERR") || error.reason.contains("ResponseError") {
            let fix = "for one server use `redis`, and for one endpoint in front of shards `redis_proxy`";
            return ServerError { reason: format!("{}; {fix}", error.reason).into(), is_denial: true };
        }
        error
    })?;
    let nodes = Vec::from_iter(text.lines().filter_map(ClusterNode::parse));
    if nodes.iter().all(|node| node.slots.is_empty()) {
        return Err(ServerError::new(source, "the Cluster has no slots assigned"));
    }
    let naming = preferred_naming(source, lane, layout, &nodes).await?.unwrap_or_else(|| naming_of(source, &nodes));
    Ok(nodes.into_iter().map(|node| node.into_primary(source, naming)).collect())
}

/// How the Cluster wants its nodes to be dialled, which is its `cluster-preferred-endpoint-type`.
#[derive(Clone, Copy)]
enum Naming {
    Ip,
    Hostname,
    /// The host that the client already uses, with the node's port.
    SameHost,
}

/// A redirect shows the choice, and needs no permission that the scripts do not need. A Cluster that
/// is down, or has one primary, gives none.
async fn preferred_naming(
    source: &Endpoint,
    lane: &Lane,
    layout: &Layout,
    nodes: &[ClusterNode<'_>],
) -> Result<Option<Naming>, ServerError> {
    let other = nodes.iter().filter(|node| !node.is_source).find_map(|node| node.slots.first());
    let Some(slots) = other else { return Ok(None) };
    let command = redis::cmd("GET").arg(layout.probe(*slots.start())).take();
    let redirect = async {
        match lane.call(&command).await {
            Err(error) if error.code() == Some("MOVED") => Ok(error.detail().map(str::to_owned)),
            Err(error) if error.code().is_none() => Err(error),
            _ => Ok(None),
        }
    };
    let redirect = attempt(source, QUERY_TIMEOUT, redirect).await?.unwrap_or_default();
    let host = redirect.split_once(' ').and_then(|(_slot, address)| address.rsplit_once(':')).map(|(host, _)| host);
    Ok(host.map(|host| match host {
        "" => Naming::SameHost,
        _ if nodes.iter().any(|node| node.ip == host) => Naming::Ip,
        _ => Naming::Hostname,
    }))
}

/// The naming that the source itself was reached by.
fn naming_of(source: &Endpoint, nodes: &[ClusterNode<'_>]) -> Naming {
    let is_only_primary = matches!(nodes, [only] if only.is_source);
    if nodes.iter().any(|node| node.ip == source.host()) {
        Naming::Ip
    } else if is_only_primary {
        Naming::SameHost
    } else {
        Naming::Hostname
    }
}

/// A primary, from a line of `CLUSTER NODES`: `id ip:port@bus[,hostname] flags … slots`.
struct ClusterNode<'a> {
    id: &'a str,
    ip: &'a str,
    port: u16,
    hostname: &'a str,
    is_source: bool,
    slots: Vec<RangeInclusive<u16>>,
}

impl<'a> ClusterNode<'a> {
    /// A primary with no slots is included. During a migration it receives keys, and publishes their
    /// notices, before its first slot is assigned.
    fn parse(line: &'a str) -> Option<Self> {
        let words: Vec<_> = line.split(' ').collect();
        let [id, endpoint, flags, _, _, _, _, _, slots @ ..] = words.as_slice() else { return None };
        let slots: Vec<_> = slots.iter().filter_map(|range| parse_slots(range)).collect();
        let has = |flag| flags.split(',').any(|other| other == flag);
        if !has("master") || has("noaddr") || has("handshake") || (slots.is_empty() && (has("fail") || has("fail?"))) {
            return None;
        }
        let (address, rest) = endpoint.split_once('@')?;
        let (ip, port) = address.rsplit_once(':')?;
        let hostname = rest.split(',').nth(1).unwrap_or_default();
        Some(Self { id, ip, port: port.parse().ok()?, hostname, is_source: has("myself"), slots })
    }

    fn into_primary(self, source: &Endpoint, naming: Naming) -> Primary {
        let choices = match naming {
            Naming::Hostname => [self.hostname, self.ip],
            Naming::Ip => [self.ip, ""],
            Naming::SameHost => ["", ""],
        };
        let host = choices.into_iter().find(|host| !host.is_empty()).unwrap_or(source.host());
        Primary {
            id: self.id.to_owned(),
            endpoint: source.redirected(host, self.port),
            slots: self.slots,
            ip_address: format!("{}:{}", self.ip, self.port),
        }
    }
}

fn parse_slots(text: &str) -> Option<RangeInclusive<u16>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok()?..=last.parse().ok()?;
    (!range.is_empty() && *range.end() < SLOTS).then_some(range)
}

#[cfg(test)]
mod tests {
    use super::super::node::Node;
    use super::super::settings::{Tls, Urls};
    use super::super::topology::Shard;
    use super::*;

    #[test]
    fn a_redirect_finds_its_node_by_ip_or_hostname_when_all_share_a_port() {
        let deployment = Deployment::new(&Urls::Single("seed".into()), &Tls::default(), None);
        let Ok(Deployment::Single(seed)) = deployment else { panic!("the URL is valid") };
        let shard = |line| {
            let primary = ClusterNode::parse(line).unwrap().into_primary(&seed, Naming::Hostname);
            let Primary { id, endpoint, slots, ip_address } = primary;
            Shard { node: Arc::new(Node::new(id, endpoint)), slots, ip_address }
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
