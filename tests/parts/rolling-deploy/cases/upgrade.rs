//! A whole fleet goes from the last release to this tree by the changelog's steps, while its database is written to.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use test_servers::Postgres;

use crate::fleet::Release::{self, New, Old};
use crate::fleet::{Fleet, SHARED_NAMES};
use crate::pod::Pod;

const PODS: usize = 3;
const ROWS_PER_STEP: usize = 40;

/// The migration is a step, and so is the change of each pod.
const ROWS: usize = (1 + PODS) * ROWS_PER_STEP;

fn follower(fleet: &Fleet<'_>, release: Release, database: &Postgres) -> Pod {
    let mut pod = fleet.pod(release);
    pod.tell(&format!("follow {}", database.url()));
    pod
}

/// Writes to one row after another until the step ends, and returns those that it reached. Each is written once, since a second
/// write would make up for a lost invalidation.
fn write_during(database: &Postgres, rows: Range<usize>, step: impl FnOnce()) -> Vec<usize> {
    let has_ended = AtomicBool::new(false);
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let mut written = Vec::new();
            for id in rows {
                database.run(&format!("UPDATE items SET price = price + 1 WHERE id = {id}"));
                written.push(id);
                if has_ended.load(SeqCst) {
                    break;
                }
            }
            written
        });
        step();
        has_ended.store(true, SeqCst);
        writer.join().unwrap()
    })
}

on_each_store! {
    fn a_fleet_keeps_its_values_and_loses_no_write(store) {
        let (fleet, database) = (store.fleet(), Postgres::start());
        fleet.pod(Old).tell(&format!("install {}", database.url()));
        database.run(&format!(
            "CREATE TABLE items (id int PRIMARY KEY, price int); INSERT INTO items SELECT generate_series(0, {ROWS}), 1;
             SELECT cache.watch('items', 'item:{{id}}')"
        ));
        let mut pods = [Old; PODS].map(|release| follower(&fleet, release, &database));
        pods.iter_mut().for_each(|pod| pod.tell("catch-up"));

        let get = |id| format!("get named {id}");
        let expected = Vec::from_iter((0..ROWS).map(|id| pods[0].ask(&get(id))));
        let unwritten = SHARED_NAMES.map(|name| format!("get {name} {ROWS}")).map(|get| (pods[0].ask(&get), get));

        for step in 0..=PODS {
            let rows = step * ROWS_PER_STEP..(step + 1) * ROWS_PER_STEP;
            for pod in &mut pods {
                rows.clone().for_each(|id| assert_eq!(pod.ask(&get(id)), expected[id], "a stored value is not served"));
            }
            let written = write_during(&database, rows, || match step.checked_sub(1) {
                None => fleet.pod(New).tell(&format!("install {}", database.url())),
                // The first of these is the relay.
                Some(place) => std::mem::replace(&mut pods[place], follower(&fleet, New, &database)).process.kill(),
            });
            for pod in &mut pods {
                pod.tell("catch-up");
                written.iter().for_each(|id| assert_ne!(pod.ask(&get(*id)), expected[*id], "a write was lost"));
            }
        }

        for (value, get) in &unwritten {
            pods.iter_mut().for_each(|pod| assert_eq!(pod.ask(get), *value, "{get}"));
        }
    }
}
