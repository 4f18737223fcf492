//! What cannot be known is not stored, and the query runs all the same.

use crate::support::*;

#[tokio::test]
async fn each_unknown_read_runs_uncached_and_names_its_cause_once() {
    let server = database(&format!(
        "{BLOG}
         CREATE MATERIALIZED VIEW totals AS SELECT count(*) FROM users;
         CREATE SEQUENCE numbers;
         CREATE FUNCTION hidden() RETURNS int IMMUTABLE LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM users; END';
         CREATE FUNCTION wrapper(n int DEFAULT hidden()) RETURNS int LANGUAGE sql RETURN n;
         CREATE FUNCTION same(int, int) RETURNS boolean LANGUAGE plpgsql AS 'BEGIN RETURN $1 = $2; END';
         CREATE OPERATOR === (LEFTARG = int, RIGHTARG = int, FUNCTION = same);
         CREATE SCHEMA other; CREATE TABLE other.notes (id int);
         CREATE VIEW with_notes AS SELECT id FROM users WHERE false AND id IN (TABLE other.notes)"
    ))
    .await;
    server.run("SELECT cache.ignore_columns('users', 'last_seen')");
    let pod = Pod::alone(&server).await;
    let long = format!("SELECT 1 /* {} */", "x".repeat(300_000));
    let deep = format!("SELECT {}1{}", "(SELECT ".repeat(150), ")".repeat(150));
    let cases = [
        ("SELECT * FROM other.notes", "SELECT cache.watch('other.notes')"),
        ("SELECT * FROM with_notes", "SELECT cache.watch('other.notes')"),
        ("SELECT * FROM totals", "a materialized view"),
        ("SELECT last_value FROM numbers", "a sequence"),
        ("SELECT count(*) > 0 FROM pg_class", "a catalog"),
        ("SELECT count(*) > 0 FROM information_schema.tables", "a catalog"),
        ("SELECT id FROM users ORDER BY id LIMIT hidden()", "cache.function_reads('public.hidden()'"),
        ("SELECT wrapper()", "cache.function_reads('public.hidden()'"),
        ("SELECT id FROM users WHERE id === 1", "public.same(integer,integer)"),
        ("SELECT query_to_xml('TABLE comments', true, true, '')::text", "query_to_xml"),
        ("SELECT nextval('numbers') > 0", "nextval"),
        ("SELECT id FROM users FOR UPDATE", "writes or locks"),
        ("WITH gone AS (DELETE FROM comments WHERE false) SELECT 1", "writes or locks"),
        ("DELETE FROM comments WHERE false", "writes or locks"),
        ("SHOW work_mem", "not one query"),
        ("SELECT last_seen FROM users", "not logged"),
        ("SELECT row_to_json(users) FROM users", "not logged"),
        ("SELECT xmin FROM comments", "not logged"),
        ("SELECT current_setting('app.user', true)", "the setting app.user"),
        ("SELECT set_config('app.user', 'x', true)", "changes a setting"),
        (&long, "longer than 256 KiB"),
        (&deep, "nests over 200 deep"),
    ];
    for (number, (sql, cause)) in cases.into_iter().enumerate() {
        let (marker, short) = (format!("refusal_{number}_"), &sql[..sql.len().min(80)]);
        let answers = pod.cache.named::<(), Vec<String>>(&marker, cache_core::Policy::new(HOUR));
        for _ in 0..3 {
            let expected = fetch(pod.db.pool(), sql, &[]).await.unwrap();
            assert_eq!(answers.get_or_load_borrowed(&(), || fetch(&pod.db, sql, &[])).await.unwrap(), expected);
            assert_eq!(answers.peek(&()).await.unwrap(), None, "{short}");
        }
        let warnings = logged(&marker);
        assert!(matches!(&warnings[..], [only] if only.contains(cause)), "{short}: {warnings:#?}");
    }
}

#[tokio::test]
async fn the_fix_that_a_warning_gives_works_at_once() {
    let server = database(&format!(
        "{BLOG} CREATE FUNCTION headcount() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM users; END'"
    ))
    .await;
    server.run("CREATE TABLE \"Late Notes\" (id int PRIMARY KEY)");
    let pod = Pod::alone(&server).await;

    let notes = "SELECT id::text FROM \"Late Notes\"";
    pod.read(notes, &[]).await;
    let cause = pod.causes().await.concat();
    pod.write(cause.split("run: ").nth(1).unwrap().split(':').next().unwrap()).await;
    pod.store(notes, &[]).await;

    let headcount = "SELECT headcount()";
    pod.read(headcount, &[]).await;
    pod.write("SELECT cache.function_reads('headcount()', 'users')").await;
    assert_eq!(pod.store(headcount, &[]).await, ["3"]);
    pod.write("INSERT INTO users VALUES (4, 'Barbara')").await;
    assert_eq!(pod.store(headcount, &[]).await, ["4"]);

    // The declaration was of the old body.
    pod.write("CREATE OR REPLACE FUNCTION headcount() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN count(*) FROM comments; END'")
        .await;
    assert_eq!(pod.read(headcount, &[]).await.rows, ["2"]);
    assert_eq!(pod.peek(headcount, &[]).await, None);
}

#[tokio::test]
async fn no_value_reaches_a_log() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let pod = pod.with(pod.db.with_setting("app.token", "hunter2"));
    for sql in [
        "SELECT 'hunter2', E'\\'hunter2', $x$hunter2$x$, 424242 /* hunter2 */ FROM pg_class AS secrets WHERE relname = $1",
        "SELECT * FROM users AS secrets WHERE name = 'hunter2' AND id > 424242",
        "SELECT * FROM users AS secrets WHERE id = 'hunter2'",
        "SELECT * FROM users AS secrets WHERE id = $1::int",
    ] {
        _ = pod.try_read(sql, &[text("hunter2")]).await;
    }
    pod.write("UPDATE articles SET slug = 'hunter2' WHERE id = 1").await;
    assert_eq!(logged("secrets").len(), 3);
    let statements = format!("{:?}", pod.cache.fleet().survey().await.unwrap().statements());
    for secret in ["hunter2", "424242"] {
        assert_eq!(logged(secret), [""; 0]);
        assert!(!statements.contains(secret), "{statements}");
    }
    assert!(!server.run("TABLE cache.log").contains("hunter2"));
}

#[tokio::test]
async fn a_cast_that_the_query_guards_does_not_fail_in_the_probe() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let sql = "SELECT title FROM articles WHERE slug = $1 OR ($1 ~ '^[0-9]+$' AND id = $1::int)";
    assert_eq!(pod.store(sql, &[text("tape")]).await, ["Tape"]);
}

#[tokio::test]
async fn a_condition_on_the_time_is_stored_with_one_warning() {
    let server = database(
        "CREATE TABLE sessions (id int PRIMARY KEY, ends timestamptz);
         CREATE VIEW open_sessions AS SELECT * FROM sessions WHERE ends > CURRENT_TIMESTAMP",
    )
    .await;
    let pod = Pod::alone(&server).await;
    for (sql, marker, warnings) in [
        ("SELECT id FROM sessions AS clock_a WHERE id = $1 AND ends > now() - interval '1h'", "clock_a", 1),
        ("SELECT id FROM open_sessions AS clock_b WHERE id = $1", "clock_b", 1),
        ("SELECT ends, now() FROM sessions AS clock_c WHERE id = $1 AND current_user <> ''", "clock_c", 0),
    ] {
        for id in 0..3 {
            pod.store(sql, &[int(id)]).await;
        }
        assert_eq!(logged(marker).len(), warnings, "{sql}");
    }
}
