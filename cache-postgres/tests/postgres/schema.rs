//! Installing and migrating the schema, and what it survives.

use cache_core::Cache;
use cache_postgres::{Error, FOLLOW_SQL, follow, install};
use futures_util::future::try_join_all;
use test_servers::Postgres;

use crate::support::{LogReader, Pod, dump_and_restore, eventually, session, shop};

const VERSION_1: &str = include_str!("../formats/follow-1.sql");
const VERSION_2: &str = include_str!("../formats/follow-2.sql");

#[tokio::test]
async fn many_pods_install_at_once_and_again() {
    let server = Postgres::with(&["-c", "default_transaction_isolation=serializable"]);
    try_join_all((0..16).map(|_| install(server.url()))).await.unwrap();
    let identity = server.run("SELECT cache.identity()");
    server.run(FOLLOW_SQL);
    assert_eq!(server.run("SELECT cache.identity(), cache.version()"), format!("{identity}|2"));
}

/// `install` leaves a schema of its own version as it is, so an edit would reach only new databases.
#[test]
fn the_schema_changes_only_with_its_version() {
    let code =
        |sql: &'static str| sql.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    for (present, released) in code(FOLLOW_SQL).zip(code(VERSION_2)) {
        assert_eq!(present, released, "a change needs a new `cache.version`, and a migration from version 2");
    }
    assert_eq!(code(FOLLOW_SQL).count(), code(VERSION_2).count());
}

#[tokio::test]
async fn version_1_is_migrated_under_writes_and_its_readers_go_on() {
    let server = Postgres::start();
    server.run("CREATE ROLE owner; GRANT CREATE ON DATABASE postgres TO owner; GRANT CREATE ON SCHEMA public TO owner");
    server.run(&format!("SET ROLE owner; {VERSION_1}"));
    server.run(
        "SET ROLE owner; CREATE TABLE items (id int); CREATE TABLE events (id int, list text[]) PARTITION BY LIST (id);
         CREATE TABLE rest PARTITION OF events DEFAULT; CREATE TABLE gone (id int);
         SELECT cache.watch('items', 'item:{id}', 'items'), cache.watch('events', 'in:{list}'), cache.watch('gone', 'gone:{id}');
         DROP TABLE gone",
    );
    assert_eq!(follow(&Cache::default(), server.url()).await.unwrap_err(), Error::NotMigrated);
    let mut log = LogReader::new(&server);

    let [open, busy] = [session(&server.url()).await, session(&server.url()).await];
    open.batch_execute("BEGIN; INSERT INTO items VALUES (0)").await.unwrap();
    let is_waiting = async |mode: &str| {
        let waiting = format!("SELECT FROM pg_locks WHERE NOT granted AND mode = '{mode}'");
        !open.query(&waiting, &[]).await.unwrap().is_empty()
    };
    let write = async {
        eventually("the migration waits", async || is_waiting("AccessExclusiveLock").await).await;
        // The migration gives way to this one.
        busy.batch_execute("INSERT INTO items VALUES (1)").await.unwrap();
        eventually("it waits again", async || is_waiting("AccessExclusiveLock").await).await;
        let let_it_pass = async {
            eventually("a write is behind it", async || is_waiting("RowExclusiveLock").await).await;
            open.batch_execute("COMMIT").await
        };
        tokio::try_join!(busy.batch_execute("INSERT INTO items VALUES (2)"), let_it_pass).unwrap();
    };
    tokio::join!(install(server.url()), write).0.unwrap();
    busy.batch_execute("INSERT INTO items VALUES (3); INSERT INTO events VALUES (1, '{a}')").await.unwrap();
    assert_eq!(log.read(), ["in:a", "item:0", "item:1", "item:2", "item:3", "items"]);
    let watched = server.run("SELECT name, templates, problem FROM cache.watched ORDER BY name");
    assert_eq!(
        watched,
        "public.events|{\"in:{list}\"}|\npublic.gone|{\"gone:{id}\"}|\npublic.items|{\"item:{id}\",items}|"
    );
    assert_eq!(
        server.run("SELECT DISTINCT proowner::regrole FROM pg_proc WHERE pronamespace = 'cache'::regnamespace"),
        "owner"
    );

    // A pod of the last release installs at each start.
    server.run(VERSION_1);
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    assert_eq!([pod.price(7, 1).await, pod.price(8, 1).await], [1, 1]);
    pod.after(&server, "INSERT INTO items VALUES (7)").await;
    assert_eq!([pod.price(7, 2).await, pod.price(8, 2).await], [2, 1]);
}

#[tokio::test]
async fn the_templates_that_version_1_has_lost_are_read_from_its_triggers() {
    let server = Postgres::start();
    server.run(VERSION_1);
    server.run(
        r#"CREATE TABLE t (id int, "A list" text[]); SELECT cache.watch('t', 't:{id}', $$it's {{a}}, \ {A list}/{id}$$);
           TRUNCATE cache.watched"#,
    );
    install(server.url()).await.unwrap();
    assert_eq!(LogReader::new(&server).after("INSERT INTO t VALUES (1, '{x}')"), [r"it's {a}, \ x/1", "t:1"]);
}

#[tokio::test]
async fn what_is_watched_survives_a_dump_without_data_and_the_emptying_of_any_table() {
    let server = shop().await;
    let pod = Pod::start(Cache::builder(), &server.url()).await;
    let every_table = "cache.log, cache.run, cache.horizon, cache.checked, cache.last_check";
    for (loaded, tables) in (1..).zip(["", every_table, "cache.horizon", "cache.checked"]) {
        match tables {
            "" => dump_and_restore(&server, &["--schema-only"], || ()),
            tables => _ = server.run(&format!("TRUNCATE {tables}")),
        }
        server.run("SELECT cache.watch_all('public')");
        pod.recover().await;
        let before = [pod.price(1, loaded).await, pod.price(2, loaded).await];
        pod.after(&server, "INSERT INTO items VALUES (1); DELETE FROM items").await;
        assert_eq!([pod.price(1, 100 + loaded).await, pod.price(2, 0).await], [100 + loaded, before[1]], "{tables}");
        server.run("SELECT cache.watch('items', 'item:{id}')");
    }
}

#[tokio::test]
async fn a_publication_of_all_tables_has_none_of_the_caches() {
    for earlier in ["", VERSION_1] {
        let server = Postgres::with(&["-c", "wal_level=logical"]);
        server.run(&format!(
            "CREATE TABLE items (id int PRIMARY KEY); CREATE PUBLICATION everything FOR ALL TABLES; {earlier}"
        ));
        install(server.url()).await.unwrap();
        let subscriber = Postgres::start();
        subscriber.run("CREATE TABLE items (id int PRIMARY KEY)");
        subscriber.run(&format!("CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION everything", server.url()));
        server.run("SELECT cache.watch_all('public'); INSERT INTO items VALUES (1); SELECT cache.maintain()");
        server.run("INSERT INTO items VALUES (2)");
        eventually("the rows arrive", async || subscriber.run("SELECT count(*) FROM items") == "2").await;
    }
}
