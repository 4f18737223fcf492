//! Which tags a write logs.

use chrono::NaiveDate;
use futures_util::SinkExt;

use crate::support::{LogReader, database, eventually, session, shop};

const NOTHING: [&str; 0] = [];

#[tokio::test]
async fn every_kind_of_write_logs_its_old_and_new_rows() {
    let server = database(
        "CREATE TABLE shelves (id int PRIMARY KEY);
         CREATE TABLE books (id int PRIMARY KEY, shelf int REFERENCES shelves ON DELETE CASCADE ON UPDATE CASCADE);
         INSERT INTO shelves VALUES (1), (2);
         SELECT cache.watch('books', 'book:{id}', 'shelf:{shelf}')",
    )
    .await;
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("INSERT INTO books VALUES (1, 1), (2, NULL)"), ["book:1", "book:2", "shelf:1"]);
    assert_eq!(log.after("UPDATE books SET shelf = 2 WHERE id = 1"), ["book:1", "shelf:1", "shelf:2"]);
    assert_eq!(log.after("UPDATE books SET shelf = 2 WHERE false"), NOTHING);
    let upsert = "INSERT INTO books VALUES (2, 1), (3, 1) ON CONFLICT (id) DO UPDATE SET shelf = 1";
    assert_eq!(log.after(upsert), ["book:2", "book:3", "shelf:1"]);
    assert_eq!(log.after("UPDATE shelves SET id = 5 WHERE id = 2"), ["book:1", "shelf:2", "shelf:5"]);
    assert_eq!(log.after("DELETE FROM shelves WHERE id = 1"), ["book:2", "book:3", "shelf:1"]);
    assert_eq!(log.after("SET session_replication_role = replica; DELETE FROM books"), ["book:1", "shelf:5"]);

    let client = session(&server.url()).await;
    let mut copy = std::pin::pin!(client.copy_in("COPY books FROM STDIN").await.unwrap());
    copy.send(&b"8\t5\n9\t5\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    assert_eq!(log.read(), ["book:8", "book:9", "shelf:5"]);

    assert_eq!(log.after("TRUNCATE shelves CASCADE"), ["*"]);
    assert_eq!(log.after("SELECT cache.unwatch('books'); INSERT INTO books VALUES (1)"), NOTHING);
    assert_eq!(server.run("SELECT count(*) FROM pg_trigger WHERE NOT tgisinternal"), "0");
}

#[tokio::test]
async fn a_value_has_the_text_that_rust_gives_it_whatever_the_session_says() {
    let server = database(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE DOMAIN code AS varchar(9) NOT NULL DEFAULT 'c';
         CREATE TABLE t (small int2, big int8, word char(5), id uuid, flag bool, day date, mood mood, code code, list text[]);
         SELECT cache.watch('t', '{small}/{big}/{word}/{id}/{flag}/{mood}/{code}', '{day}', 'in:{list}')",
    )
    .await;
    let mut log = LogReader::new(&server);
    let row = "-3, -9223372036854775808, 'ab', 'A0EEBC99-9C0B-4EF8-BB6D-6BB9BD380A11', true, NULL, 'calm'";
    let expected = format!("{}/{}/ab/a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11/{}/calm/c", -3, i64::MIN, true);
    assert_eq!(log.after(&format!("INSERT INTO t VALUES ({row})")), [expected]);
    assert_eq!(log.after("INSERT INTO t (list) VALUES ('{a,NULL,b}')"), ["in:a", "in:b"]);
    for (written, year) in [("2026-02-03", 2026), ("0099-02-03", 99), ("12026-02-03", 12026), ("0002-02-03 BC", -1)] {
        let logged = log.after(&format!("SET DateStyle = 'German, YMD'; INSERT INTO t (day) VALUES ('{written}')"));
        assert_eq!(logged, [NaiveDate::from_ymd_opt(year, 2, 3).unwrap().to_string()]);
    }
}

#[tokio::test]
async fn names_templates_and_values_stay_text() {
    let server = database(
        r#"CREATE SCHEMA "My Shop";
           CREATE TABLE "My Shop"."Order ""Lines"" %s" ("Line's Id" text, tag text, "user" int, new int);
           SELECT cache.watch('"My Shop"."Order ""Lines"" %s"', $$it's {{%I}} \ $body$ {Line's Id}$$, '{ TAG }{"user"}{new}')"#,
    )
    .await;
    let mut log = LogReader::new(&server);
    let logged = log.after(r#"INSERT INTO "My Shop"."Order ""Lines"" %s" VALUES ($$'); {id} "é"$$, '{user}', 1, 2)"#);
    assert_eq!(logged, [r#"it's {%I} \ $body$ '); {id} "é""#, "{user}12"]);
}

#[tokio::test]
async fn partitions_are_covered_however_they_are_written_and_whenever_they_came() {
    let server = database(
        "CREATE TABLE events (id int, region text) PARTITION BY LIST (region);
         CREATE TABLE north PARTITION OF events FOR VALUES IN ('n');
         SELECT cache.watch('events', '{region}:{id}');
         CREATE TABLE south (region text, id int);
         ALTER TABLE events ATTACH PARTITION south FOR VALUES IN ('s')",
    )
    .await;
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("INSERT INTO events VALUES (1, 'n'), (2, 's')"), ["n:1", "s:2"]);
    assert_eq!(log.after("INSERT INTO south VALUES ('s', 3)"), ["s:3"]);
    assert_eq!(log.after("UPDATE events SET region = 's' WHERE id = 1"), ["n:1", "s:1"]);
    for sql in ["TRUNCATE north", "TRUNCATE south", "ALTER TABLE events DETACH PARTITION south", "DROP TABLE north"] {
        assert_eq!(log.after(sql), ["*"], "{sql}");
    }
}

#[tokio::test]
async fn a_statement_on_a_million_rows_costs_a_bounded_log() {
    let server = database(
        "CREATE UNLOGGED TABLE plain (id int);
         CREATE TABLE split (id int) PARTITION BY RANGE (id);
         CREATE UNLOGGED TABLE part PARTITION OF split DEFAULT;
         SELECT cache.watch('plain', 'row:{id}'), cache.watch('split', 'row:{id}')",
    )
    .await;
    let mut log = LogReader::new(&server);
    let logged_tags = || server.run("SELECT sum(cardinality(tags)) FROM cache.log").parse::<u32>().unwrap();
    assert_eq!(log.after("INSERT INTO plain SELECT generate_series(1, 1000000)"), ["*"]);
    assert!(logged_tags() < 10);
    assert_eq!(log.after("INSERT INTO split SELECT generate_series(1, 100000)")[0], "*");
    assert!(logged_tags() < 10_010);
    // Many rows with few tags between them need not invalidate everything.
    assert_eq!(log.after("INSERT INTO plain SELECT generate_series(1, 50000) % 2"), ["row:0", "row:1"]);
}

#[tokio::test]
async fn a_call_by_hand_counts_only_if_its_transaction_commits() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    assert_eq!(
        log.after("SELECT cache.invalidate('a'), cache.mark_stale('b'), cache.invalidate(NULL)"),
        ["a", "stale: b"]
    );
    assert_eq!(log.after("BEGIN; SELECT cache.invalidate('a'); DELETE FROM items; ROLLBACK"), NOTHING);
    let in_part = "BEGIN ISOLATION LEVEL SERIALIZABLE;
        SAVEPOINT s; SELECT cache.invalidate('undone'); ROLLBACK TO s; SELECT cache.invalidate('kept'); COMMIT";
    assert_eq!(log.after(in_part), ["kept"]);
}

#[tokio::test]
async fn a_wrong_table_column_or_template_is_refused_by_name() {
    let server = database("CREATE TABLE t (id int, at timestamptz); CREATE VIEW v AS SELECT * FROM t").await;
    for (arguments, cause) in [
        ("'t', 'row:{slug}'", r#"names "slug", which is no column"#),
        ("'t', 'row:{id'", "'row:{id' has an unmatched {"),
        ("'t', 'row:{}'", "which is no column"),
        ("'t', 'row:{at}'", "timestamp with time zone"),
        ("'t', ''", "is empty"),
        ("'t', 'a', NULL", "is empty"),
        ("'t'", "at least one template"),
        ("'v', 'row:{id}'", "public.v is not a permanent table"),
        ("'missing', 'row:{id}'", r#""missing" does not exist"#),
    ] {
        let error = server.try_run(&format!("SELECT cache.watch({arguments})")).unwrap_err();
        assert!(error.contains(cause), "{arguments}: {error}");
    }
}

#[tokio::test]
async fn watching_again_adds_templates_and_is_otherwise_free() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("SELECT cache.watch('items', 'item:{id}')"), NOTHING);
    assert_eq!(log.after("SELECT cache.watch('items', 'items')"), ["*"]);
    assert_eq!(log.after("DELETE FROM items WHERE id = 1"), ["item:1", "items"]);
}

#[tokio::test]
async fn a_change_that_breaks_the_templates_fails_no_write_and_is_reported() {
    for change in ["RENAME id TO number", "DROP id", "ALTER id TYPE numeric"] {
        let server = shop().await;
        let mut log = LogReader::new(&server);
        // The session has planned the trigger's queries before the change.
        let writer = session(&server.url()).await;
        writer.batch_execute("UPDATE items SET price = 1").await.unwrap();
        log.after(&format!("ALTER TABLE items {change}"));

        writer.batch_execute("UPDATE items SET price = 2").await.unwrap();
        let logged = log.read();
        assert!(logged[0] == "*" && logged[1].starts_with("problem: the template 'item:{id}'"), "{change}: {logged:?}");

        log.after("SELECT cache.watch('items', 'price:{price}')");
        assert_eq!(log.after("UPDATE items SET price = 3"), ["price:2", "price:3"], "{change}");
    }
}

#[tokio::test]
async fn a_harmless_change_invalidates_once_and_leaves_the_table_watched() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    for change in ["ADD note text", "ALTER id TYPE bigint", "ALTER price TYPE int USING price + 1"] {
        assert_eq!(log.after(&format!("ALTER TABLE items {change}")), ["*"], "{change}");
        assert_eq!(log.after("UPDATE items SET price = 1 WHERE id = 7"), ["item:7"], "{change}");
    }
    log.after("ALTER TABLE items RENAME TO goods");
    assert_eq!(log.after("DELETE FROM goods WHERE id = 7"), ["item:7"]);
}

#[tokio::test]
async fn writes_that_no_trigger_sees_are_reported() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let unseen = "ALTER TABLE items DISABLE TRIGGER cache_1_update; UPDATE items SET price = 1;
        ALTER TABLE items ENABLE ALWAYS TRIGGER cache_1_update";
    assert_eq!(log.after(unseen), ["*"]);
    let disabled = log.after("ALTER TABLE items DISABLE TRIGGER ALL");
    let problem = "a trigger of the cache on public.items is missing or disabled, or no longer fires for a replica";
    assert_eq!(disabled, ["*", &format!("problem: {problem}")]);

    for removal in ["ALTER TABLE items RENAME TO old_items", "DROP TABLE items"] {
        let replaced = log.after(&format!("{removal}; CREATE TABLE items (id int)"));
        assert!(
            replaced.contains(&"problem: another table has taken the name public.items".to_owned()),
            "{replaced:?}"
        );
        log.after("DROP TABLE IF EXISTS old_items; SELECT cache.watch('items', 'item:{id}')");
        assert_eq!(log.after("INSERT INTO items VALUES (1)"), ["item:1"]);
    }
}

#[tokio::test]
async fn an_enums_cast_is_not_run_and_a_new_label_invalidates() {
    let server = database(
        "CREATE TYPE mood AS ENUM ('calm');
         CREATE FUNCTION whose_rights(mood) RETURNS text LANGUAGE sql AS 'SELECT current_user::text';
         CREATE CAST (mood AS text) WITH FUNCTION whose_rights;
         CREATE TABLE people (mood mood);
         SELECT cache.watch('people', 'mood:{mood}')",
    )
    .await;
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("INSERT INTO people VALUES ('calm')"), ["mood:calm"]);
    assert_eq!(log.after("ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'"), ["*"]);
}

#[tokio::test]
async fn a_watched_table_may_take_the_place_of_another() {
    let server = shop().await;
    server.run("CREATE TABLE next (LIKE items); SELECT cache.watch('next', 'item:{id}')");
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("DROP TABLE items; ALTER TABLE next RENAME TO items"), ["*"]);
    assert_eq!(log.after("INSERT INTO items VALUES (1, 0)"), ["item:1"]);
}

#[tokio::test]
async fn triggers_that_were_enabled_by_hand_are_reported_until_they_fire_for_replicas_again() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let logged = log.after("ALTER TABLE items DISABLE TRIGGER ALL; ALTER TABLE items ENABLE TRIGGER ALL");
    assert!(logged.iter().any(|row| row.ends_with("no longer fires for a replica")), "{logged:?}");
    assert_eq!(log.after("SELECT cache.watch('items', 'item:{id}')"), ["*"]);
    assert_eq!(log.after("SET session_replication_role = replica; DELETE FROM items WHERE id = 1"), ["item:1"]);
}

#[tokio::test]
async fn tables_are_checked_while_a_migration_watches_another() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let migration = session(&server.url()).await;
    migration.batch_execute("BEGIN; CREATE TABLE other (id int); SELECT cache.watch('other', 'other')").await.unwrap();
    assert_eq!(log.after("ALTER TABLE items ALTER price TYPE bigint USING price + 1"), ["*"]);
}

#[tokio::test]
async fn migrations_that_add_templates_at_once_take_turns() {
    let server = shop().await;
    let gate = session(&server.url()).await;
    gate.batch_execute("BEGIN; SELECT pg_advisory_xact_lock(hashtext('cache.watched'))").await.unwrap();
    let watch = async |template: &str| {
        session(&server.url()).await.batch_execute(&format!("SELECT cache.watch('items', '{template}')")).await
    };
    let open_gate = async {
        eventually("both wait", async || server.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "2").await;
        gate.batch_execute("COMMIT").await
    };
    tokio::try_join!(watch("a:{id}"), watch("b:{id}"), open_gate).unwrap();
    assert_eq!(LogReader::new(&server).after("DELETE FROM items WHERE id = 1"), ["a:1", "b:1", "item:1"]);
}

#[tokio::test]
async fn watching_with_nothing_to_add_does_not_wait_for_a_vacuum() {
    let server = shop().await;
    let vacuum = session(&server.url()).await;
    vacuum.batch_execute("BEGIN; LOCK items IN SHARE UPDATE EXCLUSIVE MODE").await.unwrap();
    let watched = server.try_run("SET lock_timeout = '1s'; SELECT cache.watch('items', 'item:{id}')");
    assert_eq!(watched.err(), None);
}
