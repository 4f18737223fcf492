//! The shared store on Redis: one server, Sentinel or Cluster.
//!
//! The `redis` crate gives the connections. Routing is ours, because its Cluster client has no
//! breaker per shard and its Sentinel client does not fail over.

mod invalidate;
mod layout;
mod node;
mod read;
mod route;
mod script;
mod settings;
mod subscription;
mod topology;
mod trouble;

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use tokio::sync::{Notify, Semaphore, watch};

use self::layout::Layout;
use self::node::Link;
use self::script::{LOCK, RELEASE, RENEW};
use self::settings::Deployment;
pub(crate) use self::settings::{Tls, Urls};
use self::subscription::State;
use self::topology::{Map, Topology};
use self::trouble::{Trouble, within};
use super::{Commit, KeyId, Listener, Outage, OutageKind, Read, Release, Remote, Reply};
use crate::error::Error;
use crate::key::Token;
use crate::observe::Throttle;
use crate::remote::Connection;
use crate::remote::Notice;
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::{FIRST_BACKOFF, LONGEST_BACKOFF};
use crate::time::{Millis, Tick};

/// Settings that have been checked.
pub(crate) struct Target(Deployment);

impl Target {
    pub fn new(urls: &Urls, tls: &Tls) -> Result<Self, Error> {
        Deployment::new(urls, tls).map(Self)
    }

    pub fn open(
        self,
        namespace: String,
        deadline: Duration,
        heartbeat: Duration,
        inbox: Weak<dyn Listener>,
        driver: Driver,
    ) -> Redis {
        let layout = Layout {
            namespace,
            database: self.0.template().get_connection_info().redis_settings().db(),
            pod: Token::new(),
            is_cluster: matches!(self.0, Deployment::Cluster { .. }),
        };
        Redis(Arc::new(Shared {
            deployment: self.0,
            layout,
            deadline,
            heartbeat,
            inbox,
            topology: watch::Sender::new(Topology::Unknown),
            rediscover: Notify::new(),
            in_flight: Semaphore::new(route::MOST_IN_FLIGHT),
            has_settled: AtomicBool::new(false),
            refusals: Throttle::default(),
            supervisor: Singleton::default(),
            tasks: Tasks::new(driver),
        }))
    }
}

pub(crate) struct Redis(Arc<Shared>);

impl Drop for Redis {
    fn drop(&mut self) {
        self.0.tasks.stop.cancel();
    }
}

struct Shared {
    deployment: Deployment,
    layout: Layout,
    deadline: Duration,
    heartbeat: Duration,
    inbox: Weak<dyn Listener>,
    topology: watch::Sender<Topology>,
    rediscover: Notify,
    in_flight: Semaphore,
    /// Whether the first attempt to connect has ended, one way or the other.
    has_settled: AtomicBool,
    refusals: Throttle,
    supervisor: Singleton,
    tasks: Tasks,
}

impl Shared {
    fn with_inbox(&self, deliver: impl FnOnce(&dyn Listener)) {
        if let Some(inbox) = self.inbox.upgrade() {
            deliver(&*inbox);
        }
    }

    fn map(&self) -> Option<Arc<Map>> {
        if let Topology::Known(map) = &*self.topology.borrow() { Some(Arc::clone(map)) } else { None }
    }

    fn note_heard(&self) {
        let heard = self.map().and_then(|map| map.nodes().map(|node| node.subscription.heard_until.get()).min());
        self.with_inbox(|inbox| inbox.heard(heard.unwrap_or(Tick::LONG_AGO)));
    }

    /// The supervisor has ended, at shutdown or with its runtime.
    fn forget_topology(&self) {
        self.topology.send_replace(Topology::Unknown);
        self.has_settled.store(false, SeqCst);
    }

    fn give_up_on_topology(&self) -> Trouble {
        let trouble = Trouble { reason: "no sentinel or Cluster node answered in time".into(), is_denial: false };
        self.topology.send_if_modified(|topology| {
            let is_unknown = matches!(topology, Topology::Unknown);
            if is_unknown {
                *topology = Topology::Failed(trouble.clone());
            }
            is_unknown
        });
        trouble
    }

    async fn settle(&self) {
        let first_attempts = async {
            for node in self.known_map().await.iter().flat_map(|map| map.nodes()).cloned().collect::<Vec<_>>() {
                if node.connection().await.is_ok() {
                    _ = node.subscription.state.subscribe().wait_for(|state| !matches!(state, State::Opening)).await;
                }
            }
        };
        if within(self.deadline, first_attempts).await.is_none() {
            // The call that follows has had its wait.
            self.give_up_on_topology();
            for node in self.map().iter().flat_map(|map| map.nodes()) {
                node.replace_link(None, Link::Down(Trouble::silence(&node.client)));
            }
        }
        self.has_settled.store(true, SeqCst);
    }
}

#[async_trait]
impl Remote for Redis {
    fn start(&self) {
        self.0.supervisor.ensure(&self.0.tasks, || topology::supervise(Arc::clone(&self.0)));
    }

    async fn ready(&self) {
        self.start();
        if !self.0.has_settled.load(SeqCst) {
            Box::pin(self.0.settle()).await;
        }
    }

    fn is_ready(&self) -> bool {
        self.0.has_settled.load(SeqCst)
    }

    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        self.0.read(read).await
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<bool, Outage> {
        self.0.commit(commit).await
    }

    async fn lock(&self, key: &KeyId, token: Token, lease: Millis) -> Result<Result<(), Millis>, Outage> {
        let (shared, entry) = (&self.0, self.0.layout.entry(key));
        let keys = [entry.lock()];
        let remaining = shared.run(&LOCK, entry.slot, &keys, |command, node| {
            command.arg(token.to_string()).arg(lease).arg(shared.layout.wakes(&node.id));
        });
        Ok(Option::map_or(remaining.await?, Ok(()), Err))
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        let entry = self.0.layout.entry(key);
        let wait_chain = Vec::from_iter(wait_chain.iter().map(Token::to_string)).join(",");
        let keys = [entry.lock()];
        let renewed = self.0.run(&RENEW, entry.slot, &keys, |command, _| {
            command.arg(token.to_string()).arg(lease).arg(&wait_chain);
        });
        renewed.await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        let entry = self.0.layout.entry(key);
        let field = if let Release::NoValue { field } = outcome { field.as_str() } else { "" };
        self.0
            .run(&RELEASE, entry.slot, &[entry.value(), entry.lock(), entry.outcome()], |command, _| {
                command.arg(token.to_string()).arg(field).arg(FIRST_BACKOFF).arg(LONGEST_BACKOFF);
            })
            .await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<(), Outage> {
        self.0.invalidate(notice).await
    }

    async fn catch_up(&self) -> bool {
        self.ready().await;
        let Some(map) = self.0.map().filter(|map| map.nodes().all(|node| matches!(*node.link.borrow(), Link::Up(..))))
        else {
            return false;
        };
        let answers = within(self.0.deadline, join_all(map.nodes().map(|node| node.subscription.catch_up()))).await;
        answers.is_some_and(|answers| !answers.contains(&false))
    }

    fn connection(&self) -> Connection {
        self.start();
        let map = match &*self.0.topology.borrow() {
            _ if self.0.tasks.stop.is_cancelled() => return Connection::ShutDown,
            Topology::Unknown => return Connection::Connecting,
            Topology::Failed(trouble) => return trouble.clone().into(),
            Topology::Known(map) => Arc::clone(map),
        };
        let states = map.nodes().map(|node| match (&*node.link.borrow(), &*node.subscription.state.borrow()) {
            (Link::Down(trouble), _) | (Link::Up(..), State::Down(trouble)) => trouble.clone().into(),
            (Link::Connecting, State::Opening | State::Down(_)) | (_, State::Opening) => Connection::Connecting,
            (_, State::Up(_)) => Connection::Connected,
        });
        let gravity = |state: &Connection| match state {
            Connection::Denied { .. } => 3,
            Connection::Unreachable { .. } => 2,
            Connection::Connecting => 1,
            _ => 0,
        };
        states.max_by_key(gravity).unwrap_or(Connection::Connecting)
    }

    fn outage(&self) -> Option<Outage> {
        let reason = match &*self.0.topology.borrow() {
            Topology::Unknown if self.0.tasks.stop.is_cancelled() => "the cache is shut down".into(),
            Topology::Unknown => return None,
            Topology::Failed(trouble) => Arc::clone(&trouble.reason),
            Topology::Known(map) => {
                let mut reason = None;
                for node in map.nodes() {
                    let Link::Down(trouble) = &*node.link.borrow() else { return None };
                    reason = Some(Arc::clone(&trouble.reason));
                }
                reason?
            }
        };
        Some(OutageKind::NotSent.because(reason))
    }

    fn open_breakers(&self) -> usize {
        match &*self.0.topology.borrow() {
            Topology::Known(map) => map.nodes().filter(|node| matches!(*node.link.borrow(), Link::Down(_))).count(),
            Topology::Failed(_) => 1,
            Topology::Unknown => 0,
        }
    }

    async fn shutdown(&self) {
        self.0.tasks.shutdown().await;
    }
}
