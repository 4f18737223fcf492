//! The statements of reading, swapping and sweeping.

use std::time::{Duration, SystemTime};

use cache_core::store::{Record, Snapshot, Swap};
use rusqlite::{Connection, OptionalExtension, Row, params};

use crate::error::Failure;
use crate::eviction::Capacity;
use crate::file::{checkpoint, content_of};
use crate::recent::RecentReads;

/// Few enough that other processes wait only a moment for the lock.
const SWEPT_AT_ONCE: usize = 500;

pub(crate) fn read(connection: &Connection, keys: &[String]) -> Result<Snapshot, Failure> {
    let mut select =
        connection.prepare_cached("SELECT token, bytes FROM records WHERE key = ?1 AND expires_at > ?2")?;
    let record = |row: &Row<'_>| Ok(Record::new(row.get::<_, i64>(0)?.cast_unsigned(), row.get(1)?));
    let now = SystemTime::now();
    let mut records = Vec::with_capacity(keys.len());
    // In a transaction, the file is locked once for all the keys.
    run(connection, "BEGIN")?;
    for key in keys {
        records.push(select.query_row(params![key, time_of(now)], record).optional()?);
    }
    run(connection, "COMMIT")?;
    Ok(Snapshot::new(now, records))
}

pub(crate) fn swap(
    connection: &Connection,
    swaps: &[Swap],
    max_bytes: u64,
    recent: &RecentReads,
) -> Result<Vec<bool>, Failure> {
    begin_write(connection)?;
    let now = time_of(SystemTime::now());
    let mut capacity = Capacity::new(connection, max_bytes, recent)?;
    let made = swaps.iter().map(|swap| swap_one(connection, &mut capacity, swap, now)).collect::<Result<_, _>>()?;
    run(connection, "COMMIT")?;
    Ok(made)
}

fn swap_one(connection: &Connection, capacity: &mut Capacity<'_>, swap: &Swap, now: i64) -> rusqlite::Result<bool> {
    let key = swap.key();
    let (expected, bytes, ttl) = match swap {
        Swap::Insert { bytes, ttl, .. } => (None, bytes, ttl),
        Swap::Replace { token, bytes, ttl, .. } => (Some(token.cast_signed()), bytes, ttl),
        Swap::Delete { .. } => {
            connection.prepare_cached("DELETE FROM records WHERE key = ?1")?.execute([key])?;
            // A delete can take room too, when a longer key takes this one's place in an inner page of the index.
            capacity.make_room(0, now)?;
            return Ok(true);
        }
    };
    let mut select = connection.prepare_cached("SELECT token FROM records WHERE key = ?1 AND expires_at > ?2")?;
    if select.query_row(params![key, now], |row| row.get(0)).optional()? != expected {
        return Ok(false);
    }
    capacity.make_room(bytes.len(), now)?;
    // Unlike an UPDATE, this gives the row a new number, by which eviction knows what was written last.
    let mut replace = connection.prepare_cached("REPLACE INTO records VALUES (?1, random(), ?2, ?3)")?;
    replace.execute(params![key, now.saturating_add(millis(*ttl)), bytes])?;
    Ok(true)
}

/// Returns whether there may be more to sweep.
pub(crate) fn sweep(connection: &Connection) -> Result<bool, Failure> {
    begin_write(connection)?;
    let swept = connection.execute(
        "DELETE FROM records WHERE rowid IN (SELECT rowid FROM records WHERE expires_at <= ?1 LIMIT ?2)",
        [time_of(SystemTime::now()), SWEPT_AT_ONCE as i64],
    )?;
    run(connection, "COMMIT")?;
    Ok(swept == SWEPT_AT_ONCE)
}

fn begin_write(connection: &Connection) -> Result<(), Failure> {
    checkpoint(connection)?;
    run(connection, "BEGIN IMMEDIATE")?;
    // A later release may have taken the file over since it was opened.
    content_of(connection).map(drop)
}

fn run(connection: &Connection, statement: &str) -> rusqlite::Result<()> {
    connection.prepare_cached(statement)?.execute([]).map(drop)
}

fn time_of(moment: SystemTime) -> i64 {
    millis(moment.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default())
}

fn millis(length: Duration) -> i64 {
    i64::try_from(length.as_millis()).unwrap_or(i64::MAX)
}
