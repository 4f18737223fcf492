//! Races between the steps of an operation, and stores that go back in time.

use std::io;

use cache_core::{Cache, Error, Named, depends_on};
use tokio::task::JoinHandle;

use super::table::{Step, Table};
use crate::support::{Gate, HOUR, Items, Origin, eventually, secs, sync_for, value_of};

fn page(pod: &Items) -> Named<(), u64> {
    pod.cache.named("page", sync_for(HOUR))
}

/// Starts a load that has read the origin, and names its tag only once the gate opens.
async fn load_with_late_tag(pod: &Items, origin: &Origin) -> (JoinHandle<io::Result<u64>>, Gate) {
    let gate = origin.hold_next();
    let (page, origin) = (page(pod), origin.clone());
    let load = move || async move { origin.load().await.inspect(|_| depends_on("late")) };
    let call = tokio::spawn(async move { page.get_or_load(&(), load).await });
    gate.reached().await;
    (call, gate)
}

fn invalidate(pod: &Items, tag: &'static str) -> JoinHandle<Result<(), Error>> {
    let cache = pod.cache.clone();
    tokio::spawn(async move { cache.invalidate_tag(tag).await })
}

#[tokio::test]
async fn a_late_tag_loses_to_an_invalidation_whose_pod_stalls_after_the_delete() {
    let (table, origin) = (Table::default(), Origin::default());
    let ((loader, _), (writer, writers_path)) = (table.pod(&origin).await, table.pod(&origin).await);
    let (load, load_gate) = load_with_late_tag(&loader, &origin).await;

    let deleted = writers_path.hold(Step::AfterDelete, "version");
    let invalidation = invalidate(&writer, "late");
    deleted.reached().await;
    load_gate.open();
    value_of(load).await;
    deleted.open();
    invalidation.await.unwrap().unwrap();
    assert_eq!(page(&writer).peek(&()).await, Ok(None));
}

#[tokio::test]
async fn an_invalidation_starts_over_for_a_pod_that_subscribed_between_its_steps() {
    let (table, origin) = (Table::default(), Origin::default());
    let (writer, writers_path) = table.pod(&origin).await;
    writer.get(7).await;
    origin.write();
    let about_to_delete = writers_path.hold(Step::BeforeDelete, "version");
    let invalidation = invalidate(&writer, "item:7");
    about_to_delete.reached().await;

    // The newcomer has missed the announcement, and takes the old value into its memory.
    let (newcomer, _) = table.pod(&origin).await;
    assert_eq!(newcomer.get(7).await, 1);
    let deleted = writers_path.hold(Step::AfterDelete, "version");
    about_to_delete.open();
    deleted.reached().await;
    let build = async |pod: &Items| {
        let inner = pod.clone();
        page(pod).inherit().get_or_load(&(), move || async move { inner.try_get(7).await }).await.unwrap()
    };
    assert_eq!(build(&newcomer).await, 1);

    deleted.open();
    invalidation.await.unwrap().unwrap();
    assert_eq!(build(&writer).await, 2);
}

#[tokio::test]
async fn a_lease_that_is_newer_than_the_versions_beside_it_is_not_taken_over() {
    let (table, origin) = (Table::default(), Origin::default());
    let ((first, _), (second, second_path)) = (table.pod(&origin).await, table.pod(&origin).await);
    let versions_read = second_path.hold(Step::BeforeRead, "entry");
    let waiter = second.spawn_get(7);
    versions_read.reached().await;

    let (holder, load_gate) = first.get_held(7).await;
    versions_read.open();
    eventually("it waits or loads", async || second.counts().loads_coalesced + second.counts().loads_started > 0).await;
    load_gate.open();
    assert_eq!((value_of(holder).await, value_of(waiter).await, origin.loads()), (1, 1, 1));
}

#[tokio::test]
async fn a_pod_that_stalls_reads_the_pages_it_missed_or_else_checks_its_memory() {
    for are_pages_lost in [false, true] {
        let (table, origin) = (Table::default(), Origin::default());
        let ((reader, readers_path), (writer, _)) = (table.pod(&origin).await, table.pod(&origin).await);
        reader.get(7).await;
        reader.get(8).await;
        let stalled = readers_path.hold(Step::BeforeRead, "log");
        stalled.reached().await;

        origin.write();
        for key in [7].into_iter().chain(100..300) {
            writer.cache.invalidate_tag(format!("item:{key}")).await.unwrap();
        }
        let is_page = |key: &String| key.contains(":log:");
        assert!(table.content().records.keys().filter(|key| is_page(key)).count() > 5);
        table.change(|content| content.records.retain(|key, _| !(are_pages_lost && is_page(key))));
        stalled.open();

        // The stall may have outlasted its trust in its memory.
        eventually("the pod follows, and trusts its memory", async || {
            let hits = reader.counts().hits;
            reader.get(7).await == 2 && reader.counts().hits > hits
        })
        .await;
        let from_store = reader.counts().redis_hits;
        assert_eq!(reader.get(8).await, 1);
        assert_eq!(reader.counts().redis_hits > from_store, are_pages_lost);
    }
}

#[tokio::test]
async fn a_pod_notices_a_store_that_has_gone_back_to_an_earlier_copy() {
    let (table, origin) = (Table::default(), Origin::default());
    let (pod, _) = table.pod(&origin).await;
    let earlier = table.content();
    pod.named.set(&7, 70).await.unwrap();
    // Once it has heard another pod, it has read the log past the copy.
    pod.hear(&table.pod(&origin).await.0).await;
    table.change(|content| *content = earlier);
    eventually("it checks its memory", async || pod.get(7).await == 1).await;
}

#[tokio::test]
async fn a_clock_that_goes_back_lengthens_no_value_and_no_lease() {
    let (table, origin) = (Table::default(), Origin::default());
    table.change(|content| content.time = HOUR);
    let (first, _) = table.pod(&origin).await;
    first.get(7).await;
    let _held = first.cache.lock("job", secs(600)).try_acquire().await.unwrap();
    let before_the_crash = table.content();

    // Every pod starts anew, so none has seen the later time.
    let table = Table::default();
    table.change(|content| content.records = before_the_crash.records);
    origin.write();
    let (second, _) = table.pod(&origin).await;
    assert_eq!(second.get(7).await, 2);
    let lock = second.cache.lock("job", secs(600));
    assert!(lock.try_acquire().await.unwrap().is_none());
    table.change(|content| content.time = secs(601));
    assert!(lock.try_acquire().await.unwrap().is_some());
}

#[tokio::test]
async fn damaged_records_are_misses_and_are_overwritten() {
    let (table, origin) = (Table::default(), Origin::default());
    let (first, _) = table.pod(&origin).await;
    first.get(7).await;
    first.cache.mark_tag_stale("all").await.unwrap();
    first.cache.shutdown().await;
    let sound = table.content();
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..200 {
        let table = Table::default();
        let mut damaged = sound.clone();
        let record = random.choice(Vec::from_iter(damaged.records.values_mut())).unwrap();
        let at = random.usize(..record.bytes.len());
        if random.bool() {
            record.bytes.truncate(at)
        } else {
            record.bytes[at] = random.u8(..)
        }
        table.change(|content| *content = damaged);

        let (pod, _) = table.pod(&origin).await;
        assert_eq!(pod.get(7).await, 1);
        pod.named.set(&7, 70).await.unwrap();
        assert_eq!(table.pod(&origin).await.0.get(7).await, 70);
    }
}

#[test]
fn a_namespace_too_long_for_a_store_is_refused() {
    let builder = Cache::builder().store(cache_core::testing::MemoryStore::new());
    assert!(matches!(
        builder.clone().namespace("n".repeat(161)).build(),
        Err(Error::Config { setting: "namespace", .. })
    ));
    assert!(matches!(builder.store_timeout(secs(0)).build(), Err(Error::Config { setting: "store_timeout", .. })));
}
