use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use cache_core::{Cache, CacheBuilder, Named, Policy};
use cache_postgres::Changes;
use test_servers::Postgres;
use tokio_postgres::{Client, NoTls};

pub const HOUR: Duration = Duration::from_secs(3600);

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub async fn session(url: &str) -> Client {
    let (client, socket) = tokio_postgres::connect(url, NoTls).await.unwrap();
    tokio::spawn(socket);
    client
}

/// A server with the schema, on which this SQL has run.
pub async fn database(sql: &str) -> Postgres {
    let server = Postgres::start();
    cache_postgres::install(server.url()).await.unwrap();
    server.run(sql);
    server
}

/// A server whose table `items` is watched, and has the ids 1 to 64.
pub async fn shop() -> Postgres {
    database(
        "CREATE TABLE items (id int PRIMARY KEY, price int NOT NULL DEFAULT 0);
         INSERT INTO items SELECT generate_series(1, 64);
         SELECT cache.watch('items', 'item:{id}')",
    )
    .await
}

/// Reads the log as a pod does.
pub struct LogReader<'a> {
    server: &'a Postgres,
    position: String,
}

impl<'a> LogReader<'a> {
    pub fn new(server: &'a Postgres) -> Self {
        let mut reader = Self { server, position: "NULL, NULL".to_owned() };
        reader.read();
        reader
    }

    /// What has been logged since the last time, in order. `*` stands for the whole cache.
    pub fn read(&mut self) -> Vec<String> {
        self.server.run("SELECT cache.maintain()");
        let rows = self.server.run(&format!("SELECT kind, value FROM cache.changes({}, 100000)", self.position));
        let mut logged = BTreeSet::new();
        for (kind, value) in rows.lines().map(|row| row.split_once('|').unwrap()) {
            match kind {
                "position" => self.position = format!("'{}'", value.replace(' ', "', '")),
                "remove" => _ = logged.insert(value.to_owned()),
                "all" => _ = logged.insert("*".to_owned()),
                _ => _ = logged.insert(format!("{kind}: {value}")),
            }
        }
        logged.into_iter().collect()
    }

    #[track_caller]
    pub fn after(&mut self, sql: &str) -> Vec<String> {
        self.server.run(sql);
        self.read()
    }
}

/// A cache that follows the [`shop`].
pub struct Pod {
    pub cache: Cache,
    pub changes: Changes,
    prices: Named<u32, u32>,
}

impl Pod {
    pub async fn start(builder: CacheBuilder, url: &str) -> Self {
        let cache = builder.build().unwrap();
        let changes = cache_postgres::follow(&cache, url).await.unwrap();
        Self::new(cache, changes)
    }

    pub fn new(cache: Cache, changes: Changes) -> Self {
        let prices = cache.named("price", Policy::new(HOUR).stale(HOUR).sync()).tags(|id| [format!("item:{id}")]);
        Self { cache, changes, prices }
    }

    /// The cached price. If there is none, `loaded` becomes that.
    pub async fn price(&self, id: u32, loaded: u32) -> u32 {
        self.prices.get_or_load(&id, move || async move { anyhow::Ok(loaded) }).await.unwrap()
    }

    /// Returns once the pod has caught up, however long that takes after a fault.
    pub async fn recover(&self) {
        eventually("the pod catches up", async || self.changes.catch_up().await.is_ok()).await;
    }
}
