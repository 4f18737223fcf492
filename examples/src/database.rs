//! The catalog's database: generated sales, an expensive query, and a record of each run of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use sqlx::any::AnyPoolOptions;
use sqlx::{AnyConnection, AnyPool, AssertSqlSafe, Executor};

pub const SALES: u32 = 300_000;
pub const POOL_SIZE: u32 = 4;
const POOL_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProductView {
    pub id: i64,
    pub sales: i64,
    pub customers: i64,
    pub revenue_cents: i64,
}

/// The table of one run. Its name is random, so the run meets nothing else in the database.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Table(u64);

impl Table {
    pub fn random() -> Self {
        Self(fastrand::u64(..))
    }

    pub fn name(self) -> String {
        format!("stampede_{:016x}", self.0)
    }

    pub async fn create(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let sql = format!(
            "CREATE TABLE {} AS
             WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {SALES})
             SELECT 40 + n % 5 AS product, n * 31 % 40009 AS customer, 500 + n % 977 AS cents FROM numbers",
            self.name()
        );
        connection.execute(AssertSqlSafe(sql)).await.map(drop)
    }

    pub async fn drop(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        connection.execute(AssertSqlSafe(format!("DROP TABLE IF EXISTS {}", self.name()))).await.map(drop)
    }
}

/// What the database call saw. The cache has no part in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// When each call began and ended, its wait for the pool included.
    pub queries: Vec<(SystemTime, SystemTime)>,
    pub peak_waiting: u32,
    running: u32,
}

#[derive(Clone)]
pub struct Database {
    pool: AnyPool,
    table: Table,
    usage: Arc<Mutex<Usage>>,
}

impl Database {
    pub async fn connect(url: &str, table: Table) -> sqlx::Result<Self> {
        let options = AnyPoolOptions::new().min_connections(POOL_SIZE).max_connections(POOL_SIZE);
        Ok(Self { pool: options.acquire_timeout(POOL_TIMEOUT).connect(url).await?, table, usage: Arc::default() })
    }

    pub async fn product(&self, id: i64) -> sqlx::Result<Option<ProductView>> {
        let _call = Call::begin(&self.usage);
        let sql = format!(
            "SELECT count(*), count(DISTINCT customer), coalesce(sum(cents), 0) FROM {} WHERE product = $1",
            self.table.name()
        );
        let (sales, customers, revenue_cents) =
            sqlx::query_as(AssertSqlSafe(sql)).bind(id).fetch_one(&self.pool).await?;
        Ok((sales > 0).then_some(ProductView { id, sales, customers, revenue_cents }))
    }

    /// Waits for the calls under way.
    pub async fn close(&self) -> Usage {
        self.pool.close().await;
        self.usage.lock().clone()
    }
}

/// Recorded at its start, so that a call which is cancelled counts too.
struct Call<'a>(&'a Mutex<Usage>, usize);

impl<'a> Call<'a> {
    fn begin(usage: &'a Mutex<Usage>) -> Self {
        let (mut seen, now) = (usage.lock(), SystemTime::now());
        seen.running += 1;
        seen.peak_waiting = seen.peak_waiting.max(seen.running.saturating_sub(POOL_SIZE));
        seen.queries.push((now, now));
        Self(usage, seen.queries.len() - 1)
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut seen = self.0.lock();
        seen.running -= 1;
        seen.queries[self.1].1 = SystemTime::now();
    }
}
