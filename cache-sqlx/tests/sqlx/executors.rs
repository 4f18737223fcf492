//! Every way in which sqlx sends a query.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cache_core::Policy;
use cache_sqlx::Db;
use futures_util::{StreamExt, TryStreamExt};
use sqlx::{Executor, PgPool, QueryBuilder, Row, SqlSafeStr, Statement};

use crate::support::*;

async fn name_by(way: &str, db: &Db) -> sqlx::Result<String> {
    let query = || sqlx::query_scalar(NAME).bind(1);
    Ok(match way {
        "query" => sqlx::query(NAME).bind(1).fetch_one(db).await?.get(0),
        "query_as" => sqlx::query_as::<_, (String,)>(NAME).bind(1).fetch_optional(db).await?.unwrap().0,
        #[cfg(feature = "macros")]
        "macro" => sqlx::query!("SELECT name FROM users WHERE id = $1", 1).fetch_one(db).await?.name,
        "builder" => {
            let mut builder = QueryBuilder::new("SELECT name FROM users WHERE id IN (");
            builder.separated(", ").push_bind(1).push_bind(7).push_unseparated(")");
            builder.build_query_scalar().fetch_one(db).await?
        }
        "stream" => query().fetch(db).try_collect::<Vec<String>>().await?.concat(),
        "stream that is dropped" => query().fetch(db).next().await.unwrap()?,
        "unprepared" => query().persistent(false).fetch_one(db).await?,
        "prepared" => db.prepare(NAME.into_sql_str()).await?.query_scalar().bind(1).fetch_one(db).await?,
        "plain text" => sqlx::raw_sql("SELECT name FROM users WHERE id = 1").fetch_one(db).await?.get(0),
        "acquire" => query().fetch_one(&mut *db.acquire().await?).await?,
        "begin" => {
            let mut transaction = db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").await?;
            let name = query().fetch_one(&mut *transaction.begin().await?).await?;
            transaction.commit().await?;
            name
        }
        _ => panic!("there is no way `{way}`"),
    })
}

#[tokio::test]
async fn each_way_to_send_a_query_gives_the_load_its_rows() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    for db in [pod.db.clone(), pod.db.with_setting("app.tenant", "it's")] {
        let names = pod.cache.named::<(Db, &str), String>("names", Policy::new(HOUR));
        for way in [
            "query",
            "query_as",
            #[cfg(feature = "macros")]
            "macro",
            "builder",
            "stream",
            "stream that is dropped",
            "unprepared",
            "prepared",
            "plain text",
            "acquire",
            "begin",
        ] {
            let (key, loads) = ((db.clone(), way), AtomicUsize::new(0));
            let load = || {
                loads.fetch_add(1, Relaxed);
                name_by(way, &db)
            };
            let before = names.get_or_load_borrowed(&key, load).await.unwrap();
            pod.write(&format!("UPDATE users SET name = '{way}' WHERE id = 2")).await;
            assert_eq!(names.get_or_load_borrowed(&key, load).await.unwrap(), before);
            assert_eq!(loads.load(Relaxed), 1, "{way}: {:?}", pod.causes().await);
            pod.write(&format!("UPDATE users SET name = '{way}' WHERE id = 1")).await;
            assert_eq!(names.get_or_load_borrowed(&key, load).await.unwrap(), way);
            assert_eq!(name_by(way, &db).await.unwrap(), way, "outside a load");
        }
    }
}

#[tokio::test]
async fn a_query_fails_as_it_would_on_the_pool() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    for sql in [
        "SELEC 1",
        "SELECT 'open",
        "SELECT nothing FROM users",
        "SELECT 1 / (id - 1) FROM users WHERE id = $1",
        "SELECT * FROM users WHERE id = 1 / ($1 - 1)",
        "SELECT * FROM users WHERE id = $2",
        "SELECT $0",
        "SELECT $99999999999",
        "SELECT 1; SELECT 2",
        "SELECT 1; END; DROP TABLE comments; BEGIN",
    ] {
        let code = |error: sqlx::Error| error.into_database_error().unwrap().code().unwrap().into_owned();
        let expected = code(fetch(pod.db.pool(), sql, &[int(1)]).await.unwrap_err());
        assert_eq!(code(pod.try_read(sql, &[int(1)]).await.unwrap_err()), expected, "{sql}");
    }
    assert_eq!(pod.store("SELECT body FROM comments WHERE id = $1", &[int(1)]).await, ["Good"]);
}

#[tokio::test]
async fn a_pool_of_one_connection_is_enough() {
    let server = database(BLOG).await;
    let pool = sqlx::postgres::PgPoolOptions::new().max_connections(1).connect(&server.url()).await.unwrap();
    let cache = cache_core::Cache::default();
    let pod = Pod::new(cache.clone(), Db::new(&cache, pool).await.unwrap());
    let names = cache.named::<(), String>("names", Policy::new(HOUR));
    assert_eq!(names.get_or_load_borrowed(&(), || name_by("begin", &pod.db)).await.unwrap(), "Ada");
    assert!(names.peek(&()).await.unwrap().is_some());
    pod.write("UPDATE users SET name = 'Lovelace' WHERE id = 1").await;
    assert!(names.peek(&()).await.unwrap().is_none());
}

#[tokio::test]
async fn a_database_without_the_schema_gives_the_fix() {
    let server = test_servers::Postgres::start();
    let pool = PgPool::connect(&server.url()).await.unwrap();
    let error = Db::new(&cache_core::Cache::default(), pool).await.unwrap_err().to_string();
    assert!(error.contains("install"), "{error}");
}
