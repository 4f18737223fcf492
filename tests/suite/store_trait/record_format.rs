//! The records of format 1, as `fixtures/records-1.txt` has them. Once released, that file is never edited.

use std::collections::BTreeSet;

use cache_core::store::Record;
use cache_core::{Confirm, Mode, Named};

use super::table::Table;
use crate::support::{HOUR, Items, Origin, eventually, secs, sync_for, until};

const FIXTURE: &str = include_str!("../fixtures/records-1.txt");

/// The control channel's records have the same content in every store.
const CONTROL: &str = include_str!("../fixtures/control-1.txt");

const FINGERPRINT: &str = ":4b997037e489f554";

fn table_of_fixture() -> Table {
    table_of(FIXTURE)
}

fn is_for_control(key: &str) -> bool {
    key.contains(":control:") || key == "#1:namespaces"
}

fn table_of(fixture: &str) -> Table {
    let record = |line: &str| {
        let (key, bytes) = line.split_once(' ').unwrap();
        (key.to_owned(), Record::new(1, hex::decode(bytes).unwrap()))
    };
    let table = Table::default();
    table.change(|content| content.records = fixture.lines().map(record).collect());
    table
}

/// The fixture is what this leaves behind: a value, a marked one, a load with a waiter, and a lock with a queue.
#[tokio::test]
async fn this_release_writes_the_keys_and_fields_of_the_fixture() {
    let (table, origin) = (Table::default(), Origin::default());
    let ((first, _), (second, _)) = (table.pod(&origin).await, table.pod(&origin).await);
    first.get(1).await;
    first.get(2).await;
    first.cache.mark_tag_stale("item:2").await.unwrap();
    first.named.invalidate(&9).await.unwrap();
    first.cache.invalidate_name("other").await.unwrap();
    let _load = first.get_held(3).await;
    let _waiters = second.spawn_waiters(3, 1).await;
    let _held = first.cache.lock("job", HOUR).try_acquire().await.unwrap();
    let _queued = tokio::spawn(async move { second.cache.lock("job", HOUR).acquire(HOUR).await });
    let has_queue = || {
        let mut records = table.content().records.into_iter();
        records.any(|(key, record)| !is_for_control(&key) && texts_in(&record.bytes).contains("pod"))
    };
    until("the lock has a queue", has_queue).await;

    let mut written = table.content().records;
    written.retain(|key, _| !is_for_control(key));
    let fixture = table_of_fixture().content().records;
    assert!(written.keys().eq(fixture.keys()));
    for (key, record) in &fixture {
        // The fixture is from before a value's field ended with a fingerprint.
        let without_fingerprint = |text: String| text.replace(FINGERPRINT, "");
        let texts = BTreeSet::from_iter(texts_in(&written[key].bytes).into_iter().map(without_fingerprint));
        assert_eq!(texts, texts_in(&record.bytes), "{key}");
    }
}

/// Every string in some MessagePack, which is mostly the names of its fields and variants.
fn texts_in(bytes: &[u8]) -> BTreeSet<String> {
    fn collect(value: &rmpv::Value, texts: &mut BTreeSet<String>) {
        texts.extend(value.as_str().map(str::to_owned));
        let pairs = value.as_map().into_iter().flatten().flat_map(|(name, value)| [name, value]);
        pairs.chain(value.as_array().into_iter().flatten()).for_each(|part| collect(part, texts));
    }
    let mut texts = BTreeSet::new();
    collect(&rmpv::decode::read_value(&mut &*bytes).unwrap(), &mut texts);
    texts
}

#[tokio::test]
async fn the_fixture_opens_whole() {
    let (table, origin) = (table_of_fixture(), Origin::default());
    origin.write();
    let (pod, _) = table.pod(&origin).await;
    assert!(texts_in(&table.content().records["cache#1:log"].bytes).contains("other"), "the log was not continued");

    assert_eq!((pod.get(1).await, origin.loads()), (1, 0));
    assert_eq!((pod.get(2).await, pod.counts().stale_served), (1, 1));
    eventually("the marked value is refreshed", async || pod.get(2).await == 2).await;
    let _waiters = pod.spawn_waiters(3, 1).await;
    assert!(pod.cache.lock("job", secs(1)).try_acquire().await.unwrap().is_none());
    pod.cache.invalidate_tag("item:1").await.unwrap();
    assert_eq!(pod.get(1).await, 2);
}

/// The fixture has what this leaves behind: a pod, its report, and orders that switch `item` off.
#[tokio::test]
async fn this_release_writes_the_control_records_of_the_fixture() {
    let table = Table::default();
    let (pod, _) = table.pod(&Origin::default()).await;
    pod.get(1).await;
    pod.cache.fleet().set_verify(Some(0.5)).await.unwrap();
    pod.cache.fleet().set_name_mode("item", Mode::Off).await.unwrap();

    let fields = |table: Table| {
        let records = table.content().records.into_iter().filter(|(key, _)| is_for_control(key));
        let texts = records.flat_map(|(_, record)| texts_in(&record.bytes));
        BTreeSet::from_iter(texts)
    };
    let (written, fixture) = (fields(table), fields(table_of(CONTROL)));
    assert_eq!(Vec::from_iter(fixture.difference(&written)), ["0.2.0-fixture", "web-1"]);
}

#[tokio::test]
async fn the_control_fixture_opens_whole() {
    let (table, origin) = (table_of(CONTROL), Origin::default());
    let (pod, _) = table.pod(&origin).await;
    pod.get(1).await;
    assert_eq!(origin.write(), pod.get(1).await, "the name is switched off");

    // The fixture's pod answers nothing, but its report has a revision that no question will reach.
    let survey = pod.cache.fleet().survey().await.unwrap();
    let old = survey.pods.iter().find(|pod| pod.label() == "web-1").unwrap();
    let item = &old.status.as_ref().unwrap().names["item"];
    assert_eq!((item.mode, item.counts.misses, item.counts.loads_started), (Mode::Off, 1, 1));
    assert_eq!(survey.settings[0].verify, Some(0.5));
}

/// What release 0.3 adds: fingerprints, a compressed value, a mark without a clock, the roster, answers and the timeline.
const FIXTURE_2: &str = include_str!("../fixtures/records-2.txt");

fn long_text() -> String {
    "a line of text\n".repeat(1_000)
}

fn texts(pod: &Items) -> Named<u64, String> {
    pod.cache.named("text", sync_for(HOUR))
}

/// The fixture is what this leaves behind.
#[tokio::test]
async fn this_release_writes_the_fields_of_the_second_fixture() {
    let (table, origin) = (Table::default(), Origin::default());
    table.change(|content| content.pod_clock = Some(Default::default()));
    let ((first, _), (second, _)) = (table.pod(&origin).await, table.pod(&origin).await);
    texts(&first).set(&1, long_text()).await.unwrap();
    first.get(2).await;
    second.get(2).await;
    Confirm::Fleet.scope(first.named.mark_stale(&2)).await.unwrap();

    let fields =
        |table: Table| BTreeSet::from_iter(table.content().records.values().flat_map(|record| texts_in(&record.bytes)));
    let (written, fixture) = (fields(table), fields(table_of(FIXTURE_2)));
    // The others are the pods' names, and the release's number.
    let is_field = |text: &&String| !text.contains(|it: char| it.is_ascii_digit());
    assert_eq!(fixture.difference(&written).find(is_field), None);
    assert!(["is_marked", "places", "silences"].iter().all(|field| fixture.contains(*field)));
}

#[tokio::test]
async fn the_second_fixture_opens_whole() {
    let (table, origin) = (table_of(FIXTURE_2), Origin::default());
    table.change(|content| content.pod_clock = Some(Default::default()));
    origin.write();
    let (pod, _) = table.pod(&origin).await;
    assert!(texts(&pod).peek(&1).await.unwrap() == Some(long_text()));
    assert_eq!((pod.get(2).await, pod.counts().stale_served), (1, 1));

    // A record that did not open would have been written anew.
    let beginnings = |table: &Table| {
        let records = table
            .content()
            .records
            .into_iter()
            .filter(|(key, _)| key.contains(":roster:") || key.ends_with(":timeline"));
        Vec::from_iter(records.map(|(_, record)| record.bytes[..18].to_vec()))
    };
    assert_eq!((beginnings(&table).len(), beginnings(&table)), (17, beginnings(&table_of(FIXTURE_2))));
}
