//! A load uses a replica only when that has all that the primary had.

use sqlx::PgPool;
use test_servers::Postgres;

use crate::support::*;

/// Only the server itself can say which one it is, and a function must be declared for its load to be stored.
const WHERE: &str = "SELECT name, server() FROM users WHERE id = $1";

async fn start() -> (Postgres, Pod) {
    let server = database(&format!(
        "{BLOG} CREATE FUNCTION server() RETURNS text STABLE LANGUAGE plpgsql
         AS $$ BEGIN RETURN CASE WHEN pg_is_in_recovery() THEN 'replica' ELSE 'primary' END; END $$;
         SELECT cache.function_reads('server()')"
    ))
    .await;
    let pod = Pod::alone(&server).await;
    (server, pod)
}

async fn load(pod: &Pod) -> String {
    pod.cache.invalidate_name("answers").await.unwrap();
    pod.store(WHERE, &[int(1)]).await.concat()
}

#[tokio::test]
async fn a_replica_is_used_only_while_it_keeps_up() {
    let (server, pod) = start().await;
    let mut replica = server.standby();
    let pod = pod.with(pod.db.with_replica(PgPool::connect(&replica.url()).await.unwrap()));
    eventually("a load uses the replica", async || load(&pod).await == "Ada|replica").await;
    assert_eq!(fetch(&pod.db, WHERE, &[int(1)]).await.unwrap(), ["Ada|primary"], "outside a load");

    replica.run("SELECT pg_wal_replay_pause()");
    eventually("the replay pauses", async || replica.run("SELECT pg_get_wal_replay_pause_state()") == "paused").await;
    pod.write("UPDATE users SET name = 'Lovelace' WHERE id = 1").await;
    assert_eq!(pod.store(WHERE, &[int(1)]).await, ["Lovelace|primary"]);
    replica.run("SELECT pg_wal_replay_resume()");
    eventually("loads go back to it", async || load(&pod).await == "Lovelace|replica").await;

    replica.stop();
    assert_eq!(load(&pod).await, "Lovelace|primary");
}

#[tokio::test]
async fn a_server_that_follows_no_longer_or_follows_another_is_not_used() {
    let (server, pod) = start().await;
    let (other, _) = start().await;
    // Its position in its own log is far ahead.
    other.run("UPDATE users SET name = 'Stranger'; CREATE TABLE filler AS SELECT generate_series(1, 200000)");
    let promoted = server.standby();
    promoted.promote();
    promoted.run("UPDATE users SET name = 'Stranger'; CREATE TABLE filler AS SELECT generate_series(1, 200000)");
    for wrong in [other.standby(), promoted.standby(), promoted] {
        let pod = pod.with(pod.db.with_replica(PgPool::connect(&wrong.url()).await.unwrap()));
        assert_eq!(load(&pod).await, "Ada|primary");
    }
}
