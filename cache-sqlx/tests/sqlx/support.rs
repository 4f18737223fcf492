use std::io::Write;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use cache_core::{Cache, Connection, Explanation, Named, Policy};
use cache_sqlx::Db;
use parking_lot::Mutex;
use sqlx::postgres::{PgArguments, PgRow};
use sqlx::{Arguments, AssertSqlSafe, PgExecutor, PgPool, Row, ValueRef};
use test_servers::{Postgres, Redis};

pub const HOUR: Duration = Duration::from_secs(3600);

/// Long, so that a busy test machine is not taken for a failure.
pub const PATIENCE: Duration = Duration::from_secs(30);

pub const BLOG: &str = "
    CREATE TABLE users (id int PRIMARY KEY, name text NOT NULL, last_seen int);
    CREATE TABLE articles (id int PRIMARY KEY, slug text UNIQUE, author_id int REFERENCES users, title text);
    CREATE TABLE comments (id int PRIMARY KEY, article_id int REFERENCES articles, user_id int REFERENCES users, body text);
    INSERT INTO users VALUES (1, 'Ada'), (2, 'Alan'), (3, 'Grace');
    INSERT INTO articles VALUES (1, 'engine', 1, 'Engine'), (2, 'tape', 2, 'Tape'), (3, 'moth', 3, 'Moth');
    INSERT INTO comments VALUES (1, 1, 2, 'Good'), (2, 2, 3, 'Long');";

pub const NAME: &str = "SELECT name FROM users WHERE id = $1";

#[derive(Clone, Debug)]
pub enum Argument {
    Small(Option<i16>),
    Int(Option<i32>),
    Big(Option<i64>),
    Float(Option<f64>),
    Text(Option<&'static str>),
    Ints(Vec<Option<i32>>),
    Texts(Vec<Option<&'static str>>),
}

pub const fn int(value: i32) -> Argument {
    Argument::Int(Some(value))
}

pub const fn text(value: &'static str) -> Argument {
    Argument::Text(Some(value))
}

/// The rows in the order of their bytes, since a query need not have one of its own.
pub async fn fetch(executor: impl PgExecutor<'_>, sql: &str, arguments: &[Argument]) -> sqlx::Result<Vec<String>> {
    let mut bound = PgArguments::default();
    for argument in arguments {
        match argument {
            Argument::Small(value) => bound.add(value),
            Argument::Int(value) => bound.add(value),
            Argument::Big(value) => bound.add(value),
            Argument::Float(value) => bound.add(value),
            Argument::Text(value) => bound.add(value),
            Argument::Ints(value) => bound.add(value),
            Argument::Texts(value) => bound.add(value),
        }
        .unwrap();
    }
    let rows = sqlx::query_with(AssertSqlSafe(sql), bound).fetch_all(executor).await?;
    let mut rows = Vec::from_iter(rows.iter().map(text_of));
    rows.sort();
    Ok(rows)
}

fn text_of(row: &PgRow) -> String {
    let column = |index| match row.try_get_raw(index).unwrap() {
        value if value.is_null() => "NULL".to_owned(),
        value => value.as_bytes().unwrap().escape_ascii().to_string(),
    };
    Vec::from_iter((0..row.len()).map(column)).join("|")
}

pub async fn execute(executor: impl PgExecutor<'_>, sql: &str) -> sqlx::Result<u64> {
    Ok(sqlx::raw_sql(AssertSqlSafe(sql)).execute(executor).await?.rows_affected())
}

/// A server on which this SQL has run, and whose tables are then watched.
pub async fn database(sql: &str) -> Postgres {
    let server = Postgres::start();
    fill(&server.url(), sql).await;
    server
}

pub async fn fill(url: &str, sql: &str) {
    LazyLock::force(&LOG);
    let pool = PgPool::connect(url).await.unwrap();
    cache_sqlx::install(&pool).await.unwrap();
    execute(&pool, &format!("{sql}; SELECT cache.watch_all('public')"))
        .await
        .unwrap_or_else(|it| panic!("{it}: {sql}"));
    pool.close().await;
}

pub async fn cache_on(redis: &Redis) -> Cache {
    let cache = Cache::builder().redis(redis.url()).store_timeout(PATIENCE).build().unwrap();
    eventually("the pod connects", async || *cache.health().connection() == Connection::Connected).await;
    cache
}

/// A cache of the answers to any SQL.
#[derive(Clone)]
pub struct Pod {
    pub cache: Cache,
    pub db: Db,
    answers: Named<(Db, String), Vec<String>>,
}

#[derive(Debug)]
pub struct Answer {
    pub rows: Vec<String>,
    pub is_hit: bool,
}

impl Pod {
    pub async fn alone(server: &Postgres) -> Self {
        Self::start(Cache::default(), &server.url()).await
    }

    pub async fn start(cache: Cache, url: &str) -> Self {
        let db = Db::new(&cache, PgPool::connect(url).await.unwrap()).await.unwrap();
        Self::new(cache, db)
    }

    pub fn new(cache: Cache, db: Db) -> Self {
        Self { answers: cache.named("answers", Policy::new(HOUR).sync()), cache, db }
    }

    pub fn with(&self, db: Db) -> Self {
        Self { db, ..self.clone() }
    }

    fn key(&self, sql: &str, arguments: &[Argument]) -> (Db, String) {
        (self.db.clone(), format!("{sql} {arguments:?}"))
    }

    pub async fn try_read(&self, sql: &str, arguments: &[Argument]) -> sqlx::Result<Answer> {
        let is_hit = AtomicBool::new(true);
        let load = || {
            is_hit.store(false, Relaxed);
            fetch(&self.db, sql, arguments)
        };
        let rows = self.answers.get_or_load_borrowed(&self.key(sql, arguments), load).await?;
        Ok(Answer { rows, is_hit: is_hit.into_inner() })
    }

    pub async fn read(&self, sql: &str, arguments: &[Argument]) -> Answer {
        self.try_read(sql, arguments).await.unwrap_or_else(|error| panic!("{error}: {sql}"))
    }

    /// Reads it, and checks that it is stored.
    pub async fn store(&self, sql: &str, arguments: &[Argument]) -> Vec<String> {
        let rows = self.read(sql, arguments).await.rows;
        assert_eq!(self.peek(sql, arguments).await.as_ref(), Some(&rows), "{sql}: {:?}", self.causes().await);
        rows
    }

    pub async fn peek(&self, sql: &str, arguments: &[Argument]) -> Option<Vec<String>> {
        self.answers.peek(&self.key(sql, arguments)).await.unwrap()
    }

    pub async fn explain(&self, sql: &str, arguments: &[Argument]) -> Explanation {
        self.answers.explain(&self.key(sql, arguments)).await
    }

    /// Why statements have not been stored.
    pub async fn causes(&self) -> Vec<String> {
        let statements = self.cache.fleet().survey().await.unwrap().statements();
        statements.into_iter().filter(|it| !it.is_stored).map(|it| format!("{}: {}", it.cause, it.text)).collect()
    }

    pub async fn write(&self, sql: &str) {
        execute(&self.db, sql).await.unwrap_or_else(|error| panic!("{error}: {sql}"));
    }

    /// Runs the SQL past the pod, and returns when that has applied it.
    pub async fn after(&self, server: &Postgres, sql: &str) {
        server.run(sql);
        self.cache.catch_up().await.unwrap();
    }
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

/// What this project's crates have logged, in all tests.
static LOG: LazyLock<Log> = LazyLock::new(|| {
    use tracing_subscriber::prelude::*;
    let log = Log::default();
    let writer = log.clone();
    let ours = tracing_subscriber::filter::Targets::new().with_target("cache", tracing::Level::INFO);
    tracing_subscriber::registry()
        .with(tracing_subscriber::fmt::layer().with_writer(move || writer.clone()))
        .with(ours)
        .init();
    log
});

#[derive(Clone, Default)]
struct Log(Arc<Mutex<Vec<u8>>>);

impl Write for Log {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

pub fn logged(words: &str) -> Vec<String> {
    String::from_utf8_lossy(&LOG.0.lock()).lines().filter(|line| line.contains(words)).map(str::to_owned).collect()
}

pub async fn page_of(app: &axum::Router, request: http::request::Builder) -> String {
    use tower::ServiceExt;
    let response = app.clone().oneshot(request.body(axum::body::Body::empty()).unwrap()).await.unwrap();
    String::from_utf8(axum::body::to_bytes(response.into_body(), usize::MAX).await.unwrap().into()).unwrap()
}
