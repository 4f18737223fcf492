use std::collections::BTreeSet;
use std::process::Command;
use std::time::{Duration, Instant};

use cache_core::{Cache, CacheBuilder, Named, Policy};
use cache_postgres::Changes;
use test_servers::{Postgres, wait_for};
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

pub fn url_of(server: &Postgres, role: &str) -> String {
    server.url().replace("postgres@", &format!("{role}@"))
}

/// Dumps the database with these options, and restores that over it.
pub fn dump_and_restore(server: &Postgres, options: &[&str], meanwhile: impl FnOnce()) {
    let directory = tempfile::tempdir().unwrap();
    let run = |program: &str, arguments: &[&str]| {
        let mut command = Command::new(program);
        let output =
            command.args(["-d", &server.url()]).args(arguments).arg(directory.path().join("dump")).output().unwrap();
        assert!(output.status.success(), "{program}: {}", String::from_utf8_lossy(&output.stderr));
    };
    run("pg_dump", &[options, &["-Fc", "-f"]].concat());
    meanwhile();
    // A pod's poll can deadlock with it.
    wait_for("the schemas to be dropped", || {
        server.try_run("DROP SCHEMA cache, public CASCADE; CREATE SCHEMA public").is_ok()
    });
    run("pg_restore", &["--single-transaction"]);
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

    /// What has been logged since the last time, in order, without the tags of tables and keys. `*` stands for the whole cache,
    /// and `~` for all the tags of some templates.
    pub fn read(&mut self) -> Vec<String> {
        self.server.run("SELECT cache.maintain()");
        let rows = self.server.run(&format!("SELECT kind, value FROM cache.changes({}, 200000)", self.position));
        let mut logged = BTreeSet::new();
        for (kind, value) in rows.lines().map(|row| row.split_once('|').unwrap()) {
            match kind {
                "position" => self.position = format!("'{}'", value.replace(' ', "', '")),
                "remove" if value.starts_with('\u{1f}') && !value.starts_with("\u{1f}template ") => {}
                "broad" => _ = logged.insert("~".to_owned()),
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

    /// The cached price, while every load fails.
    pub async fn price_without_origin(&self, id: u32) -> Option<u32> {
        self.prices.get_or_load(&id, || async { Err(anyhow::anyhow!("the origin is down")) }).await.ok()
    }

    /// What is cached with this tag. If nothing is, `loaded` becomes that.
    pub async fn tagged(&self, tag: &str, loaded: u32) -> u32 {
        let entries = self.cache.named::<String, u32>("tagged", Policy::new(HOUR).sync()).tags(|tag| [tag.clone()]);
        entries.get_or_load(tag, move || async move { anyhow::Ok(loaded) }).await.unwrap()
    }

    /// The same for a tag that the load names.
    pub async fn late(&self, tag: &str, loaded: u32) -> u32 {
        let entries = self.cache.named::<String, u32>("late", Policy::new(HOUR).sync());
        let load = async || {
            cache_core::depends_on(tag);
            anyhow::Ok(loaded)
        };
        entries.get_or_load_borrowed(tag, load).await.unwrap()
    }

    /// Runs the SQL, and returns when the pod has applied it.
    pub async fn after(&self, server: &Postgres, sql: &str) {
        server.run(sql);
        self.changes.catch_up().await.unwrap();
    }

    /// What the doctor finds in one check.
    pub async fn doctor(&self, check: &str) -> String {
        let findings = self.cache.fleet().doctor().await.unwrap().into_iter().filter(|finding| finding.check == check);
        findings.map(|finding| format!("{:?} {}\n", finding.severity, finding.detail)).collect()
    }

    /// Returns once the pod has caught up, however long that takes after a fault.
    pub async fn recover(&self) {
        eventually("the pod catches up", async || self.changes.catch_up().await.is_ok()).await;
    }
}
