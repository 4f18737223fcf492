//! Keeps the file within its size.
//!
//! What has expired goes first, and then what was written longest ago. A small record goes last if it was just written,
//! or if this process has read it lately, since it may be the version of a tag or a name that entries cite. So does a
//! small one that is about to expire anyway, since it may be a lease or a lock.

use std::collections::VecDeque;

use rusqlite::Connection;

use crate::recent::RecentReads;

/// What one write may take beside the pages of its value. It changes three B-trees, the table and its two indexes, and
/// may split a page at each level of each. Even with millions of records they have fewer than 20 levels together.
const RESERVED_PAGES: u64 = 32;

/// Each page of a long value begins with the number of the next.
const PAGE_LINK_BYTES: u64 = 4;

const EVICTED_AT_ONCE: usize = 250;

/// A version is smaller than this.
const SMALL_RECORD: i64 = 500;

const SOON_MS: i64 = 60_000;

/// A record counts as just written for this many further writes. That is twice the tags that one entry may have.
const RECENT_WRITES: i64 = 2_000;

/// Holds the writes of one transaction to the file's limit, which it counts in SQLite's pages.
pub(crate) struct Capacity<'a> {
    connection: &'a Connection,
    recent: &'a RecentReads,
    page_bytes: u64,
    max_pages: u64,
    /// The next rows to go. Finding them may take a pass over the whole table, so the writes of a batch share them.
    candidates: VecDeque<i64>,
}

impl<'a> Capacity<'a> {
    pub fn new(connection: &'a Connection, max_bytes: u64, recent: &'a RecentReads) -> rusqlite::Result<Self> {
        let page_bytes = pragma(connection, "PRAGMA page_size")?;
        Ok(Self { connection, recent, page_bytes, max_pages: max_bytes / page_bytes, candidates: VecDeque::new() })
    }

    /// Evicts until one record with a value of this length fits.
    pub fn make_room(&mut self, length: usize, now: i64) -> rusqlite::Result<()> {
        let value_pages = (length as u64).div_ceil(self.page_bytes - PAGE_LINK_BYTES);
        let limit = self.max_pages.saturating_sub(value_pages + RESERVED_PAGES);
        if self.used_pages()? <= limit {
            return Ok(());
        }
        // A little more goes than must, so that not every write has to look for candidates.
        let extra_pages = (self.max_pages / 16).min((1 << 20) / self.page_bytes);
        self.evict_down_to(limit.saturating_sub(extra_pages), now)
    }

    fn evict_down_to(&mut self, pages: u64, now: i64) -> rusqlite::Result<()> {
        let mut delete = self.connection.prepare_cached("DELETE FROM records WHERE rowid = ?1")?;
        while self.used_pages()? > pages {
            if self.candidates.is_empty() {
                self.candidates = find_candidates(self.connection, self.recent, now)?.into();
            }
            let Some(row) = self.candidates.pop_front() else { break };
            delete.execute([row])?;
        }
        Ok(())
    }

    /// SQLite fills its free pages before it makes the file longer.
    fn used_pages(&self) -> rusqlite::Result<u64> {
        let all = pragma(self.connection, "PRAGMA page_count")?;
        let free = pragma(self.connection, "PRAGMA freelist_count")?;
        Ok(all.saturating_sub(free))
    }
}

/// The next rows to go, in order.
fn find_candidates(connection: &Connection, recent: &RecentReads, now: i64) -> rusqlite::Result<Vec<i64>> {
    let mut expired = connection.prepare_cached("SELECT rowid FROM records WHERE expires_at <= ?1")?;
    let mut rows: Vec<i64> =
        expired.query_map([now], |row| row.get(0))?.take(EVICTED_AT_ONCE).collect::<Result<_, _>>()?;
    if !rows.is_empty() {
        return Ok(rows);
    }
    let mut oldest =
        connection.prepare_cached("SELECT rowid, key, length(bytes) < ?1, expires_at FROM records ORDER BY rowid")?;
    let mut newest = connection.prepare_cached("SELECT coalesce(max(rowid), 0) FROM records")?;
    let newest_row: i64 = newest.query_row([], |row| row.get(0))?;
    let mut spared = Vec::new();
    for record in oldest.query_map([SMALL_RECORD], |row| <(i64, String, bool, i64)>::try_from(row))? {
        let (row, key, is_small, expires_at) = record?;
        let is_new = row > newest_row - RECENT_WRITES;
        if is_small && (is_new || expires_at < now + SOON_MS || recent.has(&key)) {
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

fn pragma(connection: &Connection, statement: &str) -> rusqlite::Result<u64> {
    connection.prepare_cached(statement)?.query_row([], |row| row.get::<_, u32>(0)).map(u64::from)
}
