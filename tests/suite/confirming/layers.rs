//! The layers that answer a write once a followed database's changes are everywhere.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use axum::Router;
use axum::body::Body;
use axum::routing::any;
use cache_core::Cache;
use cache_core::feed::{self, ChangeSet, Feed, FeedError};
use cache_examples::grpc::shop::catalog_client::CatalogClient;
use cache_examples::grpc::shop::catalog_server::CatalogServer;
use cache_examples::grpc::shop::{ProductId, ProductIds, Renaming};
use cache_tower::{CacheLayer, ReadYourWritesLayer};
use futures_util::future::join_all;
use http::{Method, Request, StatusCode};
use test_servers::{Flow, Proxy};
use tokio::sync::RwLock;
use tonic::transport::Server;
use tonic::transport::server::TcpIncoming;
use tower::ServiceExt;

use crate::grpc::{Shop, public};
use crate::support::*;

/// Each commit invalidates the tag `all`.
#[derive(Clone, Default)]
struct Database {
    commits: Arc<AtomicU64>,
    /// Only a `catch_up` makes one at once.
    checks: Arc<AtomicU64>,
    /// Nobody reads the log while it is locked.
    log: Arc<RwLock<()>>,
}

impl Feed for Database {
    type Position = u64;

    fn id(&self) -> &str {
        "database"
    }

    async fn changes(&self, since: Option<&u64>) -> Result<ChangeSet<u64>, FeedError> {
        let end = self.latest(since).await?;
        let mut changes = ChangeSet::new(end);
        match since {
            None => changes.invalidate_all("there is no position"),
            Some(since) if *since < end => changes.invalidate_tag("all"),
            Some(_) => {}
        }
        Ok(changes)
    }

    async fn latest(&self, _: Option<&u64>) -> Result<u64, FeedError> {
        drop(self.log.read().await);
        Ok(self.commits.load(SeqCst))
    }

    fn covers(&self, position: &u64, other: &u64) -> bool {
        position >= other
    }

    async fn check_tables(&self) -> Result<(), FeedError> {
        self.checks.fetch_add(1, SeqCst);
        Ok(())
    }
}

impl Database {
    async fn followed_by(cache: &Cache) -> Self {
        let database = Self::default();
        feed::follow(cache, database.clone(), feed::Options::default()).unwrap().catch_up().await.unwrap();
        database
    }

    /// Whether the call ends only once the log can be read.
    async fn holds_up<T>(&self, call: impl Future<Output = T>) -> bool {
        let lock = self.log.write().await;
        let mut call = Box::pin(call);
        let has_ended = tokio::time::timeout(ms(500), &mut call).await.is_ok();
        drop(lock);
        if !has_ended {
            soon(call).await;
        }
        !has_ended
    }
}

async fn send(app: &Router, method: Method, path: &str) -> StatusCode {
    let request = Request::builder().method(method).uri(path).header("host", "shop.test").body(Body::empty()).unwrap();
    app.clone().oneshot(request).await.unwrap().status()
}

on_each! { [alone, redis, cluster, sqlite]
    async fn a_write_through_either_layer_is_seen_by_another_pod(fleet) {
        let origin = Origin::default();
        let [reader, writer] = fleet.pods(&sync_for(HOUR), &origin).await;
        let database = Database::followed_by(&reader.cache).await;
        feed::follow(&writer.cache, database.clone(), feed::Options::default()).unwrap().catch_up().await.unwrap();
        let (commits, source) = (database.commits, origin.clone());
        let write = move || async move {
            source.write();
            commits.fetch_add(1, SeqCst);
            // A request that fails may still have committed.
            StatusCode::CONFLICT
        };
        let app = Router::new().route("/", any(write));
        let apps = [
            app.clone().layer(ReadYourWritesLayer::new(writer.cache.clone())),
            app.layer(CacheLayer::public(writer.cache.clone())),
        ];
        for (version, app) in (2..14).zip(apps.iter().cycle()) {
            reader.get(7).await;
            assert_eq!(send(app, Method::POST, "/").await, StatusCode::CONFLICT);
            assert_eq!(reader.get(7).await, version);
        }
    }
}

#[tokio::test]
async fn catch_up_waits_for_a_pod_whose_notices_are_held_and_not_for_a_relay_that_is_stuck() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let path = Proxy::to(fleet.server().port).await;
    let reader = Items::new(fleet.builder().redis(path.url()).build().unwrap(), sync_for(HOUR), &origin);
    // The first to follow is the relay.
    let database = Database::followed_by(&reader.cache).await;
    let writer = fleet.cache().await;
    let own_connection = Database { log: Arc::default(), ..database.clone() };
    feed::follow(&writer, own_connection, feed::Options::default()).unwrap().catch_up().await.unwrap();
    reader.get(7).await;

    let _stuck = database.log.write().await;
    path.set_messages(Flow::Held);
    origin.write();
    database.commits.fetch_add(1, SeqCst);
    let mut caught_up = Box::pin(writer.catch_up());
    assert!(tokio::time::timeout(ms(300), &mut caught_up).await.is_err(), "it did not wait");
    path.set_messages(Flow::Open);
    caught_up.await.unwrap();
    assert_eq!(reader.get(7).await, 2);
}

#[tokio::test]
async fn only_writes_wait_and_concurrent_ones_share_the_work() {
    let cache = Cache::default();
    let database = Database::followed_by(&cache).await;
    let app = Router::new().fallback(async || ()).layer(ReadYourWritesLayer::new(cache).except(" search/"));
    for (method, path, waits) in [
        (Method::GET, "/", false),
        (Method::OPTIONS, "/", false),
        (Method::POST, "/search?q=pen", false),
        (Method::POST, "/search/saved", true),
        (Method::DELETE, "/", true),
    ] {
        assert_eq!(database.holds_up(send(&app, method.clone(), path)).await, waits, "{method} {path}");
    }
    let before = database.checks.load(SeqCst);
    assert!(database.holds_up(join_all((0..100).map(|_| send(&app, Method::PUT, "/")))).await);
    assert!(database.checks.load(SeqCst) - before < 20);
}

#[tokio::test]
async fn a_write_is_answered_though_the_pod_cannot_catch_up() {
    let cache = Cache::default();
    Database::followed_by(&cache).await;
    cache.shutdown().await;
    assert!(cache.catch_up().await.is_err());
    let app = Router::new().fallback(async || ()).layer(ReadYourWritesLayer::new(cache));
    assert_eq!(send(&app, Method::POST, "/").await, StatusCode::OK);
}

#[tokio::test]
async fn a_layer_whose_cache_follows_nothing_says_so_once() {
    let logs = Logs::capture();
    let app = Router::new().fallback(async || ()).layer(ReadYourWritesLayer::new(Cache::default()));
    join_all((0..3).map(|_| send(&app, Method::POST, "/"))).await;
    assert_eq!(logs.count("follows no database"), 1);
}

#[tokio::test]
async fn a_grpc_call_gets_its_status_after_the_pods_unless_its_method_is_cached_or_excepted() {
    for is_list_excepted in [false, true] {
        let (cache, shop) = (Cache::default(), Shop::default());
        let database = Database::followed_by(&cache).await;
        let layer = ReadYourWritesLayer::new(cache.clone());
        let layer = if is_list_excepted { layer.except("shop.Catalog.ListProducts") } else { layer };
        let incoming = TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap();
        let address = incoming.local_addr().unwrap();
        let mut server = Server::builder().layer(layer).layer(public(&cache, sync_for(HOUR)));
        tokio::spawn(server.add_service(CatalogServer::new(shop.clone())).serve_with_incoming(incoming));
        let client = CatalogClient::connect(format!("http://{address}")).await.unwrap();

        let get = async { client.clone().get_product(ProductId { id: 7 }).await.unwrap() };
        assert!(!database.holds_up(get).await);
        let list = async {
            let mut products = client.clone().list_products(ProductIds { ids: vec![1, 2] }).await.unwrap().into_inner();
            while products.message().await.unwrap().is_some() {}
        };
        assert_eq!(database.holds_up(list).await, !is_list_excepted);
        for refusal in [None, Some(tonic::Code::Aborted)] {
            *shop.refusal.lock() = refusal;
            let rename = async { client.clone().rename_product(Renaming::default()).await };
            assert!(database.holds_up(rename).await, "{refusal:?}");
        }
    }
}
