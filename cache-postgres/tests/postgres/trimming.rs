//! The log stays small, and loses nothing that a reader still needs.

use test_servers::Postgres;

use crate::support::{LogReader, session, shop};

/// Trimming removes what was visible two of these ago.
fn pass_retention(server: &Postgres) {
    server.run("UPDATE cache.horizon SET saved_at = saved_at - interval '6 minutes'");
}

fn log_rows(server: &Postgres) -> u32 {
    server.run("SELECT count(*) FROM cache.log").parse().unwrap()
}

/// Each has a hundred tags, and is a transaction of its own.
fn write_often(server: &Postgres, times: u32) {
    server.run(&format!(
        "DO $$ BEGIN FOR i IN 1..{times} LOOP UPDATE items SET price = i WHERE id <= 50; COMMIT; END LOOP; END $$"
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
        // A statement with a thousand tags always trims.
        slow.batch_execute("INSERT INTO items SELECT generate_series(1001, 2000)").await.unwrap();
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
    let trim_later = "UPDATE cache.horizon SET saved_at = saved_at - interval '6 minutes'; SELECT cache.trim(100)";
    slow.batch_execute(trim_later).await.unwrap();
    slow.batch_execute(trim_later).await.unwrap();

    slow.batch_execute("COMMIT").await.unwrap();
    assert_eq!(log_rows(&server), 0);
    assert_eq!(log.read(), ["*"]);
}

#[tokio::test]
async fn writers_trim_the_log_when_its_followers_have_gone() {
    let server = shop().await;
    LogReader::new(&server);
    for _ in 0..5 {
        pass_retention(&server);
        write_often(&server, 200);
    }
    assert!(log_rows(&server) < 600);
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
