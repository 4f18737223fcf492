//! A service with a cached page for each item. It prints its address, and ends when its standard input closes.

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::{Path, Request, State};
use axum::http::{StatusCode, header};
use axum::middleware::{Next, from_fn};
use axum::routing::{get, post};
use cache_core::store::{self, Snapshot, StoreError, Swap};
use cache_core::{Cache, Confirm, cached, invalidates};
use cache_tower::{CacheLayer, ReadYourWritesLayer};
use tokio::io::AsyncReadExt;
use tokio::net::TcpListener;
use tokio::time::sleep;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Store {
    Redis,
    Cluster,
    Postgres,
    Sqlite,
    Memcached,
    #[cfg(feature = "dynamodb")]
    Dynamodb,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Way {
    Invalidates,
    Follow,
}

#[derive(clap::Args)]
pub struct Settings {
    #[arg(ignore_case = true)]
    store: Store,
    #[arg(ignore_case = true)]
    way: Way,
    url: String,
    database: String,
    /// In milliseconds. The way to Redis has it already.
    distance: u64,
}

/// A store whose every call takes this much longer.
struct Distant<S>(S, Duration);

impl<S> Distant<S> {
    async fn call<T>(&self, call: impl Future<Output = T>) -> T {
        if self.1.is_zero() {
            return call.await;
        }
        sleep(self.1 / 2).await;
        let answer = call.await;
        sleep(self.1 / 2).await;
        answer
    }
}

impl<S: store::Store> store::Store for Distant<S> {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        self.call(self.0.read(keys)).await
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        self.call(self.0.swap(swaps)).await
    }

    /// A write takes so long on moto that only a pod which polls seldom hears of it late.
    fn poll_interval(&self) -> Duration {
        self.0.poll_interval() * (1 + self.1.as_millis() as u32 / 2)
    }
}

async fn query(db: &Client, sql: &str, id: i32) -> i64 {
    db.query_typed_one(sql, &[(&id, Type::INT4)]).await.expect("the database is up").get(0)
}

#[cached(sync, ttl = "1h", tags("item:{id}"), skip(db))]
async fn version(db: &Client, id: i32) -> i64 {
    query(db, "SELECT version FROM items WHERE id = $1", id).await
}

async fn raise(db: Arc<Client>, id: i32) -> i64 {
    query(&db, "UPDATE items SET version = version + 1 WHERE id = $1 RETURNING version", id).await
}

#[invalidates(tags("item:{id}"))]
async fn raise_and_invalidate(db: Arc<Client>, id: i32) -> i64 {
    raise(db, id).await
}

async fn page(State(db): State<Arc<Client>>, Path(id): Path<i32>) -> String {
    version(&db, id).await.to_string()
}

pub async fn run(Settings { store, way, url, database, distance }: Settings) -> anyhow::Result<()> {
    let distance = Duration::from_millis(distance);
    // A busy test machine must not be taken for an outage.
    let builder = Cache::builder().store_timeout(Duration::from_secs(10));
    let builder = match store {
        Store::Redis => builder.redis(url),
        Store::Cluster => builder.redis_cluster([url]),
        Store::Postgres => builder.store(Distant(cache_postgres::Store::new(url)?, distance)),
        Store::Sqlite => builder.store(Distant(cache_sqlite::Store::new(url)?, distance)),
        Store::Memcached => builder.store(Distant(cache_memcached::Store::new(url)?, distance)),
        #[cfg(feature = "dynamodb")]
        Store::Dynamodb => builder.store(Distant(cache_dynamodb::Store::new(url)?, distance)),
    };
    let cache = builder.build()?;
    cache.install()?;
    let (db, socket) = tokio_postgres::connect(&database, NoTls).await?;
    tokio::spawn(socket);

    let write = move |State(db): State<Arc<Client>>, Path(id): Path<i32>| async move {
        let version = if way == Way::Follow { raise(db, id).await } else { raise_and_invalidate(db, id).await };
        (StatusCode::SEE_OTHER, [(header::LOCATION, format!("/items/{id}"))], version.to_string())
    };
    let mut writing = post(write);
    if way == Way::Follow {
        cache_postgres::follow(&cache, database).await?;
        writing = writing.layer(ReadYourWritesLayer::new(cache.clone()));
    }
    let hasty = writing.clone().layer(from_fn(|request: Request, next: Next| Confirm::Store.scope(next.run(request))));
    let reading = get(page).layer(CacheLayer::public(cache).ttl(Duration::from_secs(3600)));
    let app = Router::new().route("/items/{id}", reading.merge(writing)).route("/hasty/{id}", hasty);

    let listener = TcpListener::bind("127.0.0.1:0").await?;
    println!("{}", listener.local_addr()?);
    let mut input = tokio::io::stdin();
    tokio::select! {
        ended = axum::serve(listener, app.with_state(Arc::new(db))) => ended?,
        _ = input.read_u8() => {}
    }
    Ok(())
}
