//! Three pods on one Redis and one database, and a fourth whose cache is switched off.

use std::time::{Duration, Instant};

use cache_core::{Cache, Connection, Named, Policy};
use example_publishing::database;
use sqlx::SqlitePool;
use tempfile::TempDir;
use test_servers::Redis;

use crate::pod::Pod;

/// Long, so that a busy test machine is not taken for a failure.
pub const PATIENCE: Duration = Duration::from_secs(15);

pub struct Site {
    pub pods: Vec<Pod>,
    pub uncached: Pod,
    pub db: SqlitePool,
    redis: Redis,
    _directory: TempDir,
}

impl Site {
    pub async fn start() -> Self {
        let redis = Redis::start();
        let directory = TempDir::new().unwrap();
        let db = database::open(&directory.path().join("publishing.db")).await.unwrap();

        let switched_off = Cache::default();
        switched_off.set_enabled(false);
        let uncached = Pod::new(db.clone(), switched_off);

        let mut site = Self { pods: Vec::new(), uncached, db, redis, _directory: directory };
        for _ in 0..3 {
            let pod = site.new_pod(site.db.clone()).await;
            site.pods.push(pod);
        }
        site
    }

    pub async fn new_pod(&self, db: SqlitePool) -> Pod {
        let cache = Cache::builder().redis(self.redis.url()).redis_timeout(PATIENCE).build().unwrap();
        eventually("the pod connects", async || matches!(cache.health().connection(), Connection::Connected)).await;
        Pod::new(db, cache)
    }

    /// Returns once every pod has handled the notices of what `writer` has invalidated so far. Notices
    /// arrive in order, so it sends one more, and watches an entry of each pod vanish.
    pub async fn hear(&self, writer: &Pod) {
        for pod in &self.pods {
            let store_marker = async || {
                marker(pod).get_or_load(&(), || async { anyhow::Ok(()) }).await.unwrap();
                has_marker(pod).await
            };
            eventually("the marker is stored", store_marker).await;
        }
        marker(writer).invalidate(&()).await.unwrap();
        for pod in &self.pods {
            eventually("the notice arrives", async || !has_marker(pod).await).await;
        }
    }
}

fn marker(pod: &Pod) -> Named<(), ()> {
    pod.cache.named_local("marker", Policy::new(Duration::from_secs(3600)))
}

async fn has_marker(pod: &Pod) -> bool {
    marker(pod).peek(&()).await.unwrap().is_some()
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
