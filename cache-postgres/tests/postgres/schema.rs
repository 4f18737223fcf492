//! Installing, and who may do what.

use cache_core::Cache;
use cache_postgres::{Error, FOLLOW_SQL, follow, install};
use futures_util::future::try_join_all;
use test_servers::Postgres;

use crate::support::{LogReader, Pod, session};

const VERSION_1: &str = include_str!("../formats/follow-1.sql");

fn url_of(server: &Postgres, role: &str) -> String {
    server.url().replace("postgres@", &format!("{role}@"))
}

#[tokio::test]
async fn many_pods_install_at_once_and_again() {
    let server = Postgres::with(&["-c", "default_transaction_isolation=serializable"]);
    try_join_all((0..16).map(|_| install(server.url()))).await.unwrap();
    let identity = server.run("SELECT cache.identity()");
    server.run(FOLLOW_SQL);
    assert_eq!(server.run("SELECT cache.identity(), cache.version()"), format!("{identity}|1"));
}

/// `install` leaves a schema of its own version as it is, so an edit would reach only new databases.
#[test]
fn the_schema_changes_only_with_its_version() {
    let code =
        |sql: &'static str| sql.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with("--"));
    for (present, released) in code(FOLLOW_SQL).zip(code(VERSION_1)) {
        assert_eq!(present, released, "a change needs a new `cache.version`, and a migration from version 1");
    }
    assert_eq!(code(FOLLOW_SQL).count(), code(VERSION_1).count());
}

#[tokio::test]
async fn a_database_in_version_1_is_followed() {
    let server = Postgres::start();
    server.run(VERSION_1);
    server.run("CREATE TABLE items (id int); SELECT cache.watch('items', 'item:{id}')");
    install(server.url()).await.unwrap();

    let pod = Pod::start(Cache::builder(), &server.url()).await;
    assert_eq!([pod.price(7, 1).await, pod.price(8, 1).await], [1, 1]);
    server.run("INSERT INTO items VALUES (7)");
    pod.changes.catch_up().await.unwrap();
    assert_eq!([pod.price(7, 2).await, pod.price(8, 2).await], [2, 1]);
}

#[tokio::test]
async fn each_error_gives_the_sql_that_ends_it_and_no_role_needs_to_be_a_superuser() {
    let server = Postgres::start();
    server.run(
        r#"CREATE ROLE owner LOGIN; CREATE ROLE "Pod" LOGIN;
           GRANT CREATE ON DATABASE postgres TO owner; GRANT CREATE ON SCHEMA public TO owner"#,
    );
    let owner = session(&url_of(&server, "owner")).await;
    let url = url_of(&server, "Pod");

    let missing = follow(&Cache::default(), &url).await.unwrap_err();
    assert_eq!(missing, Error::NotInstalled);
    assert!(install(&url).await.unwrap_err().to_string().contains("permission denied for database"));
    owner.batch_execute(missing.sql().unwrap()).await.unwrap();
    install(&url).await.unwrap();

    let refused = follow(&Cache::default(), &url).await.unwrap_err();
    assert!(refused.to_string().contains(r#"GRANT USAGE ON SCHEMA cache TO "Pod";"#), "{refused}");
    owner.batch_execute(refused.sql().unwrap()).await.unwrap();

    owner.batch_execute("CREATE TABLE items (id int); SELECT cache.watch('items', 'item:{id}')").await.unwrap();
    let pod = Pod::start(Cache::builder(), &url).await;
    pod.price(7, 1).await;
    owner.batch_execute("INSERT INTO items VALUES (7)").await.unwrap();
    pod.changes.catch_up().await.unwrap();
    assert_eq!(pod.price(7, 2).await, 2);
    assert_eq!(pod.cache.health().follow_problem(), None);
}

#[tokio::test]
async fn a_role_that_only_writes_needs_no_grant_and_gains_no_right() {
    let server = crate::support::shop().await;
    server.run("CREATE ROLE clerk LOGIN; GRANT INSERT ON items TO clerk; CREATE SCHEMA own AUTHORIZATION clerk");
    let mut log = LogReader::new(&server);
    let clerk = session(&url_of(&server, "clerk")).await;

    // The trigger runs as the log's owner, so it must not pick up a writer's own functions.
    let shadowing =
        "CREATE FUNCTION own.cardinality(text[]) RETURNS int RETURN 0; SET search_path = own, pg_catalog, public";
    clerk.batch_execute(shadowing).await.unwrap();
    clerk.batch_execute("INSERT INTO items VALUES (100)").await.unwrap();
    assert_eq!(log.read(), ["item:100"]);

    let is_denied =
        async |sql| clerk.batch_execute(sql).await.is_err_and(|error| error.code().unwrap().code() == "42501");
    assert!(is_denied("SELECT cache.invalidate('x')").await);
    server.run("GRANT USAGE ON SCHEMA cache TO clerk");
    clerk.batch_execute("SELECT cache.invalidate('x')").await.unwrap();
    for sql in ["SELECT FROM cache.log", "SELECT cache.changes(NULL, NULL, 1)", "SELECT cache.unwatch('items')"] {
        assert!(is_denied(sql).await, "{sql}");
    }
}
