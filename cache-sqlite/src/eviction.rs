//! Keeps the file within its size.
//!
//! What has expired goes first, and then what was written longest ago. A small record that this process has read lately
//! goes last, since it may be the version of a tag or a name that many entries cite. So does a small one that is about
//! to expire anyway, since it may be a lease or a lock.

use std::hash::{BuildHasher, RandomState};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use cache_core::store::Swap;
use rusqlite::Connection;

/// What a record's key and index entries take, at most.
const OVERHEAD: u64 = 600;

const EVICTED_AT_ONCE: usize = 250;

/// A version is smaller than this.
const SMALL_RECORD: i64 = 500;

const SOON_MS: i64 = 60_000;

const REMEMBERED_READS: usize = 1_024;

/// Hashes of keys, in a fixed space. A later one overwrites an earlier one in the same cell.
#[derive(Debug)]
pub(crate) struct RecentReads {
    cells: Box<[AtomicU64]>,
    hasher: RandomState,
}

impl RecentReads {
    pub fn new() -> Self {
        Self { cells: (0..REMEMBERED_READS).map(|_| AtomicU64::new(0)).collect(), hasher: RandomState::new() }
    }

    pub fn note(&self, key: &str) {
        let hash = self.hasher.hash_one(key);
        self.cell(hash).store(hash, Relaxed);
    }

    fn has(&self, key: &str) -> bool {
        let hash = self.hasher.hash_one(key);
        self.cell(hash).load(Relaxed) == hash
    }

    fn cell(&self, hash: u64) -> &AtomicU64 {
        &self.cells[hash as usize % REMEMBERED_READS]
    }
}

/// Evicts until these swaps fit.
pub(crate) fn make_room(
    connection: &Connection,
    swaps: &[Swap],
    max_bytes: u64,
    recent: &RecentReads,
    now: i64,
) -> rusqlite::Result<()> {
    let needed: u64 = swaps.iter().filter_map(length_of).map(|length| length + OVERHEAD).sum();
    let limit = max_bytes.saturating_sub(needed);
    if needed == 0 || used_bytes(connection)? <= limit {
        return Ok(());
    }
    // A little more goes than must, so that not every write has to look for candidates.
    let target = limit.saturating_sub((max_bytes / 16).min(1 << 20));
    let mut delete = connection.prepare_cached("DELETE FROM records WHERE rowid = ?1")?;
    loop {
        let rows = candidates(connection, recent, now)?;
        if rows.is_empty() {
            return Ok(());
        }
        for row in rows {
            delete.execute([row])?;
            if used_bytes(connection)? <= target {
                return Ok(());
            }
        }
    }
}

/// The next rows to go, in order.
fn candidates(connection: &Connection, recent: &RecentReads, now: i64) -> rusqlite::Result<Vec<i64>> {
    let mut expired = connection.prepare_cached("SELECT rowid FROM records WHERE expires_at <= ?1")?;
    let mut rows: Vec<i64> =
        expired.query_map([now], |row| row.get(0))?.take(EVICTED_AT_ONCE).collect::<Result<_, _>>()?;
    if !rows.is_empty() {
        return Ok(rows);
    }
    let mut oldest =
        connection.prepare_cached("SELECT rowid, key, length(bytes) < ?1, expires_at FROM records ORDER BY rowid")?;
    let mut spared = Vec::new();
    for record in oldest.query_map([SMALL_RECORD], |row| <(i64, String, bool, i64)>::try_from(row))? {
        let (row, key, is_small, expires_at) = record?;
        if is_small && (expires_at < now + SOON_MS || recent.has(&key)) {
            spared.push(row)
        } else {
            rows.push(row)
        }
        if rows.len() == EVICTED_AT_ONCE {
            break;
        }
    }
    Ok(if rows.is_empty() { spared } else { rows })
}

/// `None` for a delete.
pub(crate) fn length_of(swap: &Swap) -> Option<u64> {
    match swap {
        Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } => Some(bytes.len() as u64),
        Swap::Delete { .. } => None,
    }
}

/// SQLite fills its free pages before it makes the file longer.
fn used_bytes(connection: &Connection) -> rusqlite::Result<u64> {
    let pragma = |statement| connection.prepare_cached(statement)?.query_row([], |row| row.get::<_, u32>(0));
    let pages = pragma("PRAGMA page_count")?.saturating_sub(pragma("PRAGMA freelist_count")?);
    Ok(u64::from(pages) * u64::from(pragma("PRAGMA page_size")?))
}
