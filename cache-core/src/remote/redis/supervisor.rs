//! The background task that keeps the topology up to date, and runs a task for each primary.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join;
use redis::RedisResult;
use tokio::time::{sleep, timeout};
use tokio_util::task::AbortOnDropHandle;
use tracing::instrument::WithSubscriber;

use super::claim;
use super::connect::{CONNECT_TIMEOUT, attempt};
use super::discovery::{Discovery, Primary};
use super::endpoint::Endpoint;
use super::error::{ErrorLog, ServerError};
use super::lanes::{Lane, Lanes};
use super::layout::Layout;
use super::node::Node;
use super::probe::connect_and_probe;
use super::settings::Deployment;
use super::subscriber::{Subscriber, Timing};
use super::timeline::Timeline;
use super::topology::{Shard, Shards, Topology};

const REFRESH_INTERVAL: Duration = Duration::from_secs(1);

/// The shortest time between two discoveries, however many calls ask for one.
const MIN_REFRESH_INTERVAL: Duration = Duration::from_millis(50);

pub(super) struct Supervisor {
    deployment: Deployment,
    layout: Layout,
    timing: Timing,
    topology: Arc<Topology>,
    timeline: Arc<Timeline>,
    subscriber: Subscriber,
}

/// A node, with the task that keeps it connected and subscribed.
struct RunningNode {
    node: Arc<Node>,
    _task: AbortOnDropHandle<()>,
}

impl Supervisor {
    pub fn new(
        deployment: Deployment,
        layout: Layout,
        timing: Timing,
        topology: Arc<Topology>,
        timeline: Arc<Timeline>,
        subscriber: Subscriber,
    ) -> Self {
        Self { deployment, layout, timing, topology, timeline, subscriber }
    }

    /// This future owns every node's task and connections, so dropping it ends them all.
    pub async fn run(self: Arc<Self>) {
        let _reset = scopeguard::guard(&self.topology, |topology| topology.reset());
        let mut running = Vec::new();
        let mut discovery = Discovery::default();
        let errors = ErrorLog::default();
        loop {
            match discovery.find_primaries(&self.deployment, &self.layout, self.topology.shards()).await {
                Ok(primaries) => {
                    errors.clear();
                    self.update_nodes(primaries, &mut running);
                }
                Err(error) if running.is_empty() => {
                    errors.report(&error, "the cache goes on without it");
                    self.topology.set_failed(error);
                }
                Err(error) => errors.report(&error, "a failover would go unnoticed"),
            }
            if matches!(self.deployment, Deployment::Single(_) | Deployment::Proxy(_)) {
                // A single server has no failover to watch for, but its task must keep running.
                return std::future::pending().await;
            }
            sleep(MIN_REFRESH_INTERVAL).await;
            _ = timeout(REFRESH_INTERVAL - MIN_REFRESH_INTERVAL, self.topology.refresh_requested()).await;
        }
    }

    /// Keeps the nodes that are still primaries, starts the new ones and stops the rest.
    fn update_nodes(self: &Arc<Self>, primaries: Vec<Primary>, running: &mut Vec<RunningNode>) {
        let mut previous = std::mem::take(running);
        let mut shards = Vec::new();
        for Primary { id, endpoint, slots, ip_address } in primaries {
            let is_same = |old: &RunningNode| old.node.id == id && old.node.endpoint.address == endpoint.address;
            let current = match previous.iter().position(is_same) {
                Some(index) => previous.swap_remove(index),
                None => self.start_node(id, endpoint, &slots),
            };
            current.node.set_slots(&slots);
            shards.push(Shard { node: Arc::clone(&current.node), slots, ip_address });
            running.push(current);
        }
        for retired in &previous {
            retired.node.retire();
            // Its subscription ends here, perhaps with notices that were never delivered.
            self.subscriber.report_gap();
        }
        self.topology.set_shards(Shards(shards));
    }

    fn start_node(self: &Arc<Self>, id: String, endpoint: Endpoint, slots: &[RangeInclusive<u16>]) -> RunningNode {
        let node = Arc::new(Node::new(id, endpoint));
        node.set_slots(slots);
        let task = Arc::clone(self).run_node(Arc::clone(&node));
        let task = tokio::spawn(task.with_current_subscriber());
        RunningNode { node, _task: AbortOnDropHandle::new(task) }
    }

    async fn run_node(self: Arc<Self>, node: Arc<Node>) {
        tokio::join!(
            node.keep_connected(|| self.connect(&node)),
            self.subscriber.keep_subscribed(&node),
            self.subscriber.watch_generation(&node),
            self.timeline.keep_noting(&node, self.timing.heartbeat),
            self.keep_claiming(&node),
        );
    }

    /// Opens the connections for commands, and makes the checks that must come before their first call.
    async fn connect(&self, node: &Node) -> Result<Lanes, ServerError> {
        let lanes = connect_and_probe(&node.endpoint, &self.layout, node.probe_slot(), self.timing.deadline).await?;
        let checks = try_join(self.timeline.check(node, &lanes.urgent), self.claim(node, &lanes.urgent, true));
        attempt(&node.endpoint, self.timing.deadline.max(CONNECT_TIMEOUT), checks).await?;
        Ok(lanes)
    }

    /// Other calls find out if the connection is broken, so its errors are passed over.
    async fn keep_claiming(&self, node: &Node) {
        loop {
            sleep(claim::RENEWAL_INTERVAL).await;
            if let Ok((link, lanes)) = node.connection().await {
                tokio::select! {
                    _ = self.claim(node, &lanes.urgent, false) => {}
                    () = node.link_changed(Some(link)) => {}
                }
            }
        }
    }

    async fn claim(&self, node: &Node, lane: &Lane, is_new: bool) -> RedisResult<()> {
        if node.serves(self.layout.claim().0)
            && self.topology.claim.renew(&node.endpoint, lane, &self.layout, is_new).await?
        {
            tracing::info!("the pods that connected in another way are gone, so the cache uses Redis");
            self.subscriber.report_gap();
        }
        Ok(())
    }
}
