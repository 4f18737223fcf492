//! Pods of both releases follow one database, and either may be the relay.

use test_servers::Postgres;

use crate::fleet::BOTH_DIRECTIONS;
use crate::pod::Pod;

/// Checks that a committed write reaches each of the pods.
fn assert_following(database: &Postgres, pods: &mut [Pod]) {
    let get = "get named 7";
    let before = Vec::from_iter(pods.iter_mut().map(|pod| pod.ask(get)));
    for (pod, value) in pods.iter_mut().zip(&before) {
        pod.keep_in_memory(get, value);
    }
    database.run("UPDATE items SET price = price + 1");
    for pod in pods {
        pod.tell("catch-up");
        assert!(!before.contains(&pod.ask(get)));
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
            for pod in &mut pods {
                pod.tell(&format!("follow {}", database.url()));
                pod.tell("catch-up");
            }
            assert_following(&database, &mut pods);
            pods[0].process.kill();
            assert_following(&database, &mut pods[1..]);
        }
    }
}
