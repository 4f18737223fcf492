//! Reads `cache.log` for the cache.

use std::time::Duration;

use cache_core::feed::{Catalog, ChangeSet, Feed, FeedError, WatchedTable};
use parking_lot::Mutex;
use tokio::time::Instant;
use tokio_postgres::{Row, SimpleQueryMessage, SimpleQueryRow};

use super::position::Position;
use crate::connection::{Pool, Server};
use crate::error::Error;

/// One to relay, one to check the pod's lag, and one to check the tables. Each opens only while the others are busy.
const CONNECTIONS: usize = 3;

/// Past this, the busiest tables are invalidated whole, which is quicker.
const MAX_TAGS: u32 = 200_000;

/// While no transaction ends, no table can change. The log is still trimmed this often.
const IDLE_MAINTENANCE: Duration = Duration::from_secs(15);

/// In seconds. The server does not notice that a pod has hung up while a statement waits for a lock, so without a
/// timeout such statements would pile up. Each is shorter than the time for which the cache waits.
const READ_TIMEOUT: u8 = 4;
const MAINTENANCE_TIMEOUT: u8 = 55;

pub(super) struct Log {
    pool: Pool,
    identity: String,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    problem: Option<String>,
    /// When the tables were last checked, and the snapshot from just before that.
    maintained: Option<(Instant, String)>,
    /// Of the catalog, as the last read found it and as the cache has it.
    latest_revision: String,
    fetched_revision: Option<String>,
}

/// What one call of `cache.changes` gave.
struct Stretch {
    end: Position,
    /// Each has a kind and a value.
    rows: Vec<SimpleQueryRow>,
}

impl Log {
    pub fn new(server: Server, identity: String) -> Self {
        Self { pool: Pool::new(server, CONNECTIONS, None), identity, state: Mutex::default() }
    }

    async fn read(&self, since: Option<&Position>, max_tags: u32) -> Result<Stretch, Error> {
        let since = since.map_or_else(|| "NULL, NULL".to_owned(), Position::to_arguments);
        let query = format!(
            "SELECT kind, value FROM cache.changes({since}, {max_tags}) UNION ALL SELECT 'revision', cache.revision()"
        );
        let mut rows = self.run(&query, READ_TIMEOUT).await?;
        if rows.len() == 1 {
            // The server has started anew, and nobody has noted that yet.
            self.run("SELECT cache.maintain()", MAINTENANCE_TIMEOUT).await?;
            rows = self.run(&query, READ_TIMEOUT).await?;
        }
        let mut take = |kind| {
            Vec::from_iter(rows.extract_if(.., |row| parts_of(row).0 == kind).map(|row| parts_of(&row).1.to_owned()))
        };
        let end = take("position").concat().parse().map_err(|_| Error::database("cache.changes gave no position"))?;
        let (problems, revision) = (take("problem"), take("revision").concat());
        let mut state = self.state.lock();
        state.problem = (!problems.is_empty()).then(|| problems.join("; "));
        state.latest_revision = revision;
        Ok(Stretch { end, rows })
    }

    /// Runs it in a transaction of its own, in one round trip.
    async fn run(&self, query: &str, timeout: u8) -> Result<Vec<SimpleQueryRow>, Error> {
        let connection = self.pool.borrow().await?;
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '{timeout}s'; {query}"
        );
        let result = connection.client().simple_query(&sql).await;
        let as_row = |message| if let SimpleQueryMessage::Row(row) = message { Some(row) } else { None };
        Ok(connection.finish(result)?.into_iter().filter_map(as_row).collect())
    }
}

fn parts_of(row: &SimpleQueryRow) -> (&str, &str) {
    let column = |index: usize| row.try_get(index).ok().flatten().unwrap_or_default();
    (column(0), column(1))
}

fn catalog_of(rows: &[Row]) -> Result<Catalog, tokio_postgres::Error> {
    let mut catalog = Catalog::default();
    for row in rows {
        let Some(names) = row.try_get("names")? else {
            catalog.epoch = row.try_get("label")?;
            catalog.former_names = row.try_get("shared_names")?;
            continue;
        };
        let mut table = WatchedTable::default();
        table.label = row.try_get("label")?;
        table.names = names;
        table.shared_names = row.try_get("shared_names")?;
        table.templates = row.try_get("templates")?;
        table.problem = row.try_get("problem")?;
        catalog.tables.push(table);
    }
    Ok(catalog)
}

impl Feed for Log {
    type Position = Position;

    fn id(&self) -> &str {
        &self.identity
    }

    async fn changes(&self, since: Option<&Position>) -> Result<ChangeSet<Position>, FeedError> {
        let stretch = self.read(since, MAX_TAGS).await?;
        let mut changes = ChangeSet::new(stretch.end);
        for row in &stretch.rows {
            match parts_of(row) {
                ("remove", tag) => changes.invalidate_tag(tag),
                ("stale", tag) => changes.mark_tag_stale(tag),
                ("broad", tag) => changes.invalidate_template(tag),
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

    async fn check_tables(&self) -> Result<(), FeedError> {
        let recent = self.state.lock().maintained.clone().filter(|(at, _)| at.elapsed() < IDLE_MAINTENANCE);
        let unchanged = recent.map(|(_, snapshot)| snapshot).unwrap_or_default();
        let query = format!(
            "SELECT snapshot, cache.maintain() FROM (SELECT pg_current_snapshot()::text OFFSET 0) AS now (snapshot) WHERE snapshot <> '{unchanged}'"
        );
        if let Some(row) = self.run(&query, MAINTENANCE_TIMEOUT).await?.first() {
            let snapshot =
                parts_of(row).0.replace(|letter: char| !letter.is_ascii_digit() && !":,".contains(letter), "");
            self.state.lock().maintained = Some((Instant::now(), snapshot));
        }
        Ok(())
    }

    async fn catalog(&self) -> Result<Option<Catalog>, FeedError> {
        let revision = self.state.lock().latest_revision.clone();
        if self.state.lock().fetched_revision.as_ref() == Some(&revision) {
            return Ok(None);
        }
        let connection = self.pool.borrow().await?;
        let rows = connection.client().query_typed("SELECT * FROM cache.catalog()", &[]).await;
        let catalog = connection.finish(rows.and_then(|rows| catalog_of(&rows)))?;
        self.state.lock().fetched_revision = Some(revision);
        Ok(Some(catalog))
    }

    fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }
}
