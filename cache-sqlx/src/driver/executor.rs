//! The way of one statement: its analysis, its probe, the statement itself, and the wait for the pods after a write.

use async_stream::try_stream;
use futures_util::future::BoxFuture;
use futures_util::stream::BoxStream;
use futures_util::{StreamExt, TryStreamExt, stream};

use super::connection::Connection;
use super::db::Db;
use super::reading::Reading;
use super::release::core::Either;
use super::release::postgres::PgQueryResult;
use super::release::preparing;
use super::transaction::{Held, Transaction};
use super::{Error, Execute, Executor, PgRow, Postgres, Query};
use crate::text::{Control, Script, Verb, Writers};

/// A query that fails on the replica before it has given this many rows is sent to the primary.
const ROWS_HELD_BACK: usize = 10_000;

const PLAIN_TRANSACTION: &str = "a `Db` with settings cannot begin or end a transaction in plain SQL, since the statements \
                                 after that would lack them; use `begin` and `commit`";

type Item = Either<PgQueryResult, PgRow>;
type Items<'e> = BoxStream<'e, Result<Item, Error>>;

impl<'c> Executor<'c> for &'_ Db {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(self, query: E) -> Items<'e>
    where
        'c: 'e,
    {
        run_on_pool(self.clone(), Query::take(query))
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxFuture<'e, Result<Option<PgRow>, Error>>
    where
        'c: 'e,
    {
        first_row(self.fetch_many(query))
    }

    preparing!('c, |self| self.pool());
}

impl<'c> Executor<'c> for &'c mut Connection {
    type Database = Postgres;

    fn fetch_many<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(self, query: E) -> Items<'e>
    where
        'c: 'e,
    {
        run_on_connection(self, Query::take(query))
    }

    fn fetch_optional<'e, 'q: 'e, E: 'q + Execute<'q, Postgres>>(
        self,
        query: E,
    ) -> BoxFuture<'e, Result<Option<PgRow>, Error>>
    where
        'c: 'e,
    {
        first_row(self.fetch_many(query))
    }

    preparing!('c, |self| &mut *self.raw);
}

/// It reads to the end as sqlx does, since an error or a commit may come after the first row.
fn first_row(items: Items<'_>) -> BoxFuture<'_, Result<Option<PgRow>, Error>> {
    Box::pin(items.try_fold(None, |first, item| std::future::ready(Ok(first.or(item.right())))))
}

fn run_on_pool<'e, 'q: 'e>(db: Db, query: Result<Query<'q>, Error>) -> Items<'e> {
    Box::pin(try_stream! {
        let query = query?;
        let reading = Reading::of(&db, &query, None).await;
        let from_replica = match reading.as_ref().filter(|_| db.replica.is_some()) {
            Some(reading) => Box::pin(try_replica(&db, query.clone(), reading)).await,
            None => None,
        };
        let mut items = match from_replica {
            Some(items) => items,
            None => {
                let raw = db.pool().acquire().await?;
                run(Held::Owned(Connection::new(raw, db)), query, reading).await?
            }
        };
        while let Some(item) = items.try_next().await? {
            yield item;
        }
    })
}

fn run_on_connection<'e, 'q: 'e>(connection: &'e mut Connection, query: Result<Query<'q>, Error>) -> Items<'e> {
    Box::pin(try_stream! {
        let query = query?;
        let began_in = connection.is_in_transaction().then_some(&connection.began_in);
        let reading = Reading::of(&connection.db, &query, began_in).await;
        let mut items = run(Held::Borrowed(connection), query, reading).await?;
        while let Some(item) = items.try_next().await? {
            yield item;
        }
    })
}

async fn try_replica<'e, 'q: 'e>(db: &Db, query: Query<'q>, reading: &Reading) -> Option<Items<'e>> {
    let replica = db.replica.as_ref().filter(|_| !reading.needs_primary())?;
    let mut transaction = replica.begin(db).await?;
    if !reading.probe(&mut transaction.raw, &query).await.ok()? {
        replica.warn("its connections have another role, search path or time zone than the primary's");
        return None;
    }
    let mut items = in_transaction(transaction, query);
    let first: Vec<Item> = items.by_ref().take(ROWS_HELD_BACK).try_collect().await.ok()?;
    Some(stream::iter(first).map(Ok).chain(items).boxed())
}

async fn run<'e, 'q: 'e>(mut held: Held<'e>, query: Query<'q>, reading: Option<Reading>) -> Result<Items<'e>, Error> {
    let script = match held.writers().await? {
        Some(writers) => Script::of(query.text(), &writers),
        None => Script { may_write: true, ..Script::of(query.text(), &Writers::default()) },
    };
    if script.control.is_some() && !held.db.settings.is_empty() {
        return Err(Error::Configuration(PLAIN_TRANSACTION.into()));
    }
    held.has_written |= script.may_write;
    let commits = held.has_written && (script.has_end || !held.is_in_transaction());
    if !commits && script.control.is_none() {
        return send(held, query, reading).await;
    }

    // The caller may stop at the first row, so a write gives none until the pods have applied it.
    let items = match send(Held::Borrowed(&mut held), query, reading).await {
        Ok(items) => items.collect().await,
        Err(error) => vec![Err(error)],
    };
    if let Some(control) = script.control {
        held.is_in_plain_transaction = control == Control::Begin && held.depth() == 0;
        held.began_in = Default::default();
    }
    if commits {
        held.wait_for_pods().await;
    }
    Ok(stream::iter(items).boxed())
}

async fn send<'e, 'q: 'e>(mut held: Held<'e>, query: Query<'q>, reading: Option<Reading>) -> Result<Items<'e>, Error> {
    // Behind a pooler, a statement without a name is lost between two transactions.
    let is_lost = query.arguments.is_some()
        && (held.db.shared.is_unprepared && Verb::of(query.text()) != Verb::Other
            || !query.is_persistent && reading.is_some());
    let needs_transaction = !held.is_in_transaction() && (!held.db.settings.is_empty() || is_lost);
    if needs_transaction {
        let mut transaction = Transaction::begin(held, None).await?;
        if let Some(reading) = reading
            && !reading.probe_or_refuse(&mut transaction.raw, &query).await
        {
            transaction = Transaction::begin(transaction.roll_back_at_once().await?, None).await?;
        }
        return Ok(in_transaction(transaction, query));
    }
    match reading {
        // A probe that fails must not take the user's transaction with it.
        Some(reading) if held.is_in_transaction() => {
            let mut savepoint = held.begin().await?;
            match reading.probe_or_refuse(&mut savepoint.raw, &query).await {
                true => savepoint.commit().await?,
                false => savepoint.rollback().await?,
            }
        }
        Some(reading) => _ = reading.probe_or_refuse(&mut held.raw, &query).await,
        None => {}
    }
    Ok(Box::pin(try_stream! {
        let mut items = held.raw.fetch_many(query);
        while let Some(item) = items.try_next().await? {
            yield item;
        }
    }))
}

/// Runs the query in a transaction that was begun for it alone.
fn in_transaction<'e, 'q: 'e>(mut transaction: Transaction<'e>, query: Query<'q>) -> Items<'e> {
    Box::pin(try_stream! {
        let mut items = transaction.raw.fetch_many(query);
        while let Some(item) = items.try_next().await? {
            yield item;
        }
        drop(items);
        transaction.commit_at_once().await?;
    })
}
