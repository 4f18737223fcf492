//! A committed write reaches every pod.

use std::time::Duration;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, CacheBuilder, Error, Policy, depends_on};
use test_servers::{Cluster, Hosted, PgBouncer, Postgres, Redis, Rules};

use crate::support::{HOUR, Pod, eventually, session, shop};

/// Two pods see exactly the rows that were written, in the order in which they were committed.
pub async fn assert_pods_follow(server: &Postgres, url: &str, builder: impl Fn() -> CacheBuilder) {
    let pods = [Pod::start(builder(), url).await, Pod::start(builder(), url).await];
    let assert_prices = async |loaded: u32, expected: [u32; 3]| {
        for pod in &pods {
            pod.changes.catch_up().await.unwrap();
            for (id, price) in (1..).zip(expected) {
                assert_eq!(pod.price(id, loaded).await, price, "item {id}");
            }
        }
    };
    assert_prices(1, [1, 1, 1]).await;

    let slow = session(&server.url()).await;
    slow.batch_execute("BEGIN; UPDATE items SET price = 3 WHERE id = 1").await.unwrap();
    server.run("UPDATE items SET price = 2 WHERE id = 2");
    assert_prices(2, [1, 2, 1]).await;
    slow.batch_execute("COMMIT").await.unwrap();
    assert_prices(3, [3, 2, 1]).await;

    server.run("SELECT cache.invalidate('item:' || generate_series(3, 5000))");
    assert_prices(4, [3, 2, 4]).await;
    server.run("TRUNCATE items");
    assert_prices(5, [5, 5, 5]).await;

    // Nobody calls `catch_up` for this one.
    server.run("INSERT INTO items VALUES (1)");
    eventually("the write arrives", async || pods[1].price(1, 6).await == 6).await;
    assert!(pods[1].cache.health().lag().is_some());
}

pub fn patient() -> CacheBuilder {
    Cache::builder().store_timeout(Duration::from_secs(10))
}

#[tokio::test]
async fn with_no_store() {
    let server = shop().await;
    assert_pods_follow(&server, &server.url(), Cache::builder).await;
}

#[tokio::test]
async fn with_the_store_in_memory() {
    let (server, store) = (shop().await, MemoryStore::new());
    assert_pods_follow(&server, &server.url(), || Cache::builder().memory(&store.link())).await;
}

#[tokio::test]
async fn with_redis() {
    let (server, redis) = (shop().await, Redis::start());
    assert_pods_follow(&server, &server.url(), || patient().redis(redis.url())).await;
}

#[tokio::test]
#[ignore = "needs PgBouncer: tests/full servers"]
async fn with_redis_and_through_pgbouncer() {
    let (server, redis) = (shop().await, Redis::start());
    let pooler = PgBouncer::to(&server);
    cache_postgres::install(pooler.url()).await.unwrap();
    assert_pods_follow(&server, &pooler.url(), || patient().redis(redis.url())).await;
}

#[tokio::test]
async fn with_a_cluster() {
    let (server, cluster) = (shop().await, Cluster::start());
    assert_pods_follow(&server, &server.url(), || patient().redis_cluster(cluster.urls())).await;
}

#[tokio::test]
async fn with_shards_behind_a_proxy() {
    let (server, service) = (shop().await, Hosted::start(Rules::ELASTICACHE_SERVERLESS));
    assert_pods_follow(&server, &server.url(), || patient().redis_proxy(service.url())).await;
}

#[tokio::test]
async fn with_the_same_database_as_the_store() {
    let server = shop().await;
    assert_pods_follow(&server, &server.url(), || patient().store(cache_postgres::Store::new(server.url()).unwrap()))
        .await;
}

#[tokio::test]
#[ignore = "needs PgBouncer: tests/full servers"]
async fn with_the_same_database_as_the_store_through_pgbouncer() {
    let server = shop().await;
    let pooler = PgBouncer::to(&server);
    assert_pods_follow(&server, &pooler.url(), || patient().store(cache_postgres::Store::new(pooler.url()).unwrap()))
        .await;
}

#[tokio::test]
async fn with_sqlite_as_the_store() {
    let (server, directory) = (shop().await, tempfile::tempdir().unwrap());
    let store = || cache_sqlite::Store::new(directory.path().join("cache.db")).unwrap();
    assert_pods_follow(&server, &server.url(), || patient().store(store())).await;
}

#[tokio::test]
async fn a_mark_serves_the_old_value_while_it_refreshes() {
    let server = shop().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    pod.price(1, 1).await;
    server.run("SELECT cache.mark_stale('item:1')");
    pod.changes.catch_up().await.unwrap();
    assert_eq!(pod.price(1, 2).await, 1);
    eventually("the refresh ends", async || pod.price(1, 2).await == 2).await;
}

#[tokio::test]
async fn a_write_during_a_load_wins_even_over_a_late_tag() {
    let (server, redis) = (shop().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    let page = pod.cache.named::<(), u32>("page", Policy::new(HOUR).sync());
    let (writer, changes) = (session(&server.url()).await, pod.changes.clone());
    let overtaken = page.get_or_load(&(), move || async move {
        writer.batch_execute("UPDATE items SET price = 2 WHERE id = 1").await?;
        changes.catch_up().await?;
        depends_on("item:1");
        anyhow::Ok(1)
    });
    assert_eq!(overtaken.await.unwrap(), 1);
    assert_eq!(page.peek(&()).await.unwrap(), None);
}

#[tokio::test]
async fn a_pod_that_joins_or_leaves_invalidates_nothing() {
    let (server, redis) = (shop().await, Redis::start());
    let first = Pod::start(patient().redis(redis.url()), &server.url()).await;
    first.price(1, 1).await;
    first.price(2, 1).await;
    first.cache.shutdown().await;
    assert!(matches!(first.changes.catch_up().await, Err(Error::Behind { .. })));

    // No pod is running now.
    server.run("UPDATE items SET price = 2 WHERE id = 2");
    let second = Pod::start(patient().redis(redis.url()), &server.url()).await;
    assert_eq!([second.price(1, 2).await, second.price(2, 2).await], [1, 2]);
}

#[tokio::test]
async fn a_dropped_cache_closes_its_connections() {
    let (server, redis) = (shop().await, Redis::start());
    let connections = || server.run("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cache-postgres'");
    for builder in [Cache::builder(), patient().redis(redis.url())] {
        let pod = Pod::start(builder, &server.url()).await;
        assert_ne!(connections(), "0");
        drop(pod);
        eventually("they close", async || connections() == "0").await;
    }
}

#[tokio::test]
async fn one_cache_follows_two_databases() {
    let (servers, redis) = ([shop().await, shop().await], Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &servers[0].url()).await;
    let second = cache_postgres::follow(&pod.cache, servers[1].url()).await.unwrap();
    for (server, changes) in servers.iter().zip([&pod.changes, &second]) {
        let before = pod.price(1, 1).await;
        server.run("UPDATE items SET price = 1 WHERE id = 1");
        changes.catch_up().await.unwrap();
        assert_eq!(pod.price(1, before + 1).await, before + 1);
    }
}

#[tokio::test]
async fn a_broken_template_shows_in_every_pods_health_until_it_is_mended() {
    let (server, redis) = (shop().await, Redis::start());
    let start = async || Pod::start(patient().redis(redis.url()), &server.url()).await;
    let pods = [start().await, start().await];
    server.run("ALTER TABLE items RENAME id TO number");
    for pod in &pods {
        let names_it =
            async || pod.cache.health().follow_problem().is_some_and(|problem| problem.contains("item:{id}"));
        eventually("the problem shows", names_it).await;
    }
    server.run("SELECT cache.watch('items', 'item:{number}')");
    eventually("the problem ends", async || pods[1].cache.health().follow_problem().is_none()).await;
}
