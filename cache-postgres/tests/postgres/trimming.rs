//! The log stays small, and loses nothing that a reader still needs.

use test_servers::Postgres;

use crate::support::{LogReader, session, shop};

/// A statement with a thousand tags is always its writer's turn to trim.
const LARGE_WRITE: &str = "INSERT INTO items SELECT generate_series(1001, 2000)";

/// Trimming removes what was visible two of these ago.
const PASS_RETENTION: &str = "UPDATE cache.horizon SET saved_at = saved_at - interval '6 minutes'";

fn pass_retention(server: &Postgres) {
    server.run(PASS_RETENTION);
}

fn log_rows(server: &Postgres) -> u32 {
    server.run("SELECT count(*) FROM cache.log").parse().unwrap()
}

/// Each has fifty tags, and is a transaction of its own.
fn write_often(server: &Postgres, times: u32) {
    server.run(&format!(
        "DO $$ BEGIN FOR i IN 1..{times} LOOP UPDATE items SET price = price + 1 WHERE id <= 50; COMMIT; END LOOP; END $$"
    ));
}

#[tokio::test]
async fn a_long_transaction_outlasts_the_trimming_and_a_reader_that_was_left_behind_is_told() {
    let server = shop().await;
    let (mut current, mut left_behind) = (LogReader::new(&server), LogReader::new(&server));
    let slow = session(&server.url()).await;
    slow.batch_execute("BEGIN; DELETE FROM items WHERE id = 1").await.unwrap();
    assert_eq!(current.after("DELETE FROM items WHERE id = 2"), ["item:2"]);
    for _ in 0..3 {
        pass_retention(&server);
        assert!(current.read().is_empty());
    }
    assert_eq!(log_rows(&server), 0);

    slow.batch_execute("COMMIT").await.unwrap();
    assert_eq!(current.read(), ["item:1"]);
    assert_eq!(left_behind.read(), ["*"]);
}

#[tokio::test]
async fn writers_trim_the_log_when_nobody_has_ever_followed_it() {
    let server = shop().await;
    write_often(&server, 1_000);
    assert!(log_rows(&server) < 300);
}

#[tokio::test]
async fn a_writer_that_trims_before_any_pod_has_a_position_keeps_its_own_rows() {
    for is_after_crash in [false, true] {
        let mut server = shop().await;
        if is_after_crash {
            LogReader::new(&server);
            server.crash();
            server.start_again();
        }
        let slow = session(&server.url()).await;
        slow.batch_execute("BEGIN; DELETE FROM items WHERE id = 1; SELECT cache.invalidate('by hand')").await.unwrap();
        slow.batch_execute(LARGE_WRITE).await.unwrap();
        let mut log = LogReader::new(&server);

        slow.batch_execute("COMMIT").await.unwrap();
        let logged = log.read();
        assert_eq!(logged.len(), 1002, "after a crash: {is_after_crash}");
        assert_eq!(logged[..2], ["by hand", "item:1"]);
    }
}

#[tokio::test]
async fn a_writer_that_trims_past_its_own_rows_has_the_reader_told() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let slow = session(&server.url()).await;
    slow.batch_execute("BEGIN; DELETE FROM items WHERE id = 1").await.unwrap();
    assert_eq!(log.after("DELETE FROM items WHERE id = 2"), ["item:2"]);
    // A transaction's own snapshot does not list it as running, so the horizon takes its rows for committed ones.
    for _ in 0..3 {
        slow.batch_execute(PASS_RETENTION).await.unwrap();
        slow.batch_execute("SELECT cache.trim_for_writer()").await.unwrap();
    }

    slow.batch_execute("COMMIT").await.unwrap();
    assert_eq!(log_rows(&server), 0);
    assert_eq!(log.read(), ["*"]);
}

#[tokio::test]
async fn writers_trim_the_log_when_its_followers_have_gone() {
    for level in ["read committed", "repeatable read"] {
        let server = shop().await;
        LogReader::new(&server);
        server.run(&format!("ALTER DATABASE postgres SET default_transaction_isolation = '{level}'"));
        for _ in 0..5 {
            pass_retention(&server);
            write_often(&server, 200);
        }
        assert!(log_rows(&server) < 600, "{level}");
    }
}

#[tokio::test]
async fn a_writer_whose_snapshot_is_too_old_to_trim_still_commits() {
    let server = shop().await;
    let late = session(&server.url()).await;
    late.batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM items").await.unwrap();
    server.run("INSERT INTO items SELECT generate_series(3001, 4000)");
    late.batch_execute(LARGE_WRITE).await.unwrap();
    let mut log = LogReader::new(&server);
    late.batch_execute("COMMIT").await.unwrap();
    assert_eq!(log.read().len(), 1000);
}

#[tokio::test]
async fn an_open_batch_does_not_keep_a_pod_from_trimming() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    write_often(&server, 10);
    let batch = session(&server.url()).await;
    batch.batch_execute(&format!("BEGIN; {LARGE_WRITE}")).await.unwrap();
    for _ in 0..3 {
        pass_retention(&server);
        log.read();
    }
    assert_eq!(log_rows(&server), 0);
}

#[tokio::test]
async fn writers_help_a_pod_that_cannot_trim_as_fast_as_they_write() {
    let server = shop().await;
    LogReader::new(&server);
    server.run("INSERT INTO cache.log (effect, tags, watch) SELECT 'remove', '{a}', 0 FROM generate_series(1, 50000)");
    for _ in 0..3 {
        pass_retention(&server);
        server.run("SELECT cache.maintain()");
    }
    let left_by_pod = log_rows(&server);
    server.run(LARGE_WRITE);
    assert!(log_rows(&server) < left_by_pod);
}

#[tokio::test]
async fn a_writer_that_cannot_trim_goes_on() {
    let server = shop().await;
    let mut log = LogReader::new(&server);
    let blocker = session(&server.url()).await;
    blocker.batch_execute("BEGIN; LOCK cache.horizon").await.unwrap();
    write_often(&server, 200);
    blocker.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(log.read().len(), 50);
}
