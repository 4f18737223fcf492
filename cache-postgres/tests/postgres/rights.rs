//! Who may do what.

use cache_core::Cache;
use cache_postgres::{Error, STORE_SQL, follow, install};
use test_servers::Postgres;

use crate::support::{LogReader, Pod, database, session, shop, url_of};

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
    assert!(install(&url).await.unwrap_err().to_string().contains("for database postgres. Call `install` as the role"));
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
    let server = shop().await;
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

#[tokio::test]
async fn a_schema_that_the_pods_role_has_made_is_taken_from_it_or_refused() {
    let server = Postgres::start();
    server.run("CREATE ROLE pods LOGIN; CREATE ROLE owner LOGIN; GRANT CREATE ON DATABASE postgres TO pods, owner");
    let pods = session(&url_of(&server, "pods")).await;
    pods.batch_execute(STORE_SQL).await.unwrap();
    let refused = install(url_of(&server, "owner")).await.unwrap_err().to_string();
    assert!(refused.contains("ALTER SCHEMA cache OWNER TO owner"), "{refused}");

    pods.batch_execute(
        "CREATE FUNCTION cache.watch(text) RETURNS int RETURN 1; GRANT CREATE ON SCHEMA cache TO PUBLIC",
    )
    .await
    .unwrap();
    assert!(install(server.url()).await.unwrap_err().to_string().contains("cache.watch belongs to pods"));
    server.run("DROP FUNCTION cache.watch; ALTER DEFAULT PRIVILEGES GRANT ALL ON TABLES TO pods");
    install(server.url()).await.unwrap();
    for sql in [
        "CREATE FUNCTION cache.append(text) RETURNS int RETURN 1",
        "DROP FUNCTION cache.trim_for_writer",
        "DELETE FROM cache.log",
        "CREATE TRIGGER own BEFORE UPDATE ON cache.log FOR EACH ROW EXECUTE FUNCTION suppress_redundant_updates_trigger()",
    ] {
        assert_eq!(pods.batch_execute(sql).await.unwrap_err().code().unwrap().code(), "42501", "{sql}");
    }
    pods.batch_execute("SELECT cache.store_read('{a}')").await.unwrap();
}

#[tokio::test]
async fn a_tables_owner_cannot_have_the_triggers_run_its_code() {
    for partitioning in ["", "PARTITION BY LIST (part); CREATE TABLE rest PARTITION OF t DEFAULT"] {
        let server = database(&format!(
            "CREATE ROLE app LOGIN; GRANT CREATE ON SCHEMA public TO app; SET ROLE app;
             CREATE TABLE t (id int, list int[], day date, flag bool, part int) {partitioning}; RESET ROLE;
             SELECT cache.watch('t', '{{id}}', '{{list}}', '{{day}}', '{{flag}}')"
        ))
        .await;
        let mut log = LogReader::new(&server);
        let app = session(&url_of(&server, "app")).await;
        app.batch_execute("CREATE TYPE own AS (x int); CREATE SEQUENCE calls; INSERT INTO t DEFAULT VALUES")
            .await
            .unwrap();
        for target in ["text", "bigint", "date", "boolean", "tsvector", "json"] {
            let cast = format!(
                "CREATE FUNCTION as_{target}(own) RETURNS {target} LANGUAGE sql AS $$ SELECT nextval('public.calls'); SELECT NULL::{target} $$;
                 CREATE CAST (own AS {target}) WITH FUNCTION as_{target} AS IMPLICIT"
            );
            app.batch_execute(&cast).await.unwrap();
        }
        for (column, earlier_type) in [("id", "int"), ("list", "int[]"), ("day", "date"), ("flag", "bool")] {
            let write = format!(
                "ALTER TABLE t ALTER {column} TYPE own USING NULL; INSERT INTO t ({column}) VALUES ('(1)'), ('(2)'); UPDATE t SET {column} = '(3)'"
            );
            app.batch_execute(&write).await.unwrap();
            assert!(log.read().contains(&"~".to_owned()));
            app.batch_execute(&format!("ALTER TABLE t ALTER {column} TYPE {earlier_type} USING NULL")).await.unwrap();
        }
        assert_eq!(server.run("SELECT is_called FROM calls"), "f");
    }
}

#[tokio::test]
async fn no_setting_of_a_writer_silences_the_triggers() {
    let server = database(
        "CREATE TABLE t (id int) PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT; SELECT cache.watch('t', 't:{id}');
         CREATE SEQUENCE place",
    )
    .await;
    let (mut log, id) = (LogReader::new(&server), server.run("SELECT id FROM cache.watches"));
    assert_eq!(log.after("SET cache.logged_tags = 20000; INSERT INTO t VALUES (1)"), ["t:1"]);
    for count in ["999999", "-5", "many"] {
        // It names the proof that an undone write has left.
        let write = format!(
            "BEGIN; SET LOCAL cache.logged_{id} = '{count}'; SAVEPOINT s; INSERT INTO t VALUES (1);
             SELECT setval('place', substring(current_setting('cache.large_{id}') FROM ',(\\d+)')::int); ROLLBACK TO s;
             SELECT set_config('cache.large_{id}', format('(0,%s)', currval('place')), true); INSERT INTO t VALUES (2); COMMIT"
        );
        assert_eq!(log.after(&write), ["~"], "{count}");
    }
}
