//! Pods of both releases follow one database, and either may be the relay.

use test_servers::Postgres;

use crate::fleet::{BOTH_DIRECTIONS, Release};
use crate::pod::Pod;

/// Checks that a committed write reaches each of the pods, whether it has rows or not.
fn assert_following(database: &Postgres, pods: &mut [Pod]) {
    for write in ["UPDATE items SET price = price + 1", "TRUNCATE items", "INSERT INTO items VALUES (7, 1)"] {
        assert_reaches(database, pods, write);
    }
}

fn assert_reaches(database: &Postgres, pods: &mut [Pod], write: &str) {
    let get = "get named 7";
    let before = Vec::from_iter(pods.iter_mut().map(|pod| pod.ask(get)));
    for (pod, value) in pods.iter_mut().zip(&before) {
        pod.keep_in_memory(get, value);
    }
    database.run(write);
    for pod in pods {
        pod.tell("catch-up");
        assert!(!before.contains(&pod.ask(get)), "{write}");
    }
}

on_each_store! {
    /// The first pod installs the schema and is the relay, until it dies.
    fn a_write_reaches_both_releases_before_and_after_the_relay_changes(store) {
        for (first, second) in BOTH_DIRECTIONS {
            let (fleet, database) = (store.fleet(), Postgres::start());
            let mut pods = [first, second].map(|release| fleet.pod(release));
            pods[0].tell(&format!("install {}", database.url()));
            database.run(
                "CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items VALUES (7, 1);
                 SELECT cache.watch('items', 'item:{id}')",
            );
            pods[0].tell(&format!("follow {}", database.url()));
            let stored = pods[0].ask("get named 7");
            // If the first pod is the old one, this migrates the schema under it.
            pods[1].tell(&format!("install {}", database.url()));
            pods[1].tell(&format!("follow {}", database.url()));
            if matches!(first, Release::Old) {
                assert_eq!(pods[1].ask("get named 7"), stored, "what the last release stored is not served");
            }
            assert_following(&database, &mut pods);
            pods[0].process.kill();
            assert_following(&database, &mut pods[1..]);
        }
    }
}
