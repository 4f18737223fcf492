//! The servers that the pods share, and the faults that a run does to it.

use std::collections::BTreeSet;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, bail};
use test_servers::{Cluster, Flow, Hosted, Memcached, Moto, Proxy, Redis, Rules, Sentinel, wait_for};
use tokio::runtime::{Builder, Runtime};

use crate::databases::{PooledPostgres, SqliteFile, inflict_on_memcached, inflict_on_moto};
use crate::event::now;
use crate::faults::{Deployment, Fault, Rewind};
use crate::pod::{PASSWORD_KEY, USER};

/// The first pods reach a single server through a proxy each, as at a managed endpoint, and the rest ask Sentinel.
pub const PROXIED: usize = 2;

/// A key in slot 0, which has the versions of the names that entries inherit.
const IN_FIRST_SLOT: &str = "3560";

const SLOTS_TO_MOVE: usize = 20;
const DIGEST_LENGTH: usize = 64;

pub enum Servers {
    Single(Box<Single>),
    Cluster(Cluster),
    Hosted(Hosted),
    Followed(Box<Single>, Box<PooledPostgres>),
    Postgres(Box<PooledPostgres>),
    Sqlite(SqliteFile),
    Memcached(Box<[Memcached; 2]>),
    Dynamodb(Moto),
}

pub struct Single {
    proxies: Vec<Proxy>,
    redis: Sentinel,
    _runtime: Runtime,
}

impl Servers {
    /// Pods get a single server's password from `vault`.
    pub fn start(deployment: Deployment, vault: &Redis) -> anyhow::Result<Self> {
        Ok(match deployment {
            Deployment::Single => Self::Single(Box::new(Single::start(vault)?)),
            Deployment::Cluster => Self::Cluster(Cluster::start()),
            Deployment::Hosted => Self::Hosted(Hosted::start(Rules::ELASTICACHE_SERVERLESS)),
            Deployment::Followed => {
                let database = PooledPostgres::start();
                database.server.run(cache_postgres::FOLLOW_SQL);
                database.server.run(&crate::writer::schema());
                Self::Followed(Box::new(Single::start(vault)?), Box::new(database))
            }
            Deployment::Postgres => Self::Postgres(Box::new(PooledPostgres::start())),
            Deployment::Sqlite => Self::Sqlite(SqliteFile::new()?),
            Deployment::Memcached => Self::Memcached(Box::new([Memcached::start(), Memcached::start()])),
            Deployment::Dynamodb => Self::Dynamodb(Moto::start()),
        })
    }

    /// The arguments that tell the pod at this place how to connect.
    pub fn arguments_for(&self, place: usize) -> [String; 2] {
        match self {
            Self::Single(single) | Self::Followed(single, _) => match single.proxies.get(place) {
                Some(proxy) => ["direct".to_owned(), proxy.url()],
                None => ["sentinel".to_owned(), single.redis.sentinel.url()],
            },
            Self::Cluster(cluster) => ["cluster".to_owned(), cluster.urls().join(",")],
            Self::Hosted(service) => ["proxy".to_owned(), service.url()],
            Self::Postgres(database) => ["postgres".to_owned(), database.url_for(place)],
            Self::Sqlite(file) => ["sqlite".to_owned(), file.path().display().to_string()],
            Self::Memcached(nodes) => ["memcached".to_owned(), nodes.each_ref().map(Memcached::url).join(",")],
            Self::Dynamodb(moto) => ["dynamodb".to_owned(), moto.url()],
        }
    }

    pub fn followed(&self) -> Option<&PooledPostgres> {
        if let Self::Followed(_, database) = self { Some(database) } else { None }
    }

    /// Returns when the fault is over. `victim` is the place of the pod that a partition cuts off.
    pub fn inflict(
        &mut self,
        fault: Fault,
        round: usize,
        victim: Option<usize>,
        vault: &Redis,
    ) -> anyhow::Result<Rewind> {
        match self {
            Self::Single(single) => single.inflict(fault, victim, vault),
            Self::Cluster(cluster) => inflict_on_cluster(cluster, fault, round),
            Self::Hosted(service) => inflict_on_service(service, fault, round),
            Self::Followed(single, database) => match fault {
                Fault::RestartDatabase | Fault::CrashDatabase | Fault::HideLog => database.inflict(fault),
                _ => single.inflict(fault, victim, vault),
            },
            Self::Postgres(database) => database.inflict(fault),
            Self::Sqlite(file) => file.inflict(fault),
            Self::Memcached(nodes) => inflict_on_memcached(&mut nodes[round % 2], fault),
            Self::Dynamodb(moto) => inflict_on_moto(moto, fault),
        }
    }

    /// In the other stores a lease is a part of its entry, so there is no key to look for.
    pub fn has_leases_in_redis(&mut self) -> bool {
        let has_leases = |server: &Redis| !server.keys("*:lock").is_empty();
        match self {
            Self::Postgres(_) | Self::Sqlite(_) | Self::Memcached(_) | Self::Dynamodb(_) => false,
            Self::Single(single) | Self::Followed(single, _) => has_leases(single.primary()),
            Self::Cluster(cluster) => cluster.nodes.iter().any(has_leases),
            Self::Hosted(service) => service.shards.iter().any(has_leases),
        }
    }
}

impl Single {
    fn start(vault: &Redis) -> anyhow::Result<Self> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let redis = Sentinel::start();
        let proxies = (0..PROXIED).map(|_| runtime.block_on(Proxy::to(redis.servers[0].port))).collect();
        let single = Self { proxies, redis, _runtime: runtime };
        single.change_password(vault, Duration::ZERO);
        Ok(single)
    }

    /// Closes the pods' connections. They can learn the new password only after `delay`.
    fn change_password(&self, vault: &Redis, delay: Duration) {
        let password = fastrand::u64(..);
        for server in &self.redis.servers {
            server.run::<()>(&format!("ACL SETUSER {USER} on resetpass >{password} ~* &* +@all"));
            // It must outlast a restart.
            server.run::<()>("CONFIG REWRITE");
            server.run::<()>(&format!("CLIENT KILL USER {USER}"));
        }
        sleep(delay);
        vault.run::<()>(&format!("SET {PASSWORD_KEY} {password}"));
    }

    fn primary(&mut self) -> &mut Redis {
        let primary = self.redis.primary();
        &mut self.redis.servers[primary]
    }

    fn inflict(&mut self, fault: Fault, victim: Option<usize>, vault: &Redis) -> anyhow::Result<Rewind> {
        match fault {
            Fault::Restart => {
                let primary = self.primary();
                primary.process.kill();
                _ = std::fs::remove_file(primary.snapshot_path());
                sleep(Duration::from_secs(1));
                primary.restart();
            }
            Fault::Freeze => freeze(self.primary()),
            Fault::Flush => self.primary().run("FLUSHALL"),
            Fault::Partition => {
                let proxy = &self.proxies[victim.context("a partition has a victim")?];
                proxy.set_all(Flow::Held);
                sleep(Duration::from_secs(6));
                proxy.set_all(Flow::Open);
            }
            Fault::Failover => {
                self.redis.fail_over();
                let port = self.primary().port;
                for proxy in &self.proxies {
                    proxy.redirect(port);
                }
                self.redis.demote_the_other();
                return Ok(first_pod_on(self.primary()));
            }
            Fault::RestoreSnapshot => return Ok(restore_snapshot(self.primary())),
            Fault::MoveAddress => {
                self.redis.fail_over();
                let port = self.primary().port;
                for proxy in &self.proxies {
                    proxy.move_to(port);
                }
                // Pods have this long to follow. The old primary goes on until the sentinel demotes it, after 8 s.
                let followed_by = now() + Duration::from_secs(3);
                let rewind = first_pod_on(self.primary());
                sleep(followed_by.saturating_sub(now()));
                return Ok(rewind);
            }
            Fault::ExpireCredentials => self.change_password(vault, Duration::from_secs(3)),
            _ => bail!("{fault:?} is no fault of a single server"),
        }
        Ok(None)
    }
}

fn inflict_on_cluster(cluster: &mut Cluster, fault: Fault, round: usize) -> anyhow::Result<Rewind> {
    // Slot 0 moves on by one node in each round. Counting by two hits its node in some rounds and not in others.
    let index = 2 * round % cluster.nodes.len();
    let node = &mut cluster.nodes[index];
    match fault {
        Fault::FreezeNode => freeze(node),
        Fault::FlushNode => node.run("FLUSHALL"),
        Fault::MoveSlots => move_busy_slots(cluster)?,
        Fault::RestoreSnapshot => return Ok(restore_snapshot(node)),
        _ => bail!("{fault:?} is no fault of a Cluster"),
    }
    Ok(None)
}

fn inflict_on_service(service: &Hosted, fault: Fault, round: usize) -> anyhow::Result<Rewind> {
    match fault {
        Fault::FreezeNode => freeze(&service.shards[round % service.shards.len()]),
        Fault::Flush => service.shards.iter().for_each(|shard| shard.run("FLUSHALL")),
        _ => bail!("{fault:?} is no fault of a hosted service"),
    }
    Ok(None)
}

fn restore_snapshot(server: &mut Redis) -> Rewind {
    wait_for("a snapshot", || server.try_run::<()>("SAVE").is_ok());
    sleep(Duration::from_secs(1));
    server.restart();
    // A Cluster node refuses every command on keys for its first two seconds.
    let is_up = || !server.try_run::<String>("CLUSTER INFO").is_ok_and(|info| info.contains("cluster_state:fail"));
    wait_for("the server to take commands", is_up);
    first_pod_on(server)
}

/// Waits until a pod has subscribed there.
fn first_pod_on(server: &Redis) -> Rewind {
    wait_for("a pod to reach the server", || !server.run::<Vec<String>>("PUBSUB CHANNELS *:pod:*").is_empty());
    Some(now())
}

fn freeze(server: &Redis) {
    server.process.pause();
    sleep(Duration::from_secs(3));
    server.process.resume();
}

/// Moves slot 0 to the next node, and with it slots of keys and tags that are being invalidated.
fn move_busy_slots(cluster: &Cluster) -> anyhow::Result<()> {
    let has_first_slot = |node: &Redis| node.try_run::<bool>(&format!("EXISTS {IN_FIRST_SLOT}")).is_ok();
    let from = cluster.nodes.iter().position(has_first_slot).context("no node serves slot 0")?;
    let to = (from + 1) % cluster.nodes.len();
    for slot in busy_slots(cluster, from)? {
        cluster.move_slot(slot, from, to, || sleep(Duration::from_millis(30)));
    }
    Ok(())
}

/// Most slots are idle, so this listens to the node's notices. A key's or a tag's digest gives its slot.
fn busy_slots(cluster: &Cluster, node: usize) -> anyhow::Result<BTreeSet<u16>> {
    let server = &cluster.nodes[node];
    let mut connection = server.connect()?;
    let mut notices = connection.as_pubsub();
    notices.psubscribe(format!("*:{}:notices", cluster.id(node)))?;
    let mut slots = BTreeSet::from([0]);
    while slots.len() < SLOTS_TO_MOVE {
        let notice: String = notices.get_message()?.get_payload()?;
        if let Some(digest) = notice.split(' ').find(|word| word.len() == DIGEST_LENGTH) {
            slots.insert(server.run(&format!("CLUSTER KEYSLOT {digest}")));
        }
    }
    Ok(slots)
}
