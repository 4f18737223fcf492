//! Entries that depend on whole tables, and troubles that stay with their table.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use cache_core::{Cache, Policy, cached, depends_on_tables};
use cache_tower::CacheLayer;
use test_servers::{Flow, Postgres, Proxy, Redis};
use tower::{Layer, ServiceExt, service_fn};

use crate::following::patient;
use crate::support::{HOUR, Pod, database, eventually};

/// `items` and `users` have templates, `orders` is watched without one, and `notes` is not watched.
async fn site() -> Postgres {
    database(
        "CREATE TABLE items (id int); CREATE TABLE users (id int); CREATE TABLE orders (id int);
         SELECT cache.watch('items', 'item:{id}', 'items'), cache.watch('users', 'user:{id}'), cache.watch_all('public');
         CREATE TABLE notes (id int)",
    )
    .await
}

async fn two_pods(server: &Postgres, redis: &Redis) -> [Pod; 2] {
    let start = async || Pod::start(patient().redis(redis.url()), &server.url()).await;
    [start().await, start().await]
}

#[cached(ttl = "1h", cache = cache, skip(cache, loaded), tables("Orders", "public.users"))]
async fn report(cache: &Cache, loaded: u32) -> u32 {
    loaded
}

/// What `Named`, a load, an entry that inherits from that, and a layer have for a table.
async fn in_each_way(cache: &Cache, table: &'static str, loaded: u32) -> [u32; 4] {
    let named = |name| cache.named::<String, u32>(name, Policy::new(HOUR).sync());
    let early = named("early").tables([table]).get_or_load(table, move || async move { anyhow::Ok(loaded) }).await;
    let load = async || {
        depends_on_tables([table]);
        anyhow::Ok(loaded)
    };
    let inner = named("inner");
    let outer = named("outer").get_or_load_borrowed(table, || inner.get_or_load_borrowed(table, load)).await;
    let late = inner.get_or_load_borrowed(table, load).await;

    let handler = service_fn(move |_| async move {
        Ok::<_, Infallible>(http::Response::builder().header("x-loaded", loaded).body(String::new()).unwrap())
    });
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR).tables([table]);
    let request = http::Request::get(format!("/{table}")).body(String::new()).unwrap();
    let response = layer.layer(handler).oneshot(request).await.unwrap();
    [early.unwrap(), late.unwrap(), outer.unwrap(), response.headers()["x-loaded"].to_str().unwrap().parse().unwrap()]
}

#[tokio::test]
async fn every_write_to_a_table_reaches_what_depends_on_it_and_no_other_write_does() {
    let (server, redis) = (site().await, Redis::start());
    let [pod, _other] = two_pods(&server, &redis).await;
    assert_eq!((report(&pod.cache, 1).await, in_each_way(&pod.cache, "orders", 1).await), (1, [1; 4]));
    let writes = [
        "INSERT INTO orders VALUES (1), (2)",
        "UPDATE orders SET id = 3",
        "TRUNCATE orders",
        "ALTER TABLE orders ADD x int",
    ];
    for (loaded, write) in (2..).zip(writes) {
        pod.after(&server, "INSERT INTO items VALUES (1); TRUNCATE items; DELETE FROM orders WHERE false").await;
        assert_eq!(
            (report(&pod.cache, 0).await, in_each_way(&pod.cache, "orders", 0).await),
            (loaded - 1, [loaded - 1; 4])
        );
        pod.after(&server, write).await;
        assert_eq!(
            (report(&pod.cache, loaded).await, in_each_way(&pod.cache, "orders", loaded).await),
            (loaded, [loaded; 4])
        );
    }
    pod.after(&server, "INSERT INTO users VALUES (1)").await;
    assert_eq!(report(&pod.cache, 9).await, 9);
}

#[tokio::test]
async fn a_table_that_is_not_watched_leaves_the_call_uncached_with_the_sql_that_mends_it() {
    let unfollowed = Cache::default();
    assert_eq!(
        [in_each_way(&unfollowed, "orders", 1).await, in_each_way(&unfollowed, "orders", 2).await],
        [[1; 4], [2; 4]]
    );

    let server = site().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let loads = AtomicU32::new(0);
    let is_cached = async |table| {
        let first = in_each_way(&pod.cache, table, loads.fetch_add(1, SeqCst)).await;
        let second = in_each_way(&pod.cache, table, loads.fetch_add(1, SeqCst)).await;
        assert!(
            first == second || first.iter().zip(second).all(|(first, second)| *first != second),
            "{first:?} {second:?}"
        );
        first == second
    };
    assert!(!is_cached("notes").await);
    assert!(pod.doctor("names").await.contains("SELECT cache.watch('notes')"));
    pod.after(&server, "SELECT cache.watch('notes')").await;
    assert!(is_cached("notes").await);

    pod.after(&server, "CREATE SCHEMA other; CREATE TABLE other.notes (id int)").await;
    assert_eq!([is_cached("notes").await, is_cached("public.notes").await], [false, true]);
    pod.after(&server, "SELECT cache.unwatch('public.notes')").await;
    assert!(!is_cached("public.notes").await);
}

#[tokio::test]
async fn a_large_write_a_truncate_or_a_migration_invalidates_only_what_depends_on_its_table() {
    let (server, redis) = (site().await, Redis::start());
    let pods = two_pods(&server, &redis).await;
    let read = async |pod: &Pod, loaded| {
        let of_items =
            [pod.tagged("item:0", loaded).await, pod.late("item:0", loaded).await, pod.tagged("items", loaded).await];
        (
            of_items,
            [pod.tagged("user:0", loaded).await, pod.late("user:0", loaded).await, pod.tagged("other", loaded).await],
        )
    };
    read(&pods[0], 1).await;
    let troubles =
        ["INSERT INTO items SELECT generate_series(1, 11000)", "ALTER TABLE items ADD note text", "TRUNCATE items"];
    for (loaded, trouble) in (2..).zip(troubles) {
        server.run(trouble);
        for pod in [&pods[1], &pods[0], &Pod::start(patient().redis(redis.url()), &server.url()).await] {
            pod.changes.catch_up().await.unwrap();
            assert_eq!(read(pod, loaded).await, ([loaded; 3], [1; 3]), "{trouble}");
        }
    }
}

#[tokio::test]
async fn while_a_pod_does_not_know_the_templates_a_tables_trouble_invalidates_the_namespace() {
    let (server, redis) = (site().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    let unaware = Pod::new(patient().redis(redis.url()).build().unwrap(), pod.changes.clone());
    unaware.tagged("item:1", 1).await;
    eventually("the relay knows of it", async || redis.keys("*broad-tags*").is_empty()).await;
    pod.after(&server, "TRUNCATE items").await;
    eventually("its entry goes", async || unaware.tagged("item:1", 2).await == 2).await;

    // Its values outlast it, so there is one more such invalidation.
    unaware.cache.shutdown().await;
    pod.tagged("user:1", 1).await;
    for loaded in [2, 3] {
        pod.after(&server, "TRUNCATE items").await;
        assert_eq!(pod.tagged("user:1", loaded).await, 2);
    }
}

#[tokio::test]
async fn nothing_is_cached_from_a_table_whose_writes_are_not_logged_until_it_is_mended() {
    for fault in [
        "CREATE TABLE copy (LIKE items); ALTER TABLE items RENAME TO old; ALTER TABLE copy RENAME TO items",
        "CREATE TABLE copy (LIKE items); SELECT cache.watch('copy'); DROP TABLE items; ALTER TABLE copy RENAME TO items",
        "ALTER TABLE items DISABLE TRIGGER ALL",
        "CREATE TABLE child () INHERITS (items)",
        "CREATE TABLE parent (id int) PARTITION BY LIST (id); ALTER TABLE parent ATTACH PARTITION items DEFAULT",
    ] {
        let (server, redis) = (site().await, Redis::start());
        let [pod, slow] = two_pods(&server, &redis).await;
        let read = async |pod: &Pod, loaded| {
            let [early, late] = [pod.tagged("item:1", loaded).await, pod.late("item:1", loaded).await];
            [early, late, pod.tagged("items", loaded).await, pod.tagged("user:1", loaded).await]
        };
        read(&pod, 1).await;
        pod.after(&server, fault).await;
        // This pod may not know yet, and then stores values.
        read(&slow, 9).await;
        assert_eq!([read(&pod, 2).await, read(&pod, 3).await], [[2, 2, 2, 1], [3, 3, 3, 1]], "{fault}");
        slow.changes.catch_up().await.unwrap();
        assert_eq!(read(&slow, 4).await, [4, 4, 4, 1], "{fault}");
        assert!(pod.cache.health().follow_problem().is_some());

        pod.after(&server, "SELECT cache.watch('items')").await;
        assert_eq!([read(&pod, 5).await, read(&pod, 6).await], [[5, 5, 5, 1]; 2], "{fault}");
        pod.after(&server, "INSERT INTO items VALUES (1)").await;
        assert_eq!(read(&pod, 7).await, [7, 7, 7, 1], "{fault}");
    }
}

#[tokio::test]
async fn a_load_that_began_before_its_template_was_added_is_not_stored() {
    let server = site().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let entries = pod.cache.named::<(), u32>("note", Policy::new(HOUR)).tags(|()| ["note:1"]);
    let load = async || {
        pod.after(&server, "SELECT cache.watch('notes', 'note:{id}')").await;
        anyhow::Ok(1)
    };
    entries.get_or_load_borrowed(&(), load).await.unwrap();
    assert_eq!(entries.peek(&()).await.unwrap(), None);
}

#[tokio::test]
async fn what_a_pod_stores_before_it_hears_that_a_table_is_no_longer_watched_is_not_served() {
    let (server, redis) = (site().await, Redis::start());
    let pod = Pod::start(patient().redis(redis.url()), &server.url()).await;
    let path = Proxy::to(server.port).await;
    let url = format!("postgres://postgres@127.0.0.1:{}/postgres", path.port);
    let unaware = Pod::start(patient().redis(redis.url()), &url).await;
    path.set_all(Flow::Held);
    pod.after(&server, "CREATE TABLE copy (id int); DROP TABLE orders; ALTER TABLE copy RENAME TO orders").await;
    assert_eq!(
        [in_each_way(&unaware.cache, "orders", 1).await, in_each_way(&unaware.cache, "orders", 2).await],
        [[1; 4]; 2]
    );
    assert_eq!(in_each_way(&pod.cache, "orders", 3).await, [3; 4]);
}

#[tokio::test]
async fn the_tags_of_a_table_that_is_gone_are_not_cached_until_another_has_them_or_they_are_forgotten() {
    let server = site().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let swap = "CREATE TABLE copy (id int); DROP TABLE accounts; ALTER TABLE copy RENAME TO accounts; SELECT cache.watch_all('public')";
    pod.after(&server, &format!("ALTER TABLE users RENAME TO accounts; SELECT cache.watch_all('public'); {swap}"))
        .await;
    assert_eq!([pod.tagged("user:1", 1).await, pod.tagged("user:1", 2).await], [1, 1]);
    pod.after(&server, "INSERT INTO accounts VALUES (1)").await;
    assert_eq!(pod.tagged("user:1", 3).await, 3);

    pod.after(&server, "DROP TABLE items; CREATE VIEW items AS TABLE orders").await;
    assert_eq!([pod.tagged("item:1", 1).await, pod.tagged("item:1", 2).await], [1, 2]);
    assert!(pod.doctor("names").await.contains("SELECT cache.forget('public.items')"));
    pod.after(&server, "SELECT cache.forget('public.items')").await;
    assert_eq!([pod.tagged("item:1", 3).await, pod.tagged("item:1", 4).await], [3, 3]);
}
