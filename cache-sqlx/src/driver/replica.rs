//! Finds a connection to the replica that has all that the primary had when the load began.
//!
//! A write that commits later invalidates the load. One that committed earlier is before the primary's position, which is
//! asked for after the load has begun.

use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::connection::Connection;
use super::db::Db;
use super::transaction::{Held, Transaction};
use super::{Error, PgConnection, PgPool, Row, ask, code_of};

/// What tells a database from any other. Servers that were made from one image differ only in the last part.
const IDENTITY_SQL: &str = "system_identifier, current_database(), \
    (SELECT md5(prosqlbody::text) FROM pg_proc WHERE proname = 'identity' AND pronamespace = to_regnamespace('cache'))";

/// Each gives a position in the log, and the timeline. A replica on another timeline has another log.
const PRIMARY_SQL: [&str; 2] =
    ["pg_current_wal_insert_lsn()", "('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::integer"];
const REPLICA_SQL: [&str; 2] = [
    "CASE WHEN pg_is_in_recovery() THEN pg_last_wal_replay_lsn() END",
    "(SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery())",
];

/// How long a load waits for the replica to catch up, and how often it looks.
const LAG_PATIENCE: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_millis(2);

/// How long it waits for a connection and for the positions.
const PATIENCE: Duration = Duration::from_secs(1);

/// After a load has given up, the next ones go straight to the primary for this long.
const PAUSE: Duration = Duration::from_millis(500);
const PAUSE_AFTER_SILENCE: Duration = Duration::from_secs(10);

#[derive(Clone, Default)]
struct Position {
    offset: Option<i64>,
    log: String,
}

pub(super) struct Replica {
    pool: PgPool,
    /// How many questions have been sent to the primary.
    questions: AtomicU64,
    /// The last one's number and answer.
    answer: Mutex<(u64, Position)>,
    paused_until: parking_lot::Mutex<Instant>,
    warning: Once,
}

impl Replica {
    pub fn new(pool: PgPool) -> Self {
        let paused_until = Instant::now().into();
        Self { pool, questions: AtomicU64::new(0), answer: Mutex::default(), paused_until, warning: Once::new() }
    }

    /// A transaction keeps the check and the query on one server, whatever is in front of it. `None` is for the primary.
    pub async fn begin(&self, db: &Db) -> Option<Transaction<'static>> {
        if Instant::now() < *self.paused_until.lock() {
            return None;
        }
        let pause = match timeout(PATIENCE, self.catch_up(db)).await {
            Ok(Ok(Some(transaction))) => return Some(transaction),
            Ok(Ok(None)) => PAUSE,
            Ok(Err(error)) => {
                self.warn(
                    &code_of(&error).map_or("it cannot be reached".to_owned(), |code| format!("SQLSTATE {code}")),
                );
                PAUSE
            }
            Err(_) => {
                self.warn("it or the primary gives no connection in time");
                PAUSE_AFTER_SILENCE
            }
        };
        *self.paused_until.lock() = Instant::now() + pause;
        None
    }

    pub fn warn(&self, reason: &str) {
        self.warning
            .call_once(|| tracing::warn!(reason, "loads go to the primary whenever the replica cannot be used"));
    }

    async fn catch_up(&self, db: &Db) -> Result<Option<Transaction<'static>>, Error> {
        let wanted = self.primary_position(db.pool()).await?;
        let connection = Connection::new(self.pool.acquire().await?, db.clone());
        // At a stricter level, the query would have the snapshot of the first check.
        let mut transaction =
            Transaction::begin_outermost(Held::Owned(connection), "BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        let give_up_at = Instant::now() + LAG_PATIENCE;
        loop {
            let found = position_of(&mut transaction.raw, REPLICA_SQL).await?;
            if found.offset.is_none() || found.log != wanted.log {
                self.warn("it is no physical replica of this database, or is on another timeline");
                return Ok(None);
            } else if found.offset >= wanted.offset {
                return Ok(Some(transaction));
            } else if Instant::now() >= give_up_at {
                return Ok(None);
            }
            sleep(POLL_INTERVAL).await;
        }
    }

    /// Callers share only a question that had not been sent when they came.
    async fn primary_position(&self, primary: &PgPool) -> Result<Position, Error> {
        let sent_before = self.questions.load(SeqCst);
        let mut answer = self.answer.lock().await;
        if answer.0 <= sent_before {
            let mut connection = primary.acquire().await?;
            let number = self.questions.fetch_add(1, SeqCst) + 1;
            *answer = (number, position_of(&mut connection, PRIMARY_SQL).await?);
        }
        Ok(answer.1.clone())
    }
}

async fn position_of(connection: &mut PgConnection, [position, timeline]: [&str; 2]) -> Result<Position, Error> {
    let sql = format!(
        "SELECT ({position} - '0/0')::bigint, concat_ws(' ', {timeline}, {IDENTITY_SQL}) FROM pg_control_system()"
    );
    let row = ask(connection, &sql).await?.pop().ok_or(Error::RowNotFound)?;
    Ok(Position { offset: row.try_get(0)?, log: row.try_get(1)? })
}
