//! The shared store on Redis: one server, Sentinel or Cluster.
//!
//! The `redis` crate provides the connections. Routing is ours, because its Cluster client has no
//! circuit breaker per shard and its Sentinel client does not fail over.
//!
//! The files depend one way, from the top of this list down:
//!
//! - [`read`], [`states`], [`lease`] and [`invalidate`] turn each operation into calls of a Lua [`script`].
//! - The [`router`] sends a call to the right primary, within the deadline.
//! - The [`supervisor`] is the background task. It finds the primaries by [`discovery`], and keeps
//!   a connection and a [`subscriber`] running for each.
//! - The [`topology`] is the state that those two share: which [`node`] serves which slots.
//! - [`subscription`], [`connect`], [`error`], [`layout`] and [`settings`] are their building blocks.

mod connect;
mod discovery;
mod error;
mod invalidate;
mod layout;
mod lease;
mod node;
mod read;
mod router;
mod script;
mod settings;
mod states;
mod subscriber;
mod subscription;
mod supervisor;
mod topology;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;

use self::layout::Layout;
use self::router::Router;
use self::settings::Deployment;
pub(crate) use self::settings::{Tls, Urls};
use self::subscriber::Subscriber;
use self::supervisor::Supervisor;
use self::topology::Topology;
use super::{
    Change, Citation, Commit, Committed, Connection, Dependency, KeyId, Listener, Notice, Outage, Read, Release,
    Remote, Reply, Version,
};
use crate::error::Error;
use crate::key::Token;
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::Millis;

/// Connection settings that have been validated.
pub(crate) struct Target(Deployment);

impl Target {
    pub fn new(urls: &Urls, tls: &Tls) -> Result<Self, Error> {
        Deployment::new(urls, tls).map(Self)
    }

    /// Makes the client. It connects when it is first started.
    pub fn open(
        self,
        namespace: String,
        deadline: Duration,
        heartbeat: Duration,
        listener: Weak<dyn Listener>,
        driver: Driver,
    ) -> Redis {
        let deployment = self.0;
        let layout = Layout {
            namespace,
            database: deployment.template().get_connection_info().redis_settings().db(),
            pod: Token::new(),
            is_cluster: matches!(deployment, Deployment::Cluster { .. }),
        };
        let tasks = Tasks::new(driver);
        let topology = Arc::new(Topology::new(tasks.stop.clone()));
        let subscriber = Subscriber::new(layout.clone(), heartbeat, listener, Arc::clone(&topology));
        let supervisor = Supervisor::new(deployment, layout.clone(), deadline, Arc::clone(&topology), subscriber);
        Redis {
            router: Router::new(layout, deadline, Arc::clone(&topology)),
            topology,
            supervisor: Arc::new(supervisor),
            supervisor_task: Singleton::default(),
            tasks,
        }
    }
}

pub(crate) struct Redis {
    router: Router,
    topology: Arc<Topology>,
    supervisor: Arc<Supervisor>,
    supervisor_task: Singleton,
    tasks: Tasks,
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

#[async_trait]
impl Remote for Redis {
    fn start(&self) {
        self.supervisor_task.ensure(&self.tasks, || Arc::clone(&self.supervisor).run());
    }

    async fn ready(&self) {
        self.start();
        if !self.topology.is_ready() {
            Box::pin(self.topology.wait_until_ready(self.router.deadline())).await;
        }
    }

    fn is_ready(&self) -> bool {
        self.topology.is_ready()
    }

    async fn read(&self, read: &Read<'_>) -> Result<Reply, Outage> {
        read::read(&self.router, read).await
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<Committed, Outage> {
        read::commit(&self.router, commit).await
    }

    async fn versions(&self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage> {
        states::versions(&self.router, dependencies, keep).await
    }

    async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage> {
        states::changes(&self.router, citations).await
    }

    async fn lock(&self, key: &KeyId, token: Token, lease: Millis) -> Result<Result<(), Millis>, Outage> {
        lease::lock(&self.router, key, token, lease).await
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        lease::renew(&self.router, key, token, lease, wait_chain).await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        lease::release(&self.router, key, token, outcome).await
    }

    async fn invalidate(&self, notice: &Notice) -> Result<(), Outage> {
        invalidate::invalidate(&self.router, notice).await
    }

    async fn catch_up(&self) -> bool {
        self.ready().await;
        self.topology.catch_up(self.router.deadline()).await
    }

    fn connection(&self) -> Connection {
        self.start();
        self.topology.connection()
    }

    fn outage(&self) -> Option<Outage> {
        self.topology.outage()
    }

    fn open_breakers(&self) -> usize {
        self.topology.open_breakers()
    }

    async fn shutdown(&self) {
        self.tasks.shutdown().await;
    }
}
