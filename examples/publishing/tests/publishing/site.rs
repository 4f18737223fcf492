//! Three pods on one Redis and one database, and a fourth whose cache is switched off.

use std::time::{Duration, Instant};

use cache_core::{Cache, Connection};
use example_publishing::database;
use sqlx::PgPool;
use test_servers::{Postgres, Redis};

use crate::pod::{Pod, SESSIONS};

/// Long, so that a busy test machine is not taken for a failure.
pub const PATIENCE: Duration = Duration::from_secs(15);

pub struct Site {
    pub pods: Vec<Pod>,
    pub uncached: Pod,
    pub db: PgPool,
    pub postgres: Postgres,
    _redis: Redis,
}

impl Site {
    pub async fn start() -> Self {
        let redis = Redis::start();
        let postgres = Postgres::start();
        let db = database::open(&postgres.url()).await.unwrap();
        postgres.run(SESSIONS);

        let switched_off = Cache::default();
        switched_off.set_enabled(false);
        let uncached = Pod::new(db.clone(), switched_off).await;

        let mut pods = Vec::new();
        for _ in 0..3 {
            let cache = Cache::builder().redis(redis.url()).store_timeout(PATIENCE).build().unwrap();
            eventually("the pod connects", async || *cache.health().connection() == Connection::Connected).await;
            pods.push(Pod::new(db.clone(), cache).await);
        }
        Self { pods, uncached, db, postgres, _redis: redis }
    }

    /// Returns once every pod has applied all that is committed.
    pub async fn catch_up(&self) {
        self.pods[0].cache.catch_up().await.unwrap();
    }
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}
