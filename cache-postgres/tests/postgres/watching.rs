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
    assert_eq!(log.after("INSERT INTO books VALUES (1, 1), (2, NULL)"), ["book:1", "book:2", "shelf:1", "shelf:null"]);
    assert_eq!(log.after("UPDATE books SET shelf = 2 WHERE id = 1"), ["book:1", "shelf:1", "shelf:2"]);
    assert_eq!(log.after("UPDATE books SET shelf = 2 WHERE false"), NOTHING);
    let upsert = "INSERT INTO books VALUES (2, 1), (3, 1) ON CONFLICT (id) DO UPDATE SET shelf = 1";
    assert_eq!(log.after(upsert), ["book:2", "book:3", "shelf:1", "shelf:null"]);
    assert_eq!(log.after("UPDATE shelves SET id = 5 WHERE id = 2"), ["book:1", "shelf:2", "shelf:5"]);
    assert_eq!(log.after("DELETE FROM shelves WHERE id = 1"), ["book:2", "book:3", "shelf:1"]);
    assert_eq!(log.after("SET session_replication_role = replica; DELETE FROM books"), ["book:1", "shelf:5"]);

    let client = session(&server.url()).await;
    let mut copy = std::pin::pin!(client.copy_in("COPY books FROM STDIN").await.unwrap());
    copy.send(&b"8\t5\n9\t5\n"[..]).await.unwrap();
    copy.finish().await.unwrap();
    assert_eq!(log.read(), ["book:8", "book:9", "shelf:5"]);

    assert_eq!(log.after("TRUNCATE shelves CASCADE"), ["~"]);
    assert_eq!(log.after("SELECT cache.unwatch('books')"), ["~"]);
    assert_eq!(log.after("INSERT INTO books VALUES (1)"), NOTHING);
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
    assert_eq!(log.after(&format!("INSERT INTO t VALUES ({row})")), [&expected, "in:null", "null"]);
    assert_eq!(log.after("INSERT INTO t (list) VALUES ('{a,NULL,b}')")[..3], ["in:a", "in:b", "in:null"]);
    for (written, year) in [("2026-02-03", 2026), ("0099-02-03", 99), ("12026-02-03", 12026), ("0002-02-03 BC", -1)] {
        let logged = log.after(&format!("SET DateStyle = 'German, YMD'; INSERT INTO t (day) VALUES ('{written}')"));
        assert_eq!(logged[0], NaiveDate::from_ymd_opt(year, 2, 3).unwrap().to_string());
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
        assert_eq!(log.after(sql), ["~"], "{sql}");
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
    assert_eq!(log.after("INSERT INTO plain SELECT generate_series(1, 1000000)"), ["~"]);
    assert!(logged_tags() < 10);
    assert_eq!(log.after("INSERT INTO split SELECT generate_series(1, 100000)"), ["~"]);
    assert!(logged_tags() < 50_020);
    // Many rows with few tags between them need not invalidate everything.
    assert_eq!(log.after("INSERT INTO plain SELECT generate_series(1, 50000) % 2"), ["row:0", "row:1"]);
    assert_eq!(log.after("INSERT INTO split SELECT generate_series(1, 20000) % 2"), ["row:0", "row:1"]);
    assert_eq!(log.after("UPDATE split SET id = id + 200000 WHERE id BETWEEN 1001 AND 3600").len(), 5_200);
    let in_small_statements = "DO $$ BEGIN FOR i IN 1..11000 LOOP INSERT INTO plain VALUES (i); END LOOP; END $$";
    assert_eq!(log.after(in_small_statements), ["~"]);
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
        ("'cache.run'", "cannot be watched"),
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
    assert_eq!(log.after("SELECT cache.watch('items')"), ["~"], "its keys are logged from now on");
    assert_eq!(log.after("SELECT cache.watch('items'), cache.watch_all('public')"), NOTHING);
    assert_eq!(log.after("SELECT cache.watch('items', 'items')"), ["items", "~"]);
    assert_eq!(log.after("DELETE FROM items WHERE id = 1"), ["item:1", "items"]);
    assert_eq!(log.after("SELECT cache.watch('items', 'price:{price}')"), ["*"]);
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
        assert!(logged.iter().any(|row| row.starts_with("problem: the template 'item:{id}'")), "{change}: {logged:?}");

        // Entries may still have the template's tags, so each write now invalidates them all.
        log.after("SELECT cache.watch('items', 'price:{price}')");
        assert_eq!(
            log.after("UPDATE items SET price = 3"),
            ["\u{1f}template item:{}", "price:2", "price:3"],
            "{change}"
        );
        log.after("SELECT cache.watch('items', 'item:{price}')");
        assert_eq!(log.after("UPDATE items SET price = 4"), ["item:3", "item:4", "price:3", "price:4"], "{change}");
    }
}

#[tokio::test]
async fn a_harmless_change_invalidates_once_and_leaves_the_table_watched() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    for change in ["ADD note text", "ALTER id TYPE bigint", "ALTER price TYPE int USING price + 1"] {
        assert_eq!(log.after(&format!("ALTER TABLE items {change}")), ["~"], "{change}");
        assert_eq!(log.after("UPDATE items SET price = price + 1 WHERE id = 7"), ["item:7"], "{change}");
    }
    log.after("ALTER TABLE items RENAME TO goods");
    assert_eq!(log.after("DELETE FROM goods WHERE id = 7"), ["item:7"]);
}

#[tokio::test]
async fn writes_that_no_trigger_sees_are_reported() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let trigger = server.run("SELECT tgname FROM pg_trigger WHERE tgname LIKE '%update'");
    let unseen = format!(
        "ALTER TABLE items DISABLE TRIGGER {trigger}; UPDATE items SET price = 1; ALTER TABLE items ENABLE ALWAYS TRIGGER {trigger}"
    );
    assert_eq!(log.after(&unseen), ["~"]);
    let disabled = log.after("ALTER TABLE items DISABLE TRIGGER ALL");
    let problem = "a trigger of the cache on public.items is missing or disabled, or no longer fires for a replica";
    assert_eq!(disabled, [&format!("problem: {problem}"), "~"]);

    for removal in ["ALTER TABLE items RENAME TO old_items", "DROP TABLE items"] {
        let replaced = log.after(&format!("{removal}; CREATE TABLE items (id int)"));
        assert!(replaced[0].starts_with("problem: another table has taken the name public.items"), "{replaced:?}");
        // The new table gets the templates of its name.
        assert_eq!(log.after("DROP TABLE IF EXISTS old_items; SELECT cache.watch_all('public')"), ["~"]);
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
    assert_eq!(log.after("ALTER TYPE mood RENAME VALUE 'calm' TO 'quiet'"), ["~"]);
}

#[tokio::test]
async fn a_watched_table_may_take_the_place_of_another() {
    let server = shop().await;
    server.run("CREATE TABLE next (LIKE items); SELECT cache.watch('next', 'item:{id}')");
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("DROP TABLE items; ALTER TABLE next RENAME TO items"), ["~"]);
    assert_eq!(log.after("INSERT INTO items VALUES (1, 0)"), ["item:1"]);
}

#[tokio::test]
async fn triggers_that_were_enabled_by_hand_are_reported_until_they_fire_for_replicas_again() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let logged = log.after("ALTER TABLE items DISABLE TRIGGER ALL; ALTER TABLE items ENABLE TRIGGER ALL");
    assert!(logged.iter().any(|row| row.ends_with("no longer fires for a replica")), "{logged:?}");
    assert_eq!(log.after("SELECT cache.watch('items', 'item:{id}')"), ["~"]);
    assert_eq!(log.after("SET session_replication_role = replica; DELETE FROM items WHERE id = 1"), ["item:1"]);
}

#[tokio::test]
async fn tables_are_checked_while_a_migration_watches_another() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let migration = session(&server.url()).await;
    migration.batch_execute("BEGIN; CREATE TABLE other (id int); SELECT cache.watch('other', 'other')").await.unwrap();
    assert_eq!(log.after("ALTER TABLE items ALTER price TYPE bigint USING price + 1"), ["~"]);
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

#[tokio::test]
async fn a_renamed_label_is_noticed_wherever_its_enum_is_used() {
    let server = database(
        "CREATE TYPE mood AS ENUM ('m0'); CREATE DOMAIN moods AS mood[]; CREATE TYPE diary AS (mood mood);
         CREATE TYPE span AS RANGE (subtype = mood); CREATE TABLE t (id int); SELECT cache.watch('t', 't:{id}')",
    )
    .await;
    let mut log = LogReader::new(&server);
    for (round, column) in ["mood[]", "moods", "diary[]", "span", "span_multirange", "int"].into_iter().enumerate() {
        log.after(&format!("ALTER TABLE t DROP IF EXISTS c, ADD c {column}"));
        let logged = log.after(&format!("ALTER TYPE mood RENAME VALUE 'm{round}' TO 'm{}'", round + 1));
        assert_eq!(logged.is_empty(), column == "int", "{column}");
    }
}

#[tokio::test]
async fn a_session_logs_the_right_tags_after_a_column_was_replaced_or_widened() {
    for partitioning in ["", "PARTITION BY LIST (part); CREATE TABLE rest PARTITION OF t DEFAULT"] {
        let server =
            database(&format!("CREATE TABLE t (id int, part int) {partitioning}; SELECT cache.watch('t', 't:{{id}}')"))
                .await;
        let (mut log, writer) = (LogReader::new(&server), session(&server.url()).await);
        for change in ["ADD note text", "ALTER id TYPE bigint", "DROP id, ADD id int", "ALTER id TYPE text"] {
            log.after(&format!("DELETE FROM t; ALTER TABLE t {change}"));
            let writes = "INSERT INTO t (id, part) VALUES (1, 0), (5, 0); UPDATE t SET id = 2 WHERE id = '1'; UPDATE t SET part = 1";
            writer.batch_execute(writes).await.unwrap();
            assert_eq!(log.read(), ["t:1", "t:2", "t:5"], "{change} {partitioning}");
        }
    }
}

#[tokio::test]
async fn a_session_notices_a_change_in_a_column_that_is_newer_than_its_first_write() {
    let server = shop().await;
    let (mut log, writer) = (LogReader::new(&server), session(&server.url()).await);
    for column in ["price", "rating"] {
        log.after(&format!("ALTER TABLE items ADD IF NOT EXISTS {column} int"));
        let writes =
            format!("UPDATE items SET {column} = 1 WHERE id = 1; UPDATE items SET {column} = 2 WHERE id IN (2, 3)");
        writer.batch_execute(&writes).await.unwrap();
        assert_eq!(log.read(), ["item:1", "item:2", "item:3"], "{column}");
    }
}

#[tokio::test]
async fn a_row_that_is_unchanged_or_changes_only_in_ignored_columns_logs_nothing() {
    for partitioning in ["", "PARTITION BY LIST (id); CREATE TABLE rest PARTITION OF t DEFAULT"] {
        let server = database(&format!(
            "CREATE TABLE t (id int, doc json, amount numeric, last_seen int) {partitioning};
             INSERT INTO t SELECT generate_series(1, 20000), '{{}}', 1.0; SELECT cache.watch('t', 't:{{id}}')"
        ))
        .await;
        let mut log = LogReader::new(&server);
        assert_eq!(log.after("UPDATE t SET doc = doc WHERE id = 1; UPDATE t SET doc = '{}'"), NOTHING);
        assert_eq!(log.after("UPDATE t SET amount = CASE id WHEN 7 THEN 1.00 ELSE amount END"), ["t:7"]);
        log.after("SELECT cache.ignore_columns('t', 'Last_Seen'); SELECT cache.watch_all('public'); ALTER TABLE t ADD note text");
        assert_eq!(log.after("UPDATE t SET last_seen = 1 WHERE id < 5"), NOTHING);
        assert_eq!(log.after("UPDATE t SET last_seen = 2, note = 'new' WHERE id = 3"), ["t:3"]);
        for (column, cause) in [("id", "a template names it"), ("seen", "is no column")] {
            let error = server.try_run(&format!("SELECT cache.ignore_columns('t', '{column}')")).unwrap_err();
            assert!(error.contains(cause), "{error}");
        }
        assert_eq!(log.after("SELECT cache.ignore_columns('t')"), ["~"]);
        assert_eq!(log.after("UPDATE t SET last_seen = 3 WHERE id = 1"), ["t:1"]);
    }
}

#[tokio::test]
async fn a_generated_column_gives_its_tag_or_is_refused() {
    let server = database("CREATE TABLE t (id int, stored int GENERATED ALWAYS AS (id + 1) STORED)").await;
    server.run("SELECT cache.watch('t', 't:{stored}')");
    assert_eq!(LogReader::new(&server).after("INSERT INTO t VALUES (1)"), ["t:2"]);
    // Only PostgreSQL 18 and later have virtual ones.
    let has_virtual = server.try_run("ALTER TABLE t ADD twice int GENERATED ALWAYS AS (id * 2)").is_ok();
    assert_eq!(has_virtual, server.run("SHOW server_version_num").as_str() >= "180000");
    let error = server.try_run("SELECT cache.watch('t', 'twice:{twice}')").unwrap_err();
    assert!(error.contains(if has_virtual { "declare it STORED" } else { "is no column" }), "{error}");
}

#[tokio::test]
async fn a_change_to_a_view_or_to_what_a_policy_uses_invalidates_its_table() {
    let server = shop().await;
    server.run(
        "CREATE VIEW cheap AS TABLE items; CREATE MATERIALIZED VIEW counted AS SELECT count(*) FROM cheap;
         CREATE ROLE staff; CREATE ROLE ada IN ROLE staff; CREATE FUNCTION may_see(int) RETURNS bool RETURN true;
         CREATE POLICY own ON items TO staff USING (may_see(id))",
    );
    let mut log = LogReader::new(&server);
    assert_eq!(log.after("CREATE VIEW unrelated AS SELECT 1; CREATE FUNCTION other() RETURNS int RETURN 1"), NOTHING);
    for change in [
        "CREATE OR REPLACE VIEW cheap AS SELECT * FROM items WHERE price < 5",
        "REFRESH MATERIALIZED VIEW counted",
        "CREATE OR REPLACE FUNCTION may_see(int) RETURNS bool RETURN false",
        "REVOKE staff FROM ada",
    ] {
        assert_eq!(log.after(change), ["~"], "{change}");
    }
}

#[tokio::test]
async fn watching_a_schema_mends_a_partition_and_reports_a_foreign_one() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let attach = "CREATE TABLE parent (id int, price int) PARTITION BY RANGE (id); ALTER TABLE parent ATTACH PARTITION items FOR VALUES FROM (0) TO (99)";
    assert_eq!(log.after(&format!("{attach}; SELECT cache.watch_all('public')")), ["~"]);
    assert_eq!(log.after("DELETE FROM parent WHERE id = 1"), ["item:1"]);
    let logged = log.after(
        "CREATE FOREIGN DATA WRAPPER none; CREATE SERVER far FOREIGN DATA WRAPPER none;
         CREATE FOREIGN TABLE archive PARTITION OF parent FOR VALUES FROM (100) TO (200) SERVER far",
    );
    assert!(logged[0].contains("the foreign table public.archive"), "{logged:?}");
}

#[tokio::test]
async fn watching_a_schema_gives_way_to_a_writer_that_takes_its_tables_in_another_order() {
    let server = database("CREATE TABLE users (id int); CREATE TABLE orders (id int)").await;
    let [writer, migration] = [session(&server.url()).await, session(&server.url()).await];
    writer.batch_execute("BEGIN; INSERT INTO orders VALUES (1)").await.unwrap();
    let write = async {
        eventually("the migration waits", async || {
            server.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1"
        })
        .await;
        writer.batch_execute("INSERT INTO users VALUES (1); COMMIT").await
    };
    tokio::try_join!(migration.batch_execute("SELECT cache.watch_all('public')"), write).unwrap();
    assert_eq!(server.run("SELECT count(*) FROM cache.watched"), "2");
}
