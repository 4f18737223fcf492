//! PostgreSQL as the store.

use std::time::Duration;

use cache_core::store::{Record, Store as _, Swap, conformance};
use cache_core::{Cache, Connection, Named, Policy};
use cache_postgres::{STORE_SQL, Store};
use futures_util::future::join_all;
use test_servers::{Flow, PgBouncer, Postgres, Proxy};
use tokio::sync::watch;

use crate::following::patient;
use crate::support::{HOUR, eventually, session};

fn cache_on(url: &str) -> Cache {
    patient().store(Store::new(url).unwrap()).build().unwrap()
}

fn numbers(cache: &Cache) -> Named<u32, u32> {
    cache.named("number", Policy::new(HOUR).sync()).tags(|key| [format!("number:{key}")])
}

async fn get(cache: &Cache, key: u32, loaded: u32) -> u32 {
    numbers(cache).get_or_load(&key, move || async move { anyhow::Ok(loaded) }).await.unwrap()
}

async fn connected(cache: &Cache) {
    eventually("the pod connects", async || *cache.health().connection() == Connection::Connected).await;
}

async fn assert_denied(cache: &Cache, cause: &str) {
    assert_eq!(get(cache, 1, 1).await, 1);
    let health = cache.health();
    assert!(matches!(health.connection(), Connection::Denied { reason, .. } if reason.contains(cause)), "{health:?}");
    assert!(!health.is_ready());
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms_at_the_default_level_and_at_the_strictest() {
    let (server, strict) = (Postgres::start(), Postgres::with(&["-c", "default_transaction_isolation=serializable"]));
    for url in [server.url(), strict.url()] {
        conformance::check(Store::new(url).unwrap()).await.unwrap();
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs PgBouncer: tests/full servers"]
async fn it_conforms_through_pgbouncer() {
    let server = Postgres::start();
    let pooler = PgBouncer::to(&server);
    conformance::check(Store::new(pooler.url()).unwrap()).await.unwrap();
}

#[tokio::test]
async fn many_stores_make_the_table_at_once() {
    let server = Postgres::start();
    let insert = async |_| {
        let swap = Swap::Insert { key: "a".into(), bytes: vec![], ttl: HOUR };
        Store::new(server.url()).unwrap().swap(&[swap]).await.unwrap()[0]
    };
    let (made, installed) = tokio::join!(join_all((0..16).map(insert)), cache_postgres::install(server.url()));
    installed.unwrap();
    assert_eq!(made.into_iter().filter(|made| *made).count(), 1);
}

#[tokio::test]
async fn a_role_that_may_create_nothing_takes_the_table_from_a_migration() {
    let server = Postgres::start();
    server.run("CREATE ROLE pods LOGIN");
    let url = server.url().replace("postgres@", "pods@");
    let cache = cache_on(&url);
    assert_denied(&cache, "STORE_SQL").await;

    server.run(STORE_SQL);
    let grants = STORE_SQL.lines().filter_map(|line| line.strip_prefix("--     "));
    server.run(&String::from_iter(grants));
    connected(&cache).await;
    get(&cache, 2, 1).await;
    assert_eq!(get(&cache_on(&url), 2, 2).await, 1);
}

#[tokio::test]
async fn a_table_that_is_not_ours_is_refused_by_name_and_left_alone() {
    let server = Postgres::start();
    server.run("CREATE SCHEMA cache; CREATE TABLE cache.store (shop text); INSERT INTO cache.store VALUES ('Oslo')");
    assert_denied(&cache_on(&server.url()), "cache.store was not made by cache-postgres").await;
    server.run("COMMENT ON TABLE cache.store IS 'cache-postgres store, format 2'");
    assert_denied(&cache_on(&server.url()), "cache.store is from a later release").await;
    assert_eq!(server.run("TABLE cache.store"), "Oslo");
}

#[tokio::test]
async fn hundreds_of_running_loads_hold_no_connection() {
    let server = Postgres::start();
    let cache = patient().store(Store::new(server.url()).unwrap().max_connections(1)).build().unwrap();
    let running = watch::Sender::new(0);
    let load = |key| {
        let (numbers, running) = (numbers(&cache), running.clone());
        let origin = move || async move {
            running.send_modify(|count| *count += 1);
            running.subscribe().wait_for(|count| *count == 300).await?;
            anyhow::Ok(key)
        };
        async move { numbers.get_or_load(&key, origin).await.unwrap() }
    };
    assert_eq!(join_all((0..300).map(load)).await, Vec::from_iter(0..300));
    assert_eq!(cache.stats().total().leases_acquired, 300);
    assert_eq!(server.run("SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cache-postgres'"), "1");
}

#[tokio::test]
async fn a_locked_read_only_or_full_database_is_an_outage_that_loses_no_invalidation() {
    let full = "CREATE FUNCTION full_disk() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
        CREATE TRIGGER full_disk BEFORE INSERT OR UPDATE ON cache.store EXECUTE FUNCTION full_disk()";
    let read_only = "ALTER ROLE postgres SET default_transaction_read_only = on; COMMIT;
        SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'cache-postgres'";
    let server = Postgres::start();
    let administrator = session(&server.url()).await;
    let (pod, other) = (cache_on(&server.url()), cache_on(&server.url()));
    for (key, (fault, cause, repair)) in (0..).zip([
        ("BEGIN; LOCK cache.store", "lock timeout", "COMMIT"),
        (full, "disk_full", "DROP FUNCTION full_disk CASCADE"),
        (read_only, "does not allow writes", "ALTER ROLE postgres RESET ALL"),
    ]) {
        connected(&pod).await;
        connected(&other).await;
        get(&other, key, 1).await;

        administrator.batch_execute(fault).await.unwrap();
        assert_eq!(get(&pod, 100 + key, 7).await, 7);
        let has_cause = async || matches!(pod.health().connection(), Connection::Unreachable { reason, .. } if reason.contains(cause));
        eventually(cause, has_cause).await;
        assert!(pod.invalidate_tag(format!("number:{key}")).await.is_err());

        administrator.batch_execute(repair).await.unwrap();
        eventually("the owed invalidation arrives", async || get(&other, key, 2).await == 2).await;
    }
}

#[tokio::test]
async fn a_server_that_falls_silent_is_an_outage() {
    let server = Postgres::start();
    let path = Proxy::to(server.port).await;
    let store = Store::new(format!("postgres://postgres@127.0.0.1:{}/postgres", path.port)).unwrap();
    let cache = Cache::builder().store(store).store_timeout(Duration::from_millis(500)).build().unwrap();
    connected(&cache).await;
    path.set_all(Flow::Held);
    assert_eq!(get(&cache, 1, 1).await, 1);
    assert!(
        matches!(cache.health().connection(), Connection::Unreachable { reason, .. } if reason.contains("no answer"))
    );
    path.set_all(Flow::Open);
    connected(&cache).await;
}

#[tokio::test]
async fn a_restart_keeps_the_values_and_a_crash_or_a_dropped_table_does_not() {
    let mut server = Postgres::start();
    let cache = cache_on(&server.url());
    get(&cache, 1, 1).await;
    server.stop();
    server.start_again();
    assert_eq!(get(&cache_on(&server.url()), 1, 2).await, 1);

    server.crash();
    server.start_again();
    eventually("the pod forgets its copy", async || get(&cache, 1, 3).await == 3).await;
    connected(&cache).await;
    server.run("DROP TABLE cache.store");
    eventually("the table is back", async || numbers(&cache).set(&1, 4).await.is_ok()).await;
    assert_eq!(get(&cache_on(&server.url()), 1, 5).await, 4);
}

#[tokio::test]
async fn a_table_in_format_1_opens_whole_and_is_swept() {
    let server = Postgres::start();
    server.run(include_str!("../formats/store-1.sql"));
    server.run(
        "INSERT INTO cache.store (key, token, expires_at, bytes)
         SELECT generate_series(1, 2500)::text, 7, 1000, ''::bytea UNION SELECT 'kept', -1, 32503680000000, '\\x00ff'",
    );
    let store = Store::new(server.url()).unwrap();
    let records = store.read(&["kept".into(), "1".into()]).await.unwrap().records;
    assert_eq!(records, [Some(Record::new(u64::MAX, vec![0, 255])), None]);
    store.sweep().await.unwrap();
    assert_eq!(server.run("SELECT key FROM cache.store WHERE key <> '#server'"), "kept");
    conformance::check(store).await.unwrap();
}

#[tokio::test]
async fn a_limit_on_connections_below_the_pools_size_is_no_outage() {
    use cache_core::store::Store as _;

    let server = test_servers::Postgres::start();
    server.run("CREATE ROLE app LOGIN CONNECTION LIMIT 2; GRANT CREATE ON DATABASE postgres TO app");
    let store = cache_postgres::Store::new(format!("{}?user=app", server.url())).unwrap();
    let keys = ["key".to_owned()];
    store.read(&keys).await.unwrap();
    let (store, mut reads) = (std::sync::Arc::new(store), tokio::task::JoinSet::new());
    for _ in 0..100 {
        let (store, keys) = (store.clone(), keys.clone());
        reads.spawn(async move { store.read(&keys).await.unwrap() });
    }
    assert_eq!(reads.join_all().await.len(), 100);
}

#[tokio::test(flavor = "multi_thread")]
async fn thirty_pods_in_a_burst_leave_the_service_its_connections_and_then_let_go() {
    let server = Postgres::with(&["-c", "max_connections=100"]);
    let service = session(&server.url()).await;
    let used = async || {
        let query = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'cache-postgres'";
        service.query_one(query, &[]).await.unwrap().get::<_, i64>(0)
    };
    let stores = Vec::from_iter((0..30).map(|_| Store::new(server.url()).unwrap()));
    let read = async |store: &Store| _ = store.read(&["key".to_owned()]).await.unwrap();
    join_all(stores.iter().map(read)).await;

    // The gate keeps each call on its connection, so every pod wants all four.
    server.run(
        "CREATE TABLE gate AS SELECT; CREATE OR REPLACE FUNCTION cache.store_read(keys text[])
         RETURNS TABLE (key text, token bigint, bytes bytea) LANGUAGE plpgsql AS $$ BEGIN
             WHILE EXISTS (TABLE public.gate) LOOP PERFORM pg_sleep(0.1); END LOOP;
         END $$",
    );
    let burst = join_all(stores.iter().flat_map(|store| [store; 4]).map(read));
    let watch = async {
        eventually("the pods take more", async || used().await > 45).await;
        for _ in 0..10 {
            eventually("there is room for the service", async || used().await <= 80).await;
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
        service.batch_execute("DELETE FROM gate").await.unwrap();
    };
    tokio::join!(burst, watch);
    let poll_and_count = async || (join_all(stores.iter().map(read)).await, used().await).1;
    eventually("each is back to one", async || poll_and_count().await == 30).await;
}

#[tokio::test]
async fn a_store_that_listens_is_woken_by_a_write_of_its_key_alone() {
    use futures_util::FutureExt;

    let server = Postgres::start();
    let [ours, theirs, others] = [(); 3].map(|()| Store::new(server.url()).unwrap().listen());
    let insert = |key: &str| [Swap::Insert { key: key.into(), bytes: vec![], ttl: HOUR }];
    for (store, key) in [(&ours, "log"), (&theirs, "log"), (&others, "other log")] {
        store.read(&[]).await.unwrap();
        assert_eq!(store.changed(key).now_or_never(), None);
    }
    assert_eq!(theirs.swap(&insert("entry")).await.unwrap(), [true]);
    assert_eq!(others.swap(&insert("other log")).await.unwrap(), [true]);
    others.changed("other log").await;
    ours.read(&[]).await.unwrap();
    assert_eq!(ours.changed("log").now_or_never(), None);

    assert_eq!(theirs.swap(&insert("log")).await.unwrap(), [true]);
    eventually("it is woken", async || ours.changed("log").now_or_never().is_some()).await;
}
