//! The catalog's database: generated sales, an expensive query, and a count of each run of it.

use std::sync::Arc;
use std::time::{Duration, SystemTime};

use metrics::{counter, gauge};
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
    pub title: String,
    pub sales: i64,
    pub customers: i64,
    pub revenue_cents: i64,
}

/// The sales of products 40 to 44 by the tenants `acme` and `globex`, and a table of titles.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Tables {
    Catalog,
    /// Named at random, so that the run meets nothing else in the database.
    OfRun(u64),
}

impl Tables {
    pub fn random() -> Self {
        Self::OfRun(fastrand::u64(..))
    }

    pub fn prefix(self) -> String {
        match self {
            Self::Catalog => "catalog".to_owned(),
            Self::OfRun(run) => format!("stampede_{run:016x}"),
        }
    }

    pub async fn create(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let prefix = self.prefix();
        let sql = format!(
            "CREATE TABLE IF NOT EXISTS {prefix}_sales AS
             WITH RECURSIVE numbers(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < {SALES})
             SELECT CASE n % 7 WHEN 0 THEN 'globex' ELSE 'acme' END AS tenant,
                    40 + n % 5 AS product, n * 31 % 40009 AS customer, 500 + n % 977 AS cents
             FROM numbers;
             CREATE TABLE IF NOT EXISTS {prefix}_titles
             (tenant TEXT, product BIGINT, title TEXT NOT NULL, PRIMARY KEY (tenant, product))"
        );
        connection.execute(AssertSqlSafe(sql)).await?;
        if connection.backend_name() == "PostgreSQL" {
            // A query that gets workers only while the server is idle would hide what the server can do.
            connection.execute(AssertSqlSafe(format!("ALTER TABLE {prefix}_sales SET (parallel_workers = 0)"))).await?;
        }
        Ok(())
    }

    pub async fn drop(self, connection: &mut AnyConnection) -> sqlx::Result<()> {
        let sql = format!("DROP TABLE IF EXISTS {0}_sales; DROP TABLE IF EXISTS {0}_titles", self.prefix());
        connection.execute(AssertSqlSafe(sql)).await.map(drop)
    }
}

/// What the database call saw. The cache has no part in it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    /// When each call began and ended, its wait for the pool included. Only a run keeps these.
    pub queries: Vec<(SystemTime, SystemTime)>,
    pub peak_waiting: u32,
    running: u32,
}

impl Usage {
    fn set_running(&mut self, running: u32) {
        let waiting = running.saturating_sub(POOL_SIZE);
        (self.running, self.peak_waiting) = (running, self.peak_waiting.max(waiting));
        gauge!("catalog_pool_waiting").set(waiting);
    }
}

#[derive(Clone)]
pub struct Database {
    pool: AnyPool,
    tables: Tables,
    usage: Arc<Mutex<Usage>>,
}

impl Database {
    pub async fn connect(url: &str, tables: Tables) -> sqlx::Result<Self> {
        counter!("catalog_queries_total").increment(0);
        counter!("catalog_pool_waits_total").increment(0);
        gauge!("catalog_pool_waiting").set(0);
        let options = AnyPoolOptions::new().min_connections(POOL_SIZE).max_connections(POOL_SIZE);
        Ok(Self { pool: options.acquire_timeout(POOL_TIMEOUT).connect(url).await?, tables, usage: Arc::default() })
    }

    pub async fn product(&self, tenant: &str, id: i64) -> sqlx::Result<Option<ProductView>> {
        let _call = Call::begin(self);
        let sql = format!(
            "SELECT count(*), count(DISTINCT customer), coalesce(sum(cents), 0),
                    coalesce((SELECT title FROM {0}_titles WHERE tenant = $1 AND product = $2), 'Untitled')
             FROM {0}_sales WHERE tenant = $1 AND product = $2",
            self.tables.prefix()
        );
        let mut connection = self.pool.acquire().await?;
        counter!("catalog_queries_total").increment(1);
        let (sales, customers, revenue_cents, title) =
            sqlx::query_as(AssertSqlSafe(sql)).bind(tenant).bind(id).fetch_one(&mut *connection).await?;
        Ok((sales > 0).then_some(ProductView { id, title, sales, customers, revenue_cents }))
    }

    /// What a customer has spent. No index helps, so it reads every sale.
    pub async fn spending(&self, customer: i64) -> sqlx::Result<i64> {
        let sql = format!("SELECT coalesce(sum(cents), 0) FROM {}_sales WHERE customer = $1", self.tables.prefix());
        sqlx::query_scalar(AssertSqlSafe(sql)).bind(customer).fetch_one(&self.pool).await
    }

    /// A query that costs nothing, so its time is all waiting.
    pub async fn ping(&self) -> sqlx::Result<()> {
        self.pool.execute("SELECT 1").await.map(drop)
    }

    /// Returns after the commit.
    pub async fn rename(&self, tenant: &str, id: i64, title: &str) -> sqlx::Result<()> {
        let sql = format!(
            "INSERT INTO {}_titles VALUES ($1, $2, $3)
             ON CONFLICT (tenant, product) DO UPDATE SET title = excluded.title",
            self.tables.prefix()
        );
        sqlx::query(AssertSqlSafe(sql)).bind(tenant).bind(id).bind(title).execute(&self.pool).await.map(drop)
    }

    /// Waits for the calls under way.
    pub async fn close(&self) -> Usage {
        self.pool.close().await;
        self.usage.lock().clone()
    }
}

/// Recorded when it is dropped, so that a call which is cancelled counts too.
struct Call<'a>(&'a Database, SystemTime);

impl<'a> Call<'a> {
    fn begin(database: &'a Database) -> Self {
        let mut usage = database.usage.lock();
        let running = usage.running + 1;
        usage.set_running(running);
        counter!("catalog_pool_waits_total").increment(u64::from(running > POOL_SIZE));
        Self(database, SystemTime::now())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        let mut usage = self.0.usage.lock();
        let running = usage.running - 1;
        usage.set_running(running);
        if matches!(self.0.tables, Tables::OfRun(_)) {
            usage.queries.push((self.1, SystemTime::now()));
        }
    }
}
