//! The other stores than Redis in a run, and the faults that it does to them.

use std::path::PathBuf;
use std::thread::sleep;
use std::time::Duration;

use anyhow::bail;
use tempfile::TempDir;
use test_servers::{Memcached, Moto, PgBouncer, Postgres, Process, wait_for};

use crate::event::now;
use crate::faults::{Fault, Rewind};

const COLUMNS: &str = "key, token, expires_at, bytes";

/// Copies a store's table, and puts the copy back a second later. `lock` begins a transaction that keeps writers out.
fn restore_copy(table: &str, lock: &str, run: impl Fn(&str)) -> Rewind {
    run(&format!("{lock}; CREATE TABLE copy AS SELECT {COLUMNS} FROM {table}; COMMIT"));
    sleep(Duration::from_secs(1));
    let insert = format!("INSERT INTO {table} ({COLUMNS}) SELECT * FROM copy");
    run(&format!("{lock}; DELETE FROM {table}; {insert}; DROP TABLE copy; COMMIT"));
    // The pods stay connected throughout.
    Some(now())
}

pub struct PooledPostgres {
    pooler: PgBouncer,
    pub server: Postgres,
}

impl PooledPostgres {
    pub fn start() -> Self {
        let server = Postgres::start();
        Self { pooler: PgBouncer::to(&server), server }
    }

    /// Every other pod goes through PgBouncer.
    pub fn url_for(&self, place: usize) -> String {
        let url = if place.is_multiple_of(2) { self.server.url() } else { self.pooler.url() };
        format!("{url}?application_name=pod-{place}")
    }

    /// The place of the pod that last read tags from the log. The others ask for none.
    pub fn relay(&self) -> usize {
        let query = "SELECT substr(application_name, 5) FROM pg_stat_activity
            WHERE application_name LIKE 'pod-%' AND query LIKE '%cache.changes(%' AND query NOT LIKE '%, 0)'
                AND query_start > now() - interval '100 ms'";
        let mut place = None;
        wait_for("a pod to relay", || {
            place = self.server.run(query).lines().next().and_then(|line| line.parse().ok());
            place.is_some()
        });
        place.expect("it was waited for")
    }

    pub fn inflict(&mut self, fault: Fault) -> anyhow::Result<Rewind> {
        let server = &mut self.server;
        match fault {
            Fault::RestartDatabase | Fault::CrashDatabase => {
                if fault == Fault::CrashDatabase {
                    server.crash()
                } else {
                    server.stop()
                }
                sleep(Duration::from_secs(1));
                server.start_again();
            }
            Fault::HideLog => {
                // Writes and loads go on meanwhile, so only `max_lag` keeps old values from being served.
                server.run("ALTER FUNCTION cache.changes RENAME TO hidden");
                sleep(Duration::from_secs(4));
                server.run("ALTER FUNCTION cache.hidden RENAME TO changes");
            }
            Fault::LockStore => _ = server.run("BEGIN; LOCK cache.store; SELECT pg_sleep(3); COMMIT"),
            Fault::EmptyStore => _ = server.run("TRUNCATE cache.store"),
            Fault::RestoreCopy => {
                return Ok(restore_copy("cache.store", "BEGIN; LOCK cache.store", |sql| _ = server.run(sql)));
            }
            _ => bail!("{fault:?} is no fault of PostgreSQL"),
        }
        Ok(None)
    }
}

pub struct SqliteFile(TempDir);

impl SqliteFile {
    pub fn new() -> anyhow::Result<Self> {
        Ok(Self(TempDir::new()?))
    }

    pub fn path(&self) -> PathBuf {
        self.0.path().join("cache.db")
    }

    pub fn inflict(&self, fault: Fault) -> anyhow::Result<Rewind> {
        match fault {
            Fault::LockStore => {
                let connection = rusqlite::Connection::open(self.path())?;
                wait_for("the lock", || connection.execute_batch("BEGIN IMMEDIATE").is_ok());
                sleep(Duration::from_secs(3));
            }
            // As `rm cache.db*` does.
            Fault::EmptyStore => {
                for name in ["cache.db", "cache.db-shm", "cache.db-wal"] {
                    _ = std::fs::remove_file(self.0.path().join(name));
                }
            }
            Fault::RestoreCopy => {
                let connection = rusqlite::Connection::open(self.path())?;
                let run = |sql: &str| wait_for("the lock", || connection.execute_batch(sql).is_ok());
                return Ok(restore_copy("records", "BEGIN IMMEDIATE", run));
            }
            _ => bail!("{fault:?} is no fault of SQLite"),
        }
        Ok(None)
    }
}

pub fn inflict_on_memcached(node: &mut Memcached, fault: Fault) -> anyhow::Result<Rewind> {
    match fault {
        Fault::RestartNode => node.restart(),
        Fault::FreezeNode => freeze(&node.process),
        Fault::FlushNode => node.flush(),
        _ => bail!("{fault:?} is no fault of Memcached"),
    }
    Ok(None)
}

pub fn inflict_on_moto(moto: &Moto, fault: Fault) -> anyhow::Result<Rewind> {
    let suffer = |fault, every| {
        moto.plan(&Vec::from_iter((0..200).map(|call| if call % every == 0 { fault } else { "pass" })));
        sleep(Duration::from_secs(3));
        moto.plan(&[]);
    };
    match fault {
        Fault::FreezeNode => freeze(&moto.process),
        Fault::Throttle => suffer("throttle", 2),
        Fault::LoseReplies => suffer("lose", 10),
        _ => bail!("{fault:?} is no fault of DynamoDB"),
    }
    Ok(None)
}

fn freeze(process: &Process) {
    process.pause();
    sleep(Duration::from_secs(3));
    process.resume();
}
