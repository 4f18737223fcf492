//! Three pods, their store and their database.

use std::any::Any;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Context;
use test_servers::{Cluster, Memcached, Moto, Postgres, Process, Proxy, Redis};

use crate::client::CLIENTS;
use crate::pod::{Store, Way};

/// What each pod's round trips to the store take longer, in milliseconds.
const DISTANCES: [u64; 3] = [0, 5, 20];

pub struct Fleet {
    pub addresses: Vec<String>,
    _pods: Vec<Process>,
    _proxies: Vec<Proxy>,
    _servers: Box<dyn Any>,
}

impl Fleet {
    pub async fn start(store: Store, way: Way) -> anyhow::Result<Self> {
        let database = Postgres::start();
        database.run(&format!(
            "CREATE TABLE items (id int PRIMARY KEY, version bigint NOT NULL DEFAULT 0);
             INSERT INTO items SELECT generate_series(0, {CLIENTS})"
        ));
        if way == Way::Follow {
            cache_postgres::install(database.url()).await?;
            database.run("SELECT cache.watch('items', 'item:{id}')");
        }
        let redis = (store == Store::Redis).then(Redis::start);
        let cluster = (store == Store::Cluster).then(Cluster::start);
        let memcached = Vec::from_iter((0..2).filter(|_| store == Store::Memcached).map(|_| Memcached::start()));
        #[cfg(feature = "dynamodb")]
        let moto = (store == Store::Dynamodb).then(Moto::start);
        let directory = tempfile::tempdir()?;

        let (mut addresses, mut pods, mut proxies) = (Vec::new(), Vec::new(), Vec::new());
        for distance in DISTANCES {
            let path = match (&redis, &cluster) {
                (Some(redis), _) => vec![Proxy::to(redis.port).await],
                (_, Some(cluster)) => Proxy::to_cluster(cluster).await,
                (None, None) => Vec::new(),
            };
            path.iter().for_each(|proxy| proxy.set_delay(Duration::from_millis(distance)));
            let url = match store {
                Store::Redis | Store::Cluster => path[0].url(),
                Store::Postgres => database.url(),
                Store::Sqlite => directory.path().join("cache.db").display().to_string(),
                Store::Memcached => Vec::from_iter(memcached.iter().map(Memcached::url)).join(","),
                #[cfg(feature = "dynamodb")]
                Store::Dynamodb => moto.iter().map(Moto::url).collect(),
            };
            let mut command = Command::new(std::env::current_exe()?);
            command.envs(Moto::ENVIRONMENT).arg("pod").args([
                format!("{store:?}"),
                format!("{way:?}"),
                url,
                database.url(),
            ]);
            let mut pod =
                Process::spawn(command.arg(distance.to_string()).stdin(Stdio::piped()).stdout(Stdio::piped()));
            let output = pod.0.stdout.as_mut().expect("it is piped");
            addresses.push(BufReader::new(output).lines().next().context("a pod did not start")??);
            pods.push(pod);
            proxies.extend(path);
        }
        let _servers = Box::new((database, redis, cluster, memcached, directory));
        #[cfg(feature = "dynamodb")]
        let _servers = Box::new((_servers, moto));
        Ok(Self { addresses, _pods: pods, _proxies: proxies, _servers })
    }
}
