//! A store that goes back in time, and what only looks like that.

use super::table::{Step, Table};
use crate::deployments::rewinds::Scene;
use crate::support::*;

/// Keeps a copy of the records in a second table. The function puts it back.
fn back_up(fleet: &Fleet) -> impl FnOnce() {
    let run = move |sql: &str| match fleet {
        Fleet::Postgres(server) | Fleet::PgBouncer(_, server) => _ = server.run(&sql.replace("records", "cache.store")),
        Fleet::Sqlite(directory) => {
            rusqlite::Connection::open(directory.path().join("cache.db")).unwrap().execute_batch(sql).unwrap();
        }
        _ => panic!("it has no table"),
    };
    run("CREATE TABLE copy AS SELECT key, token, expires_at, bytes FROM records");
    let begin = if matches!(fleet, Fleet::Sqlite(_)) { "BEGIN IMMEDIATE" } else { "BEGIN; LOCK records" };
    let insert = "INSERT INTO records (key, token, expires_at, bytes) SELECT * FROM copy";
    move || run(&format!("{begin}; DELETE FROM records; {insert}; COMMIT"))
}

on_each! {
    [postgres, sqlite]

    async fn a_restored_copy_brings_back_nothing_that_a_pod_heard(fleet) {
        let origin = Origin::default();
        let [survivor, writer] = fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await;
        let scene = Scene::fill(&survivor, &origin).await;
        let restore = back_up(&fleet);
        scene.change(&writer).await;
        survivor.hear(&writer).await;
        writer.cache.shutdown().await;
        restore();
        scene.expect_repair(&fleet.pod(&sync_for(HOUR).stale(HOUR), &origin).await).await;
    }
}

#[tokio::test]
async fn a_restored_copy_brings_back_nothing_that_a_pod_made_even_if_it_never_read_that_in_the_log() {
    for has_read_it in [true, false] {
        let (table, origin) = (Table::default(), Origin::default());
        let (survivor, path) = table.pod(&origin).await;
        let scene = Scene::fill(&survivor, &origin).await;
        let stalled = path.hold(Step::BeforeRead, "log");
        stalled.reached().await;
        let copy = table.content();
        if has_read_it {
            stalled.open();
        }
        scene.change(&survivor).await;
        if has_read_it {
            let (other, _) = table.pod(&origin).await;
            survivor.hear(&other).await;
            other.cache.shutdown().await;
        }
        table.change(|content| *content = copy);
        stalled.open();
        scene.expect_repair(&table.pod(&origin).await.0).await;
    }
}

#[tokio::test]
async fn a_copy_that_is_older_than_every_pod_invalidates_the_namespace() {
    for has_timeline in [true, false] {
        let (table, origin) = (Table::default(), Origin::default());
        let (first, _) = table.pod(&origin).await;
        let scene = Scene::fill(&first, &origin).await;
        first.cache.shutdown().await;
        let mut copy = table.content().records;
        copy.retain(|key, _| has_timeline || !key.ends_with("timeline"));

        table.change(|content| content.time = secs(60));
        let (_survivor, path) = table.pod(&origin).await;
        origin.write();
        let stalled = path.hold(Step::BeforeRead, "log");
        stalled.reached().await;
        table.change(|content| (content.records, content.time) = (copy, secs(61)));
        // A new pod is the first to write to the copy.
        let (newcomer, _) = table.pod(&origin).await;
        stalled.open();
        scene.expect_flush(&newcomer).await;
    }
}

#[tokio::test]
async fn a_log_that_has_moved_on_or_is_gone_repeats_nothing() {
    for fault in ["moved on", "evicted", "emptied"] {
        let (table, origin, logs) = (Table::default(), Origin::default(), Logs::capture());
        let ((survivor, path), (other, _)) = (table.pod(&origin).await, table.pod(&origin).await);
        survivor.cache.invalidate_all().await.unwrap();
        survivor.named.set(&7, 70).await.unwrap();
        survivor.hear(&other).await;
        other.hear(&survivor).await;
        survivor.hear(&other).await;
        let stalled = path.hold(Step::BeforeRead, "log");
        stalled.reached().await;

        table.change(|content| content.time = secs(60));
        match fault {
            "moved on" => {
                for tag in 0..100 {
                    other.cache.invalidate_tag(format!("other:{tag}")).await.unwrap();
                }
                table.change(|content| content.records.retain(|key, _| !key.contains(":log:")));
            }
            "evicted" => table.change(|content| content.records.retain(|key, _| !key.contains(":log"))),
            _ => {
                table.change(|content| content.records.clear());
                table.pod(&origin).await.0.named.set(&7, 70).await.unwrap();
            }
        }
        stalled.open();
        survivor.hear(&other).await;
        assert_eq!((survivor.get(7).await, logs.count("back in time")), (70, 0), "{fault}");
    }
}

#[tokio::test]
async fn a_power_failure_that_ends_every_pod_loses_no_confirmed_invalidation() {
    let (table, origin) = (Table::default(), Origin::default());
    let (pod, _) = table.pod(&origin).await;
    let scene = Scene::fill(&pod, &origin).await;
    table.change(|content| content.persisted = content.records.clone());
    scene.change(&pod).await;

    let after = Table::default();
    after.change(|content| content.records = table.content().persisted);
    scene.expect_repair(&after.pod(&origin).await.0).await;
}
