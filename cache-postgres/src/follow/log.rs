//! Reads `cache.log` for the cache.

use std::time::Duration;

use cache_core::feed::{ChangeSet, Feed, FeedError};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_postgres::error::SqlState;
use tokio_postgres::{SimpleQueryMessage, SimpleQueryRow};

use super::position::Position;
use crate::connection::{Pool, Server};
use crate::error::Error;

/// One to relay, and one to check the pod's lag.
const CONNECTIONS: usize = 2;

/// A pod that is further behind than this invalidates the namespace, which is quicker.
const MAX_TAGS: u32 = 200_000;

const MAINTENANCE_INTERVAL: Duration = Duration::from_secs(1);

/// Begins each transaction. The server does not notice that a pod has hung up while a statement waits for a
/// lock, so without the timeout such statements would pile up.
const SETTINGS: &str = "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '4s'";

pub(super) struct Log {
    pool: Pool,
    identity: String,
    next_maintenance: Mutex<Instant>,
    problem: Mutex<Option<String>>,
}

/// What one call of `cache.changes` gave.
struct Stretch {
    end: Position,
    /// Each has a kind and a value.
    rows: Vec<SimpleQueryRow>,
}

impl Log {
    pub fn new(server: Server, identity: String) -> Self {
        let pool = Pool::new(server, CONNECTIONS, None);
        Self { pool, identity, next_maintenance: Mutex::new(Instant::now()), problem: Mutex::default() }
    }

    async fn read(&self, since: Option<&Position>, max_tags: u32) -> Result<Stretch, Error> {
        let since = since.map_or_else(|| "NULL, NULL".to_owned(), Position::to_arguments);
        let query = format!("SELECT kind, value FROM cache.changes({since}, {max_tags})");
        let mut rows = self.run(&query).await?;
        if rows.is_empty() {
            // The server has started anew, and nobody has noted that yet.
            self.maintain().await?;
            rows = self.run(&query).await?;
        }
        let mut take = |kind| Vec::from_iter(rows.extract_if(.., |row| parts_of(row).0 == kind));
        let end = take("position").first().and_then(|row| parts_of(row).1.parse().ok());
        let end = end.ok_or_else(|| Error::database("cache.changes gave no position"))?;
        let problems = take("problem");
        let problems = Vec::from_iter(problems.iter().map(|row| parts_of(row).1));
        *self.problem.lock() = (!problems.is_empty()).then(|| problems.join("; "));
        Ok(Stretch { end, rows })
    }

    async fn maintain(&self) -> Result<(), Error> {
        *self.next_maintenance.lock() = Instant::now() + MAINTENANCE_INTERVAL;
        self.run("SELECT cache.maintain()").await.map(drop)
    }

    /// Runs it in a transaction of its own, in one round trip.
    async fn run(&self, query: &str) -> Result<Vec<SimpleQueryRow>, Error> {
        let connection = self.pool.borrow().await?;
        let result = connection.client().simple_query(&format!("{SETTINGS}; {query}")).await;
        let as_row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(connection.finish(result)?.into_iter().filter_map(as_row).collect())
    }
}

fn parts_of(row: &SimpleQueryRow) -> (&str, &str) {
    let column = |index: usize| row.try_get(index).ok().flatten().unwrap_or_default();
    (column(0), column(1))
}

impl Feed for Log {
    type Position = Position;

    fn id(&self) -> &str {
        &self.identity
    }

    async fn changes(&self, since: Option<&Position>) -> Result<ChangeSet<Position>, FeedError> {
        let is_due = Instant::now() >= *self.next_maintenance.lock();
        let maintained = if is_due { self.maintain().await } else { Ok(()) };
        let stretch = match self.read(since, MAX_TAGS).await {
            // A database in SQL_ASCII can log a tag that is not UTF-8. Asking for no tags gets past it.
            Err(error) if error.code() == Some(SqlState::CHARACTER_NOT_IN_REPERTOIRE.code()) => {
                self.read(since, 0).await?
            }
            stretch => stretch?,
        };
        // The log can still be read when the database cannot write, as on a full disk.
        if let Err(error) = maintained {
            tracing::warn!(%error, "the followed database's log was not trimmed, nor were its tables checked");
        }
        let mut changes = ChangeSet::new(stretch.end);
        for row in &stretch.rows {
            match parts_of(row) {
                ("remove", tag) => changes.invalidate_tag(tag),
                ("stale", tag) => changes.mark_tag_stale(tag),
                // A kind from a later release is taken for the worst, too.
                (_, reason) => changes.invalidate_all(reason),
            }
        }
        Ok(changes)
    }

    async fn latest(&self, since: Option<&Position>) -> Result<Position, FeedError> {
        let stretch = self.read(since, 0).await?;
        Ok(since.filter(|_| stretch.rows.is_empty()).cloned().unwrap_or(stretch.end))
    }

    fn covers(&self, position: &Position, other: &Position) -> bool {
        position.covers(other)
    }

    fn problem(&self) -> Option<String> {
        self.problem.lock().clone()
    }
}
