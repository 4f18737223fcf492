//! The shared store on Redis: one server, Sentinel, Cluster, or shards behind a proxy.
//!
//! The `redis` crate speaks the protocol. Routing is ours, because its Cluster client has no
//! circuit breaker per shard and its Sentinel client does not fail over.
//!
//! The files depend one way, from the top of this list down:
//!
//! - A [`plain_read`] finds a fresh value without a script.
//! - [`read`], [`states`], [`lease`] and [`invalidate`] turn each operation into calls of a Lua [`script`].
//!   Behind a proxy, an invalidation takes several [`steps`].
//! - [`cursors`] keeps a followed feed's position on each primary, and [`control`] the records of the control channel.
//! - A [`roll_call`] tells a writer that the other pods have heard its notices.
//! - Small calls of one kind [`gather`], and travel together.
//! - The [`router`] sends a call to the right primary.
//! - The [`supervisor`] is the background task. It finds the primaries by [`discovery`], and for each keeps
//!   connections, a [`subscriber`] and watches on its [`generation`], its [`address`] and its [`timeline`] running.
//! - The [`topology`] is the state that those two share: which [`node`] serves which slots, and whether the pod has
//!   its [`claim`] to the namespace.
//! - A node has [`lanes`], which pass a [`probe`] and must keep making [`progress`].
//! - [`settings`] and a URL's [`parameters`] become an [`endpoint`] for each server, with its [`credentials`] and TLS.
//! - [`subscription`], [`connect`], [`error`] and [`layout`] are building blocks.

mod address;
mod claim;
mod connect;
mod control;
mod cursors;
mod discovery;
mod endpoint;
mod error;
mod gather;
mod generation;
mod invalidate;
mod lanes;
mod layout;
mod lease;
mod node;
mod parameters;
mod plain_read;
mod probe;
mod progress;
mod read;
mod roll_call;
mod router;
mod script;
mod settings;
mod states;
mod steps;
mod subscriber;
mod subscription;
mod supervisor;
mod timeline;
#[cfg(feature = "tls-no-provider")]
mod tls;
mod topology;

use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;

use self::gather::Gatherer;
use self::invalidate::TagRemoval;
use self::layout::{Layout, Sharding};
use self::plain_read::PlainReads;
use self::roll_call::DueAnswers;
use self::router::Router;
use self::settings::Deployment;
pub(crate) use self::settings::{Options, Urls};
use self::subscriber::{Subscriber, Timing};
use self::supervisor::Supervisor;
use self::timeline::Timeline;
use self::topology::Topology;
use super::credentials::CredentialFeed;
use super::{
    Change, Citation, Commit, Committed, Connection, ControlStore, Cursor, Dependency, Effect, Host, Invalidated,
    KeyId, Notice, Outage, Read, Release, Remote, Reply, Roster, Version, Want,
};
use crate::error::Error;
use crate::key::{Digest, Token};
use crate::runtime::{Driver, Singleton, Tasks};
use crate::time::Millis;

/// Connection settings that have been validated.
pub(crate) struct Target {
    deployment: Deployment,
    address_check: Duration,
    credential_tasks: Option<Tasks>,
}

impl Target {
    /// Starts to ask the provider for credentials, if there is one.
    pub fn new(urls: &Urls, options: &Options) -> Result<Self, Error> {
        let feed = options.credentials.as_ref().map(|_| Arc::<CredentialFeed>::default());
        let deployment = Deployment::new(urls, &options.tls, feed.as_ref())?;
        let mut credential_tasks = None;
        if let Some((feed, provider)) = feed.zip(options.credentials.clone()) {
            // A thread of its own, since it may block the driver, and a caller's runtime may be idle.
            let tasks = Tasks::new(Driver::thread()?);
            tasks.spawn_until_stopped(feed.keep_fresh(provider));
            credential_tasks = Some(tasks);
        }
        Ok(Self { deployment, address_check: options.address_check, credential_tasks })
    }

    /// Makes the client. It connects when it is first started.
    pub fn open(
        self,
        namespace: String,
        deadline: Duration,
        heartbeat: Duration,
        Host { listener, totals }: Host,
        driver: Driver,
    ) -> Redis {
        let Self { deployment, address_check, credential_tasks } = self;
        let sharding = match deployment {
            Deployment::Single(_) | Deployment::Sentinel { .. } => Sharding::None,
            Deployment::Cluster { .. } => Sharding::Cluster,
            Deployment::Proxy(_) => Sharding::Proxy,
        };
        let layout = Layout { namespace, database: deployment.database(), pod: Token::new(), sharding };
        let tasks = Tasks::new(driver);
        let topology = Arc::new(Topology::new(tasks.stop.clone()));
        // Sentinels and Cluster nodes name each server by its own address, which does not move.
        let may_move = matches!(deployment, Deployment::Single(_) | Deployment::Proxy(_));
        let timing = Timing { heartbeat, deadline, address_check: may_move.then_some(address_check) };
        let timeline = Arc::new(Timeline::new(layout.clone(), Weak::clone(&listener)));
        let subscriber =
            Subscriber::new(layout.clone(), timing, listener, Arc::clone(&topology), Arc::clone(&timeline));
        let due_answers = Arc::clone(&subscriber.due_answers);
        let supervisor = Supervisor::new(
            deployment,
            layout.clone(),
            timing,
            Arc::clone(&topology),
            Arc::clone(&timeline),
            subscriber,
        );
        let router = Arc::new(Router::new(layout, deadline, Arc::clone(&topology), totals));
        Redis {
            plain_reads: PlainReads::new(Gatherer::new(&router, &tasks.driver)),
            citations: Gatherer::new(&router, &tasks.driver),
            renewals: Gatherer::new(&router, &tasks.driver),
            tag_removals: Gatherer::new(&router, &tasks.driver),
            router,
            topology,
            timeline,
            supervisor: Arc::new(supervisor),
            due_answers,
            background: Singleton::default(),
            tasks,
            credential_tasks,
        }
    }
}

pub(crate) struct Redis {
    router: Arc<Router>,
    plain_reads: PlainReads,
    citations: Gatherer<states::Cited>,
    renewals: Gatherer<lease::Renewal>,
    tag_removals: Gatherer<TagRemoval>,
    topology: Arc<Topology>,
    timeline: Arc<Timeline>,
    supervisor: Arc<Supervisor>,
    due_answers: Arc<DueAnswers>,
    background: Singleton,
    tasks: Tasks,
    credential_tasks: Option<Tasks>,
}

impl Redis {
    /// Runs `change`, which makes this invalidation, and has the timeline keep it.
    async fn invalidating<T, F>(&self, notice: &Notice, change: impl Fn() -> F) -> Result<T, Outage>
    where
        F: Future<Output = Result<T, Outage>>,
    {
        self.timeline.invalidating(|| async { change().await.inspect(|_| self.timeline.record([notice])) }).await?
    }

    async fn send_invalidations(&self, notices: &[Notice], wants_roll_call: bool) -> Invalidated {
        let change = || async {
            let (results, roll_call) = match TagRemoval::tags_of(self.router.layout(), notices) {
                Some(tags) => {
                    let answer = self.tag_removals.call(TagRemoval { tags, wants_roll_call }).await;
                    (vec![answer.as_ref().map(drop).map_err(Outage::clone); notices.len()], answer.ok().flatten())
                }
                None => (Box::pin(invalidate::invalidate_all(&self.router, notices)).await, None),
            };
            let confirmed = notices.iter().zip(&results).filter(|(_, result)| result.is_ok());
            self.timeline.record(confirmed.map(|(notice, _)| notice));
            (results, roll_call)
        };
        self.timeline.invalidating(change).await.unwrap_or_else(|outage| (vec![Err(outage); notices.len()], None))
    }
}

impl Drop for Redis {
    fn drop(&mut self) {
        self.tasks.stop.cancel();
    }
}

#[async_trait]
impl Remote for Redis {
    fn start(&self) {
        self.background.ensure(&self.tasks, || {
            let (router, topology) = (Arc::clone(&self.router), Arc::clone(&self.topology));
            self.tasks.spawn_until_stopped(Arc::clone(&self.due_answers).keep_sending(router, topology));
            Arc::clone(&self.supervisor).run()
        });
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
        let reply = match self.plain_reads.try_read(self.router.layout(), read).await? {
            Some(reply) => reply,
            None if read.want == Want::Replace => {
                let notice = Notice::Key(read.key.clone(), Effect::Remove);
                Box::pin(self.invalidating(&notice, || read::read(&self.router, read))).await?
            }
            // Boxed, so that a plain read does not allocate for the state of the longer way.
            None => Box::pin(read::read(&self.router, read)).await?,
        };
        self.plain_reads.note_read(&read.key.name, &reply);
        Ok(reply)
    }

    async fn commit(&self, commit: &Commit<'_>) -> Result<Committed, Outage> {
        self.plain_reads.note_size(&commit.key.name, commit.bytes.len());
        read::commit(&self.router, commit).await
    }

    async fn versions(&self, dependencies: &[Dependency], keep: Millis) -> Result<Vec<Version>, Outage> {
        states::versions(&self.router, dependencies, keep).await
    }

    async fn changes(&self, citations: &[Citation]) -> Result<Change, Outage> {
        // With shards, a slow one would hold up the values that cite nothing of it.
        if self.router.layout().is_sharded() {
            return states::changes(&self.router, citations).await;
        }
        let cited = states::Cited(citations.iter().map(|citation| citation.dependency.clone()).collect());
        states::compare(&self.router, citations, self.citations.call(cited).await?).await
    }

    async fn lock(
        &self,
        key: &KeyId,
        token: Token,
        lease: Millis,
        patience: Millis,
    ) -> Result<Result<(), Millis>, Outage> {
        lease::lock(&self.router, key, token, lease, patience).await
    }

    async fn renew(&self, key: &KeyId, token: Token, lease: Millis, wait_chain: &[Token]) -> Result<bool, Outage> {
        self.renewals.call(lease::Renewal { key: key.clone(), token, lease, wait_chain: wait_chain.to_vec() }).await
    }

    async fn release(&self, key: &KeyId, token: Token, outcome: &Release) -> Result<bool, Outage> {
        lease::release(&self.router, key, token, outcome).await
    }

    async fn invalidate_all(&self, notices: &[Notice]) -> Vec<Result<(), Outage>> {
        self.send_invalidations(notices, false).await.0
    }

    async fn invalidate_before_roll_call(&self, notices: &[Notice]) -> Invalidated {
        self.send_invalidations(notices, true).await
    }

    async fn catch_up(&self) -> bool {
        self.ready().await;
        self.topology.catch_up(self.router.deadline()).await
    }

    async fn enlist(&self, name: &str, time: Millis) -> Result<(), Outage> {
        roll_call::enlist(&self.router, name, time).await
    }

    async fn call_roll(&self, number: Option<Token>) -> Result<Roster, Outage> {
        roll_call::call(&self.router, number, &[]).await
    }

    fn time_to_answer(&self) -> Millis {
        25
    }

    async fn cursors(&self, feed: &Digest) -> Result<Vec<Cursor>, Outage> {
        cursors::read(&self.router, &self.topology, feed).await
    }

    async fn advance_cursors(&self, feed: &Digest, cursors: &[Cursor], position: &str) -> Result<(), Outage> {
        cursors::advance(&self.router, &self.topology, feed, cursors, position).await
    }

    fn session(&self) -> Option<Token> {
        // A pod's tokens only grow, so any new connection changes the greatest.
        self.topology.shards()?.nodes().filter_map(|node| node.connection_token()).max()
    }

    fn control(&self) -> &dyn ControlStore {
        self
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
        if let Some(tasks) = &self.credential_tasks {
            tasks.stop.cancel();
        }
        self.tasks.shutdown().await;
    }
}
