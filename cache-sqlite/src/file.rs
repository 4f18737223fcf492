//! Opens the file, and makes sure that it is ours.
//!
//! Only SQLite may open it while it is sound. A process that closes any descriptor of a file loses all its locks on that file.

use std::fs::OpenOptions;
use std::io;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OpenFlags, TransactionBehavior};

use crate::access;
use crate::error::Failure;

/// The letters `cach`, in the header of each of our files.
pub(crate) const APPLICATION_ID: i32 = 0x6361_6368;
const FORMAT: i32 = 1;

const SCHEMA: &str = "
    CREATE TABLE records (
        key        TEXT NOT NULL UNIQUE,
        token      INTEGER NOT NULL,
        -- In milliseconds since 1970.
        expires_at INTEGER NOT NULL,
        bytes      BLOB NOT NULL
    );
    CREATE INDEX records_by_expiry ON records (expires_at);";

/// A commit waits for no disk. A killed process loses nothing by that, and a power cut the writes
/// since the last [`sync_log`].
const SETTINGS: &str = "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA journal_size_limit = 4194304; PRAGMA wal_autocheckpoint = 0";

/// Past the limit in the settings, the write-ahead log is due for a [`checkpoint`].
const LOG_BYTES: u64 = 4 << 20;

/// Another process's lock counts as an outage after about this long.
const LOCK_PATIENCE: Duration = Duration::from_secs(1);

/// SQLite takes a file of one byte for an empty database, and would overwrite it.
const SMALLEST_DATABASE: u64 = 512;

pub(crate) struct File {
    pub connection: Connection,
    pub identity: Option<Identity>,
}

/// The device and the inode.
pub(crate) type Identity = (u64, u64);

#[derive(PartialEq, Eq)]
pub(crate) enum Content {
    Nothing,
    Ours,
}

impl File {
    /// Makes the table if the file is new.
    pub fn open(path: &Path) -> Result<Self, Failure> {
        // A change of the journal's mode does not wait for a lock by itself.
        let give_up_at = Instant::now() + LOCK_PATIENCE;
        loop {
            match Self::try_open(path) {
                Err(failure) if failure.is_busy() && Instant::now() < give_up_at => sleep(Duration::from_millis(2)),
                opened => return opened,
            }
        }
    }

    fn try_open(path: &Path) -> Result<Self, Failure> {
        let mut connection = connect(path)?;
        let identity = identity_of(path);
        let content = content_of(&connection)?;
        access::keep_from_readers(path);
        // This comes before there is a write-ahead log, so that the file's own header says whose it is.
        if content == Content::Nothing {
            let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another process may have been quicker.
            if content_of(&transaction)? == Content::Nothing {
                transaction.execute_batch(SCHEMA)?;
                transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
                transaction.pragma_update(None, "user_version", FORMAT)?;
            }
            transaction.commit()?;
        }
        connection.execute_batch(SETTINGS)?;
        connection.busy_handler(Some(wait_for_lock))?;
        Ok(Self { connection, identity })
    }

    /// False if it has been deleted or replaced. Processes that start now would then share another file.
    pub fn is_at(&self, path: &Path) -> bool {
        identity_of(path) == self.identity
    }

    /// SQLite itself would go on with what its log and its memory have, and keep new processes out.
    pub fn has_been_emptied(&self, path: &Path) -> bool {
        path.metadata().is_ok_and(|file| file.len() < SMALLEST_DATABASE) && self.is_at(path)
    }
}

/// The connection waits for no lock.
pub(crate) fn connect(path: &Path) -> Result<Connection, Failure> {
    if path.metadata().is_ok_and(|file| file.is_file() && (1..SMALLEST_DATABASE).contains(&file.len())) {
        return Err(Failure::NoDatabase);
    }
    access::create(path).map_err(Failure::Creation)?;
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let connection = Connection::open_with_flags(path, flags)?;
    connection.busy_timeout(Duration::ZERO)?;
    Ok(connection)
}

pub(crate) fn content_of(connection: &Connection) -> Result<Content, Failure> {
    let mut header = connection.prepare_cached(
        "SELECT application_id, user_version, EXISTS (SELECT 1 FROM sqlite_master)
         FROM pragma_application_id, pragma_user_version",
    )?;
    match header.query_row([], |row| <(i32, i32, bool)>::try_from(row))? {
        (0, 0, false) => Ok(Content::Nothing),
        (APPLICATION_ID, FORMAT, _) => Ok(Content::Ours),
        (APPLICATION_ID, later, _) => Err(Failure::LaterFormat(later)),
        _ => Err(Failure::NotOurs),
    }
}

/// Moves the write-ahead log into the file, if it has grown long.
///
/// Up to release 3.51.2, SQLite can lose commits if one connection starts the log over while another begins a checkpoint. So no
/// connection does that by itself, and this one holds the write lock while a second one does it.
pub(crate) fn checkpoint(connection: &Connection) -> Result<(), Failure> {
    let path = connection.path().unwrap_or_default();
    if Path::new(&format!("{path}-wal")).metadata().is_ok_and(|log| log.len() > LOG_BYTES) {
        let second = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        second.execute_batch("PRAGMA synchronous = NORMAL")?;
        content_of(&second)?;
        connection.execute_batch("BEGIN IMMEDIATE")?;
        second.query_row("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()))?;
        connection.execute_batch("ROLLBACK")?;
    }
    Ok(())
}

/// Waits until the disk has every commit so far. Unlike a stricter `synchronous`, it keeps no other process waiting.
pub(crate) fn sync_log(connection: &Connection) -> Result<(), Failure> {
    // SQLite takes no lock on its write-ahead log, so that file may be opened here.
    let path = format!("{}-wal", connection.path().unwrap_or_default());
    match OpenOptions::new().write(true).open(path) {
        // The cache has been deleted, and nothing can come back from it.
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        log => log.and_then(|log| log.sync_data()).map_err(Failure::Disk),
    }
}

/// SQLite's own pauses begin at 1 ms and grow to 100, and our writes hold the lock for far less than the first.
fn wait_for_lock(earlier_tries: i32) -> bool {
    const QUICK_TRIES: i32 = 50;
    sleep(Duration::from_micros(if earlier_tries < QUICK_TRIES { 100 } else { 1_000 }));
    earlier_tries < QUICK_TRIES + LOCK_PATIENCE.as_millis() as i32
}

#[cfg(unix)]
pub(crate) fn identity_of(path: &Path) -> Option<Identity> {
    use std::os::unix::fs::MetadataExt;
    path.metadata().ok().map(|file| (file.dev(), file.ino()))
}

/// Elsewhere a file that SQLite has open cannot be deleted.
#[cfg(not(unix))]
pub(crate) fn identity_of(_: &Path) -> Option<Identity> {
    None
}
