use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use cache_core::{Cache, Connection, Named, Policy};
use cache_sqlite::Store;
use tempfile::TempDir;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn new_path() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("cache.db");
    (directory, path)
}

pub fn run(path: &Path, sql: &str) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch(sql).unwrap();
    connection
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

pub struct Pod {
    pub cache: Cache,
    pub texts: Named<u32, String>,
}

impl Pod {
    pub async fn on(store: Store) -> Self {
        let cache = Cache::builder().store(store).store_timeout(Duration::from_secs(10)).build().unwrap();
        let texts = cache.named("text", Policy::new(HOUR).sync()).tags(|key| [format!("text:{key}")]);
        let pod = Self { cache, texts };
        pod.connected().await;
        pod
    }

    pub async fn at(path: &Path) -> Self {
        Self::on(Store::new(path).unwrap()).await
    }

    pub async fn connected(&self) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while *self.cache.health().connection() != Connection::Connected {
            assert!(Instant::now() < deadline, "the pod does not connect: {:?}", self.cache.health());
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn get(&self, key: u32, loaded: &str) -> String {
        let loaded = loaded.to_owned();
        self.texts.get_or_load(&key, || async { anyhow::Ok(loaded) }).await.unwrap()
    }
}
