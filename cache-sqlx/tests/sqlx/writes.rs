//! A write through `Db` is seen by every pod when it returns.

use std::time::Duration;

use cache_core::feed::Options;
use cache_core::{Cache, cached};
use cache_sqlx::{Connection, Db};
use futures_util::StreamExt;
use test_servers::Redis;

use crate::support::*;

const RENAME: &str = "UPDATE users SET name = $1 WHERE id = 1 RETURNING id";

async fn rename_by(way: &str, db: &Db, name: &str) -> sqlx::Result<()> {
    let query = sqlx::query(RENAME).bind(name);
    let plain = RENAME.replace("$1", &format!("'{name}'"));
    match way {
        "execute" => _ = query.execute(db).await?,
        "fetch_one" => _ = query.fetch_one(db).await?,
        "the first row of a stream" => _ = query.fetch(db).next().await.unwrap()?,
        "a connection" => _ = query.execute(&mut *db.acquire().await?).await?,
        "a setting" => _ = query.execute(&db.with_setting("app.user", 1)).await?,
        "a transaction" => {
            let mut transaction = db.begin().await?;
            let mut savepoint = transaction.begin().await?;
            query.execute(&mut *savepoint).await?;
            savepoint.commit().await?;
            transaction.begin().await?.rollback().await?;
            transaction.commit().await?;
        }
        "a transaction in plain SQL" => {
            let mut connection = db.acquire().await?;
            execute(&mut *connection, "BEGIN").await?;
            query.execute(&mut *connection).await?;
            execute(&mut *connection, "COMMIT").await?;
        }
        "a script that fails after its commit" => {
            _ = execute(db, &format!("{plain}; COMMIT; SELECT 1 / 0")).await.unwrap_err()
        }
        "a CTE" => _ = execute(db, &format!("WITH done AS ({plain}) SELECT 1")).await?,
        "a function" => _ = sqlx::query("SELECT rename($1)").bind(name).execute(db).await?,
        "a trigger of a table that is not watched" => {
            _ = sqlx::query("INSERT INTO requests VALUES ($1)").bind(name).execute(db).await?
        }
        _ => panic!("there is no way `{way}`"),
    }
    Ok(())
}

#[tokio::test]
async fn each_way_to_write_is_seen_on_another_pod_at_once() {
    let (server, redis) = (database(BLOG).await, Redis::start());
    server.run(
        "CREATE FUNCTION rename(text) RETURNS void LANGUAGE sql AS 'UPDATE users SET name = $1 WHERE id = 1';
         CREATE TABLE requests (name text);
         CREATE FUNCTION obey() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN PERFORM rename(NEW.name); RETURN NEW; END';
         CREATE TRIGGER obey AFTER INSERT ON requests FOR EACH ROW EXECUTE FUNCTION obey()",
    );
    let writer = Pod::start(cache_on(&redis).await, &server.url()).await;
    let reader = Pod::start(cache_on(&redis).await, &server.url()).await;
    for way in [
        "execute",
        "fetch_one",
        "the first row of a stream",
        "a connection",
        "a setting",
        "a transaction",
        "a transaction in plain SQL",
        "a script that fails after its commit",
        "a CTE",
        "a function",
        "a trigger of a table that is not watched",
    ] {
        for round in 0..5 {
            writer.store(NAME, &[int(1)]).await;
            assert!(reader.read(NAME, &[int(1)]).await.is_hit, "the pods share the entry");
            let name = format!("{way} {round}");
            rename_by(way, &writer.db, &name).await.unwrap();
            assert_eq!(reader.read(NAME, &[int(1)]).await.rows, [name]);
        }
    }
}

#[cached(sync, ttl = "1h")]
async fn name_on(connection: &mut Connection) -> sqlx::Result<String> {
    sqlx::query_scalar(NAME).bind(1).fetch_one(connection).await
}

#[cached(sync, ttl = "1h", skip(connection))]
async fn name_on_skipped(connection: &mut Connection) -> sqlx::Result<String> {
    sqlx::query_scalar(NAME).bind(1).fetch_one(connection).await
}

#[tokio::test]
async fn a_cached_call_in_a_transaction_runs_uncached() {
    let server = database(BLOG).await;
    let Pod { cache, db, .. } = Pod::alone(&server).await;
    let names = async |connection: &mut Connection| {
        [cache.scope(name_on(connection)).await.unwrap(), cache.scope(name_on_skipped(connection)).await.unwrap()]
    };
    let mut other = db.acquire().await.unwrap();
    for is_plain_sql in [false, true] {
        for _ in 0..2 {
            assert_eq!(names(&mut other).await, ["Ada"; 2]);
        }
        assert_eq!(cache.stats().total().loads_started, 1, "a skipped connection cannot be asked");
        let mut connection = db.acquire().await.unwrap();
        let mut transaction;
        let open = if is_plain_sql {
            execute(&mut *connection, "begin").await.unwrap();
            &mut *connection
        } else {
            transaction = connection.begin().await.unwrap();
            &mut *transaction
        };
        fetch(&mut *open, RENAME, &[text("Uncommitted")]).await.unwrap();
        assert_eq!(names(open).await, ["Uncommitted"; 2]);
        assert_eq!(names(&mut other).await, ["Ada"; 2]);
    }
    assert_eq!(fetch(&db, NAME, &[int(1)]).await.unwrap(), ["Ada"]);
}

#[tokio::test]
async fn a_load_that_borrows_an_older_transaction_is_not_stored() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let mut transaction = pod.db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await.unwrap();
    fetch(&mut *transaction, "SELECT 1", &[]).await.unwrap();
    pod.write("UPDATE users SET name = 'Lovelace' WHERE id = 1").await;

    let names = pod.cache.named::<(), Vec<String>>("names", cache_core::Policy::new(HOUR));
    assert_eq!(
        names.get_or_load_borrowed(&(), || fetch(&mut *transaction, NAME, const { &[int(1)] })).await.unwrap(),
        ["Ada"]
    );
    assert_eq!(names.peek(&()).await.unwrap(), None);
}

#[tokio::test]
async fn a_read_or_a_write_to_an_unwatched_table_does_not_wait_for_the_log() {
    let server = database(BLOG).await;
    server.run("CREATE TABLE visits (page text)");
    let pod = Pod::alone(&server).await;
    pod.write("SELECT 1").await;
    // While this is held, a write would wait for 10 s and then log that it has given up.
    let mut gate = pod.db.pool().begin().await.unwrap();
    execute(&mut *gate, "LOCK cache.log").await.unwrap();
    for sql in ["SELECT * FROM users", "INSERT INTO visits VALUES ('/')"] {
        tokio::time::timeout(std::time::Duration::from_secs(3), pod.write(sql)).await.unwrap();
    }
}

#[tokio::test]
async fn a_write_whose_caller_leaves_still_invalidates() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    pod.store(NAME, &[int(1)]).await;
    let mut gate = pod.db.pool().begin().await.unwrap();
    execute(&mut *gate, "SELECT FROM users FOR UPDATE").await.unwrap();
    let is_waiting = async || server.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1";
    tokio::select! {
        _ = rename_by("execute", &pod.db, "Lovelace") => panic!("the row is locked"),
        () = eventually("the write is with the database", is_waiting) => {}
    }
    gate.rollback().await.unwrap();
    eventually("the entry has the new name", async || pod.read(NAME, &[int(1)]).await.rows == ["Lovelace"]).await;
}

#[tokio::test]
async fn past_the_max_lag_of_its_db_a_pod_serves_nothing_that_it_read_before() {
    const MAX_LAG: Duration = Duration::from_millis(600);
    let (mut server, cache) = (database(BLOG).await, Cache::default());
    let pool = sqlx::PgPool::connect(&server.url()).await.unwrap();
    let db = Db::with_options(&cache, pool, Options::default().max_lag(MAX_LAG)).await.unwrap();
    let (pod, sql) = (Pod::new(cache, db), "SELECT name FROM users WHERE id = 1");
    pod.read(sql, &[]).await;
    eventually("it is a hit", async || pod.read(sql, &[]).await.is_hit).await;

    server.crash();
    eventually("the lag shows", async || pod.cache.health().lag().unwrap() > 2 * MAX_LAG).await;
    assert_eq!(pod.peek(sql, &[]).await, None);
}
