//! Reads `cache.log` for the cache.

use std::collections::BTreeMap;
use std::time::Duration;

use cache_core::feed::{Catalog, ChangeSet, Feed, FeedError, WatchedTable};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::time::Instant;

use super::driver::{Driver, Row};
use super::position::Position;
use crate::error::Error;

/// Past this, the busiest tables are invalidated whole, which is quicker.
const MAX_TAGS: u32 = 200_000;

/// While no transaction ends, no table can change. The log is still trimmed this often.
const IDLE_MAINTENANCE: Duration = Duration::from_secs(15);

/// In seconds. The server does not notice that a pod has hung up while a statement waits for a lock, so without a
/// timeout such statements would pile up. Each is shorter than the time for which the cache waits.
const READ_TIMEOUT: u8 = 4;
const MAINTENANCE_TIMEOUT: u8 = 55;

pub(super) struct Log<D> {
    driver: D,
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
    rows: Vec<Row>,
}

/// A row of `cache.catalog`. The first has no names, and stands for the whole database.
#[derive(Deserialize)]
struct CatalogRow {
    label: String,
    names: Option<Vec<String>>,
    shared_names: Vec<String>,
    templates: Option<Vec<String>>,
    problem: Option<String>,
    meanings: Option<BTreeMap<String, String>>,
}

impl<D: Driver> Log<D> {
    pub fn new(driver: D, identity: String) -> Self {
        Self { driver, identity, state: Mutex::default() }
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
    async fn run(&self, query: &str, timeout: u8) -> Result<Vec<Row>, Error> {
        let sql = format!(
            "SET TRANSACTION ISOLATION LEVEL READ COMMITTED; SET LOCAL statement_timeout = '{timeout}s'; {query}"
        );
        self.driver.run(&sql).await
    }
}

fn parts_of(row: &Row) -> (&str, &str) {
    let column = |index: usize| row.get(index).map_or("", String::as_str);
    (column(0), column(1))
}

fn catalog_of(rows: &[Row]) -> serde_json::Result<Catalog> {
    let mut catalog = Catalog::default();
    for row in rows {
        let row: CatalogRow = serde_json::from_str(parts_of(row).0)?;
        let Some(names) = row.names else {
            (catalog.epoch, catalog.former_names) = (row.label, row.shared_names);
            continue;
        };
        let mut table = WatchedTable::default();
        table.label = row.label;
        table.names = names;
        table.shared_names = row.shared_names;
        table.templates = row.templates.unwrap_or_default();
        table.problem = row.problem;
        table.meanings = row.meanings.into_iter().flatten().collect();
        catalog.tables.push(table);
    }
    Ok(catalog)
}

impl<D: Driver> Feed for Log<D> {
    type Position = Position;

    fn id(&self) -> &str {
        &self.identity
    }

    fn address(&self) -> Option<&str> {
        self.driver.address()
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
        let catalog = catalog_of(&self.driver.run("SELECT to_json(row) FROM cache.catalog() AS row").await?)?;
        self.state.lock().fetched_revision = Some(revision);
        Ok(Some(catalog))
    }

    fn problem(&self) -> Option<String> {
        self.state.lock().problem.clone()
    }
}
