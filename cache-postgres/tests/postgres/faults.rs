//! Promise 10: whichever server fails, no committed write is forgotten.

use std::process::Command;
use std::time::Duration;

use cache_core::fleet::{Event, Scope};
use cache_core::{Cache, CacheBuilder, Connection, Policy};
use test_servers::{Cluster, Flow, Postgres, Proxy, Redis};

use crate::following::patient;
use crate::support::{HOUR, LogReader, Pod, eventually, shop};

const MAX_LAG: Duration = Duration::from_millis(600);

fn url_of(proxy: &Proxy) -> String {
    format!("postgres://postgres@127.0.0.1:{}/postgres", proxy.port)
}

async fn with_max_lag(builder: CacheBuilder, url: &str, max_lag: Duration) -> Pod {
    let cache = builder.build().unwrap();
    let changes = cache_postgres::follow(&cache, url).max_lag(max_lag).await.unwrap();
    Pod::new(cache, changes)
}

#[tokio::test]
async fn what_redis_loses_in_a_restart_from_a_snapshot_is_invalidated_again_and_no_more() {
    let (server, mut redis) = (shop().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    pod.price(1, 1).await;
    pod.price(2, 1).await;
    redis.run::<()>("SAVE");
    server.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();

    // No pod is left to repeat it from memory.
    pod.cache.shutdown().await;
    redis.restart();
    let newcomer = Pod::start(patient().redis(redis.url()), &server.url()).await;
    newcomer.recover().await;
    assert_eq!([newcomer.price(1, 2).await, newcomer.price(2, 2).await], [2, 1]);
}

/// Puts the prices of 1 back into Redis, after item 1 has changed. The pod cannot read the log until the path opens.
async fn restore_behind_the_pods_back(pod: &Pod, server: &Postgres, redis: &mut Redis, path: &Proxy) {
    for id in 1..=64 {
        pod.price(id, 1).await;
    }
    // The first follower invalidates the namespace. Unless the snapshot says that it has that, the pod repeats it.
    let positions = || redis.run::<Vec<String>>("HVALS cache:control:timeline");
    let before = positions();
    pod.cache.invalidate_tag("unrelated").await.unwrap();
    eventually("the pod notes its position", async || positions() != before).await;
    redis.run::<()>("SAVE");
    server.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();

    path.set_all(Flow::Held);
    redis.restart();
    let probe = pod.cache.named::<(), ()>("probe", Policy::new(HOUR));
    eventually("the pod reconnects", async || probe.set(&(), ()).await.is_ok()).await;
}

#[tokio::test]
async fn a_restored_value_is_not_served_even_before_the_replay() {
    for has_max_lag in [true, false] {
        let (server, mut redis) = (shop().await, Redis::start());
        let (builder, path) = (patient().redis(redis.url()), Proxy::to(server.port).await);
        let url = url_of(&path);
        let pod = if has_max_lag { with_max_lag(builder, &url, HOUR).await } else { Pod::start(builder, &url).await };
        restore_behind_the_pods_back(&pod, &server, &mut redis, &path).await;
        assert_eq!(pod.price(1, 2).await, 2, "with max_lag: {has_max_lag}");
    }
}

#[tokio::test]
async fn without_max_lag_a_pod_that_cannot_check_the_store_soon_uses_it_again() {
    let (server, mut redis) = (shop().await, Redis::start());
    let path = Proxy::to(server.port).await;
    let pod = Pod::start(patient().redis(redis.url()), &url_of(&path)).await;
    restore_behind_the_pods_back(&pod, &server, &mut redis, &path).await;

    // A load that fails leaves the value in Redis alone.
    eventually("the price comes from Redis", async || pod.price_without_origin(2).await == Some(1)).await;
}

#[tokio::test]
async fn one_node_of_a_cluster_that_goes_back_in_time_is_caught_up() {
    let (server, mut cluster) = (shop().await, Cluster::start());
    let pod = Pod::start(patient().redis_cluster(cluster.urls()), &server.url()).await;
    for id in 1..=64 {
        pod.price(id, 1).await;
    }
    cluster.nodes[1].run::<()>("SAVE");
    server.run("UPDATE items SET price = 2");
    pod.changes.catch_up().await.unwrap();

    cluster.nodes[1].restart();
    eventually("the node serves", async || cluster.nodes[1].run::<String>("CLUSTER INFO").contains("state:ok")).await;
    let newcomer = Pod::start(patient().redis_cluster(cluster.urls()), &server.url()).await;
    newcomer.recover().await;
    for id in 1..=64 {
        assert_eq!(newcomer.price(id, 2).await, 2, "item {id}");
    }
}

#[tokio::test]
async fn while_redis_is_down_each_pod_reads_the_log_itself() {
    let (server, redis) = (shop().await, Redis::start());
    let path = Proxy::to(redis.port).await;
    let pod = Pod::start(patient().redis(path.url()), &server.url()).await;
    pod.price(1, 1).await;
    pod.price(2, 1).await;
    path.set_all(Flow::Cut);
    eventually("the outage shows", async || *pod.cache.health().connection() != Connection::Connected).await;

    server.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();
    assert_eq!([pod.price(1, 2).await, pod.price(2, 2).await], [2, 1]);
}

#[tokio::test]
async fn a_pod_that_starts_while_redis_is_down_reads_the_log_and_later_costs_the_store_nothing() {
    let (server, redis) = (shop().await, Redis::start());
    let other = Pod::start(patient().redis(redis.url()), &server.url()).await;
    other.price(3, 1).await;
    let path = Proxy::to(redis.port).await;
    path.set_all(Flow::Cut);
    let pod = Pod::start(patient().redis(path.url()), &server.url()).await;
    assert!(pod.cache.health().is_ready());
    assert_eq!([pod.price(1, 1).await, pod.price(2, 1).await], [1, 1]);
    pod.after(&server, "UPDATE items SET price = 2 WHERE id = 1").await;
    assert_eq!([pod.price(1, 2).await, pod.price(2, 2).await], [2, 1]);

    path.set_all(Flow::Open);
    eventually("it connects", async || *pod.cache.health().connection() == Connection::Connected).await;
    pod.recover().await;
    assert_eq!(pod.price(3, 2).await, 1);
}

#[tokio::test]
async fn while_no_pod_can_be_the_relay_each_reads_the_log_itself() {
    let (server, redis) = (shop().await, Redis::start());
    let first = Pod::start(patient().redis(redis.url()), &server.url()).await;
    assert_eq!([first.price(1, 1).await, first.price(2, 1).await, first.price(3, 1).await], [1; 3]);
    let lease = redis.keys("*feed*:lock").remove(0);
    first.cache.shutdown().await;
    redis.run::<()>(&format!("HSET {lease} token {} length 3600000", "f".repeat(32)));
    redis.run::<()>(&format!("EXPIRE {lease} 3600"));

    server.run("UPDATE items SET price = 2 WHERE id = 1");
    let cursor = || redis.run::<String>(&format!("GET {}", redis.keys("*cursor*")[0]));
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    // Only `catch_up` would move it.
    let stuck = cursor();
    server.run("UPDATE items SET price = 2 WHERE id = 2");
    eventually("the pod reads the log", async || pod.price(2, 2).await == 2).await;
    assert_eq!([pod.price(1, 2).await, pod.price(2, 2).await, pod.price(3, 2).await], [2, 2, 1]);
    assert_eq!(cursor(), stuck);
}

#[tokio::test]
async fn a_pod_with_no_position_is_not_ready_and_follow_says_why() {
    let server = shop().await;
    server.run("ALTER FUNCTION cache.changes RENAME TO reading; CREATE FUNCTION cache.changes() RETURNS int RETURN 1");
    let cache = Cache::default();
    let error = cache_postgres::follow(&cache, server.url()).await.unwrap_err().to_string();
    assert!(error.contains("does not exist") && !cache.health().is_ready(), "{error}");
    server.run("DROP FUNCTION cache.changes; ALTER FUNCTION cache.reading RENAME TO changes");
    eventually("it is ready", async || cache.health().is_ready()).await;
}

#[tokio::test]
async fn a_small_write_overtakes_a_large_one_that_is_being_sent() {
    let (server, redis) = (shop().await, Redis::start());
    let path = Proxy::to(redis.port).await;
    let pod = Pod::start(patient().redis(path.url()), &server.url()).await;
    let mut events = pod.cache.fleet().watch().await.unwrap();
    server.run("INSERT INTO items SELECT generate_series(101, 10000)");
    events.next().await;
    path.set_all(Flow::Held);
    server.run("DELETE FROM items WHERE id = 1");
    path.set_all(Flow::Open);
    let mut earlier = 0;
    while !matches!(events.next().await, Some(Event::Purge { scope, .. }) if scope == Scope::of_tag("item:1")) {
        earlier += 1;
    }
    assert!(earlier < 7_000, "{earlier} tags went first");
}

/// Aurora keeps unlogged tables through a failover, as logged ones are kept here.
#[tokio::test]
async fn a_failover_that_keeps_the_unlogged_tables_is_a_gap_for_the_log_and_the_store() {
    let mut primary = shop().await;
    primary.run(cache_postgres::STORE_SQL);
    for table in ["log", "run", "horizon", "checked", "last_check", "store"] {
        primary.run(&format!("ALTER TABLE cache.{table} SET LOGGED"));
    }
    let stored_in = async |server: &Postgres, loaded: u32| {
        let cache = patient().store(cache_postgres::Store::new(server.url()).unwrap()).build().unwrap();
        let entry = cache.named::<(), u32>("entry", Policy::new(HOUR));
        let value = entry.get_or_load(&(), move || async move { anyhow::Ok(loaded) }).await.unwrap();
        cache.shutdown().await;
        value
    };
    assert_eq!([stored_in(&primary, 1).await, stored_in(&primary, 2).await], [1, 1]);
    primary.run("SELECT cache.maintain()");
    let standby = primary.standby();
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", primary.port, standby.port);
    let pod = Pod::start(Cache::builder(), &url).await;
    standby.promote();
    pod.after(&primary, "UPDATE items SET price = 2 WHERE id = 2").await;
    pod.price(1, 1).await;

    // This write gets a number that the pod has already seen.
    standby.run("UPDATE items SET price = 2 WHERE id = 1");
    standby.run("DO $$ BEGIN FOR i IN 1..100 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$");
    primary.crash();
    pod.recover().await;
    assert_eq!([pod.price(1, 2).await, stored_in(&standby, 3).await], [2, 3]);
}

#[tokio::test]
async fn a_prepared_write_that_outlasts_a_crash_still_invalidates() {
    let mut server = Postgres::with(&["-c", "max_prepared_transactions=2"]);
    cache_postgres::install(server.url()).await.unwrap();
    server.run("CREATE TABLE items (id int); SELECT cache.watch('items', 'item:{id}')");
    server.run("BEGIN; INSERT INTO items VALUES (1); PREPARE TRANSACTION 'order'");
    server.crash();
    server.start_again();
    let mut log = LogReader::new(&server);
    assert!(log.read().is_empty());
    assert_eq!(log.after("COMMIT PREPARED 'order'"), ["*"]);
}

#[tokio::test]
async fn a_relay_that_loses_the_database_is_replaced() {
    let (server, redis) = (shop().await, Redis::start());
    let path = Proxy::to(server.port).await;
    let relay = Pod::start(patient().redis(redis.url()), &url_of(&path)).await;
    let other = Pod::start(patient().redis(redis.url()), &server.url()).await;
    relay.price(1, 1).await;

    path.set_all(Flow::Held);
    server.run("UPDATE items SET price = 2 WHERE id = 1");
    other.recover().await;
    assert_eq!(other.price(1, 2).await, 2);
    eventually("the old relay hears the new one", async || relay.price(1, 2).await == 2).await;
}

#[tokio::test]
async fn a_clean_restart_loses_nothing_and_a_crash_is_a_gap() {
    let (mut server, redis) = (shop().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    pod.price(1, 1).await;
    pod.price(2, 1).await;

    server.stop();
    server.start_again();
    server.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.recover().await;
    assert_eq!([pod.price(1, 2).await, pod.price(2, 2).await], [2, 1]);

    server.crash();
    server.start_again();
    pod.recover().await;
    assert_eq!(pod.price(2, 3).await, 3);
}

#[tokio::test]
async fn a_failover_that_loses_a_write_is_a_gap() {
    let mut primary = shop().await;
    let standby = primary.standby();
    let url = format!("postgres://postgres@127.0.0.1:{},127.0.0.1:{}/postgres", standby.port, primary.port);
    let refused = cache_postgres::follow(&Cache::default(), standby.url()).await.unwrap_err();
    assert!(refused.to_string().contains("does not allow writes"), "{refused}");
    let pod = Pod::start(Cache::builder(), &url).await;

    standby.promote();
    primary.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();
    pod.price(1, 2).await;
    // The new primary's numbers pass the old one's, so they alone would not show the failover.
    standby.run("DO $$ BEGIN FOR i IN 1..100 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$");
    primary.crash();
    pod.recover().await;
    assert_eq!(pod.price(1, 0).await, 0);
}

#[tokio::test]
async fn a_restore_from_a_dump_is_a_gap() {
    let server = shop().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let directory = tempfile::tempdir().unwrap();
    let dump = directory.path().join("dump");
    let run = |program: &str, arguments: &[&str], server: &Postgres| {
        let status = Command::new(program).args(["-d", &server.url()]).args(arguments).arg(&dump).status().unwrap();
        assert!(status.success(), "{program} failed");
    };
    run("pg_dump", &["-Fc", "-f"], &server);
    server.run("UPDATE items SET price = 2 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();
    pod.price(1, 2).await;

    run("pg_restore", &["--clean"], &server);
    pod.recover().await;
    assert_eq!(pod.price(1, 0).await, 0);

    server.run("UPDATE items SET price = 3 WHERE id = 1");
    pod.changes.catch_up().await.unwrap();
    assert_eq!(pod.price(1, 3).await, 3);
    eventually("the triggers are found to be whole", async || pod.cache.health().follow_problem().is_none()).await;
}

#[tokio::test]
async fn past_its_max_lag_a_pod_serves_only_entries_without_tags() {
    let (server, redis) = (shop().await, Redis::start());
    for builder in [Cache::builder(), patient().redis(redis.url())] {
        let path = Proxy::to(server.port).await;
        let pod = with_max_lag(builder, &url_of(&path), MAX_LAG).await;
        let untagged = pod.cache.named::<(), u32>("untagged", Policy::new(HOUR));
        untagged.set(&(), 1).await.unwrap();
        pod.price(1, 1).await;

        path.set_all(Flow::Cut);
        eventually("the lag shows", async || pod.cache.health().lag().unwrap() > MAX_LAG).await;
        assert_eq!(pod.price(1, 2).await, 2);
        assert_eq!(untagged.peek(&()).await.unwrap(), Some(1));
        // What it loads meanwhile is good for `max_lag` and no longer.
        eventually("that value ends too", async || pod.price(1, 3).await == 3).await;

        path.set_all(Flow::Open);
        pod.recover().await;
        eventually("the lag ends", async || pod.cache.health().lag().unwrap() < MAX_LAG).await;
    }
}

#[tokio::test]
async fn a_max_lag_holds_though_the_database_is_already_followed_without_one() {
    let server = shop().await;
    let path = Proxy::to(server.port).await;
    let pod = Pod::start(Cache::builder(), &url_of(&path)).await;
    cache_postgres::follow(&pod.cache, url_of(&path)).max_lag(MAX_LAG).await.unwrap();
    pod.price(1, 1).await;

    path.set_all(Flow::Cut);
    eventually("the lag shows", async || pod.cache.health().lag().unwrap() > 2 * MAX_LAG).await;
    assert_eq!(pod.price(1, 2).await, 2);
}

#[tokio::test]
async fn past_its_max_lag_a_pod_builds_no_entry_from_a_copy() {
    let server = shop().await;
    let path = Proxy::to(server.port).await;
    let max_lag = Duration::from_secs(2);
    let pod = with_max_lag(Cache::builder(), &url_of(&path), max_lag).await;
    path.set_all(Flow::Cut);
    eventually("the lag shows", async || pod.cache.health().lag().unwrap() > max_lag + MAX_LAG).await;

    pod.price(1, 1).await;
    let page = pod.cache.named::<(), u32>("page", Policy::new(HOUR)).inherit();
    let built = page.get_or_load(&(), move || async move { anyhow::Ok(pod.price(1, 2).await) });
    assert_eq!(built.await.unwrap(), 2);
}

#[tokio::test]
async fn a_damaged_cursor_invalidates_everything_once() {
    let (server, redis) = (shop().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    pod.cache.shutdown().await;
    let unfollowed = Pod::new(patient().redis(redis.url()).build().unwrap(), pod.changes);
    unfollowed.price(1, 1).await;
    redis.run::<()>(&format!("SET {} damaged", redis.keys("*cursor*")[0]));

    let successor = Pod::start(patient().redis(redis.url()), &server.url()).await;
    assert_eq!(successor.price(1, 2).await, 2);
    successor.changes.catch_up().await.unwrap();
    assert_eq!(successor.price(1, 3).await, 2);
}

#[tokio::test]
async fn rows_that_are_restored_after_a_pod_has_begun_are_not_read_again_and_again() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    // As from the dump of a server whose transactions had higher numbers.
    server.run("INSERT INTO cache.log VALUES ('1000000', 'all', '{old}'), ('1000001', 'remove', '{item:2}')");
    log.read();
    assert_eq!(log.after("DELETE FROM items WHERE id = 1"), ["item:1"]);
}
