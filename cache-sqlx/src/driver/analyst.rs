//! Has each new statement described by PostgreSQL, and keeps its analysis until a migration may have changed that.

use std::sync::Arc;
use std::time::Duration;

use cache_core::Confirm;
use cache_core::feed::{Facet, Stamp};
use hashlink::LruCache;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::timeout;

use super::db::Db;
use super::release::core::arguments::Arguments;
use super::release::postgres::PgArguments;
use super::release::postgres::types::Oid;
use super::{ConnectOptions, Error, Executor, PgConnection, PgPool, Query, Row, ask, code_of};
use crate::analysis::{Analysis, Cause, Description, MAX_STATEMENT_BYTES};
use crate::memo::{MIGRATION, Memo};
use crate::text::{around_parameters, without_values};

const DESCRIBE_SQL: &str = include_str!("../../sql/describe.sql");

const MAX_STATEMENTS: usize = 10_000;
const CONNECTIONS: u32 = 2;
const IDLE_TIMEOUT: Duration = Duration::from_secs(10);

/// A program that writes values into its SQL has a new statement for each call. Past this many, its loads do not queue.
const MAX_WAITING: usize = 256;

/// The query itself waits for its analysis no longer than this.
const PATIENCE: Duration = Duration::from_secs(5);

/// How long a failure is remembered.
const RETRY_AFTER: Duration = Duration::from_secs(2);

/// A migration during the analysis makes it start over.
const ATTEMPTS: usize = 3;

pub(super) struct Analyst {
    /// It has the hooks of the user's pool. On one of that pool's connections, an analysis would be part of the user's
    /// transaction, and waiting for a second one could deadlock.
    pool: PgPool,
    /// By the statement's text and its source.
    slots: Mutex<LruCache<Facet, Arc<Slot>>>,
    waiting: Semaphore,
}

#[derive(Default)]
struct Slot {
    kept: Memo<Analysed>,
    /// Held by the one load that asks.
    asking: tokio::sync::Mutex<()>,
    clock_warning: parking_lot::Once,
}

pub(super) struct Analysed {
    pub id: String,
    /// Without its values.
    pub text: String,
    pub analysis: Analysis,
}

impl Analyst {
    pub fn new(pool: &PgPool) -> Self {
        let options = pool.options().clone().min_connections(0).max_connections(CONNECTIONS).idle_timeout(IDLE_TIMEOUT);
        let pool = options.connect_lazy_with((*pool.connect_options()).clone());
        Self { pool, slots: Mutex::new(LruCache::new(MAX_STATEMENTS)), waiting: Semaphore::new(MAX_WAITING) }
    }

    pub async fn close(&self) {
        self.pool.close().await;
    }

    pub async fn analysis_of(&self, db: &Db, query: &Query<'_>) -> Arc<Analysed> {
        let sql = query.text();
        let analysed = |id, analysis| Analysed { id, text: without_values(sql), analysis };
        if sql.len() > MAX_STATEMENT_BYTES {
            return Arc::new(analysed(String::new(), Analysis::refused(Cause::TooLarge)));
        }
        let id = db.settings.source().with(sql);
        let slot = {
            let mut slots = self.slots.lock();
            slots.get(&id).cloned().unwrap_or_else(|| {
                let slot = Arc::<Slot>::default();
                slots.insert(id, Arc::clone(&slot));
                slot
            })
        };
        if let Some(kept) = slot.kept.get() {
            return kept;
        }
        let _asking = slot.asking.lock().await;
        if let Some(kept) = slot.kept.get() {
            return kept;
        }

        let id = format!("{id:?}");
        let follower = &db.shared.follower;
        let mut stamp = follower.stamp();
        let analysis = match self.waiting.try_acquire() {
            Ok(_place) => timeout(PATIENCE, self.analyse(db, query, &id, &mut stamp)).await.ok(),
            Err(_) => None,
        };
        let analysis = analysis.unwrap_or_else(|| Analysis::refused(Cause::Unanswered));
        let (stamp, lifetime) = match &analysis.plan {
            Ok(plan) => (stamp.with(plan.guards()), None),
            Err(cause) => {
                let may_pass = matches!(cause, Cause::Failed(_) | Cause::Unanswered | Cause::Session);
                (stamp.with([db.shared.tag_prefix.clone() + MIGRATION]), may_pass.then_some(RETRY_AFTER))
            }
        };
        let analysed = analysed(id, analysis);
        if analysed.analysis.filters_by_clock && analysed.analysis.plan.is_ok() {
            slot.clock_warning.call_once(|| {
                tracing::warn!(
                    statement = analysed.text,
                    "a cached query compares with the time, and its answer lasts for the whole `ttl` all the same. \
                     For a deadline such as a session's, select it, and compare it outside the cached code"
                );
            });
        }
        slot.kept.keep(analysed, stamp, lifetime)
    }

    /// `stamp` is set to the moment before the attempt that counts.
    async fn analyse(&self, db: &Db, query: &Query<'_>, id: &str, stamp: &mut Stamp) -> Analysis {
        for _ in 0..ATTEMPTS {
            *stamp = db.shared.follower.stamp();
            let cause = match self.describe(db, query).await {
                Ok(Description::Facts(facts)) if !db.settings.explain(&facts.session) => Cause::Session,
                Ok(Description::Facts(facts)) if facts.is_checked => return Analysis::of(&facts, id),
                // Until a migration has been noticed, a second one that undoes it would not be.
                Ok(Description::Facts(_)) => {
                    _ = Confirm::Store.scope(db.shared.follower.catch_up()).await;
                    continue;
                }
                Ok(Description::Error(code)) => Cause::Failed(code),
                Err(error) => code_of(&error).map_or(Cause::Unanswered, Cause::Failed),
            };
            return Analysis::refused(cause);
        }
        Analysis::refused(Cause::Unanswered)
    }

    async fn describe(&self, db: &Db, query: &Query<'_>) -> Result<Description, Error> {
        // The user's pool may have been given a new password.
        self.pool.set_connect_options((*db.pool().connect_options()).clone().disable_statement_logging());
        // Unless it gets to the end, the connection is closed, and so its transaction is rolled back.
        let mut connection = scopeguard::guard(self.pool.acquire().await?, |mut it| it.close_on_drop());
        let begin = format!(
            "BEGIN{}; SET TRANSACTION ISOLATION LEVEL READ COMMITTED READ WRITE; {DESCRIBE_SQL}",
            db.settings.sql()
        );
        ask(&mut connection, &begin).await?;

        let (pieces, numbers) = around_parameters(query.text());
        let mut arguments = PgArguments::default();
        arguments.add(pieces).map_err(Error::Encode)?;
        arguments.add(numbers).map_err(Error::Encode)?;
        arguments.add(types_of(&mut connection, query).await?).map_err(Error::Encode)?;
        arguments.add(db.settings.pool_role()).map_err(Error::Encode)?;
        let describe = Query::new(r#"SELECT pg_temp."cache describe"($1, $2, $3, $4)"#, Some(arguments), false);
        let row = connection.fetch_one(describe).await?;
        ask(&mut connection, "ROLLBACK").await?;
        drop(scopeguard::ScopeGuard::into_inner(connection));
        serde_json::from_str(row.try_get(0)?).map_err(|error| Error::Decode(error.into()))
    }
}

/// sqlx does not show the types of the arguments, so PostgreSQL is asked for them.
async fn types_of(connection: &mut PgConnection, query: &Query<'_>) -> Result<Vec<Oid>, Error> {
    let Some(arguments) = query.arguments.as_ref().filter(|arguments| arguments.len() > 0) else {
        return Ok(Vec::new());
    };
    let types = Vec::from_iter((1..=arguments.len()).map(|number| format!("pg_typeof(${number})")));
    let sql = format!("SELECT ARRAY[{}]::oid[]", types.join(", "));
    connection.fetch_one(Query::new(&sql, Some(arguments.clone()), false)).await?.try_get(0)
}
