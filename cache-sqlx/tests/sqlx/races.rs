//! A write at each point of a load.

use cache_core::Policy;
use sqlx::{Connection, PgConnection};

use crate::support::*;

/// The probe reads only `articles`, so a lock on `users` stops the load between the probe and the query.
#[tokio::test]
async fn a_join_whose_key_changes_after_the_probe_is_not_kept() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let sql = "SELECT name FROM articles JOIN users ON users.id = author_id WHERE slug = $1";
    pod.store(sql, &[text("moth")]).await;

    let mut gate = PgConnection::connect(&server.url()).await.unwrap();
    execute(&mut gate, "BEGIN; LOCK users").await.unwrap();
    let write = async {
        eventually("the query waits", async || server.run("SELECT count(*) FROM pg_locks WHERE NOT granted") == "1")
            .await;
        execute(&mut gate, "UPDATE articles SET author_id = 2 WHERE id = 1; COMMIT").await.unwrap();
    };
    let (answer, ()) = tokio::join!(pod.read(sql, const { &[text("engine")] }), write);
    assert_eq!(answer.rows, ["Alan"], "the probe has found Ada");

    pod.write("UPDATE users SET name = 'Turing' WHERE id = 2").await;
    assert_eq!(pod.read(sql, &[text("engine")]).await.rows, ["Turing"]);
}

#[tokio::test]
async fn a_write_between_the_query_and_the_end_of_its_load_wins() {
    let (server, redis) = (database(BLOG).await, test_servers::Redis::start());
    let writer = Pod::start(cache_on(&redis).await, &server.url()).await;
    let pod = Pod::start(cache_on(&redis).await, &server.url()).await;
    let names = pod.cache.named::<(), Vec<String>>("names", Policy::new(HOUR).sync());
    for write in
        ["UPDATE users SET name = 'Lovelace' WHERE id = 1", "ALTER TABLE users ADD born int", "TRUNCATE users CASCADE"]
    {
        let load = async || {
            let rows = fetch(&pod.db, NAME, &[int(1)]).await;
            writer.write(write).await;
            rows
        };
        names.get_or_load_borrowed(&(), load).await.unwrap();
        assert_eq!(names.peek(&()).await.unwrap(), None, "{write}");
    }
}

#[tokio::test]
async fn a_write_before_a_loads_second_query_wins_over_its_snapshot() {
    let server = database(BLOG).await;
    let pod = Pod::alone(&server).await;
    let names = pod.cache.named::<(), Vec<String>>("names", Policy::new(HOUR).sync());
    let load = async || {
        let mut transaction = pod.db.begin_with("BEGIN ISOLATION LEVEL REPEATABLE READ").await?;
        fetch(&mut *transaction, NAME, &[int(2)]).await?;
        pod.after(&server, "UPDATE users SET name = 'Lovelace' WHERE id = 1").await;
        fetch(&mut *transaction, NAME, &[int(1)]).await
    };
    assert_eq!(names.get_or_load_borrowed(&(), load).await.unwrap(), ["Ada"]);
    assert_eq!(names.peek(&()).await.unwrap(), None);
}
