//! The file stays within its size, and keeps what matters most.

use std::path::Path;
use std::time::Duration;

use cache_core::Connection;
use cache_core::store::{Store as _, Swap};
use cache_sqlite::Store;

use crate::support::{HOUR, Pod, eventually, new_path, run};

/// With all that the write-ahead log still holds.
fn file_length(path: &Path) -> u64 {
    run(path, "PRAGMA wal_checkpoint(FULL)");
    path.metadata().unwrap().len()
}

/// Writes a value of this length under each key, in one batch.
async fn insert_all(store: &Store, keys: impl IntoIterator<Item: ToString>, length: usize, ttl: Duration) {
    let inserts = keys.into_iter().map(|key| Swap::Insert { key: key.to_string(), bytes: vec![0; length], ttl });
    store.swap(&Vec::from_iter(inserts)).await.unwrap();
}

/// Text that does not compress.
fn noise(length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(0);
    (0..length).map(|_| random.alphanumeric()).collect()
}

/// Spreads keys over the index, as digests are spread.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
}

#[tokio::test]
async fn the_file_stays_within_its_size_and_keeps_its_locks_and_newest_values() {
    const MAX_BYTES: u64 = 4 << 20;
    for (length, count) in [(100_000, 200), (300, 9_000)] {
        let (_directory, path) = new_path();
        let pod = Pod::on(Store::new(&path).unwrap().max_bytes(MAX_BYTES)).await;
        let held = pod.cache.lock("job", Duration::from_secs(3)).try_acquire().await.unwrap().unwrap();
        let text = noise(length);
        for key in 0..count {
            pod.get(key, &text).await;
        }
        held.release().await.unwrap();
        assert!(file_length(&path) <= MAX_BYTES);
        let other = Pod::at(&path).await;
        assert_eq!(other.get(count - 1, "evicted").await, text);
        assert_eq!(other.get(0, "evicted").await, "evicted");

        assert_eq!(pod.get(count, &noise(2 << 20)).await.len(), 2 << 20);
        assert_eq!(*pod.cache.health().connection(), Connection::Connected);
    }
}

/// SQLite takes room in pages, so a write may need far more than its length: a row of just over half a page has the page
/// to itself, and a new key may split a page at each level of an index.
#[tokio::test]
async fn no_write_makes_the_file_longer_than_its_size() {
    const MAX_BYTES: u64 = 4 << 20;
    for (lengths, at_once, calls) in
        [(1_800..2_400, 1, 9_500), (0..100, 1_000, 12), (1_800..2_400, 300, 12), (90_000..110_000, 100, 2)]
    {
        let (_directory, path) = new_path();
        let store = Store::new(&path).unwrap().max_bytes(MAX_BYTES);
        let mut inserts = (0_u64..).map(|number| {
            let scattered = scatter(number);
            let length = lengths.start + (scattered >> 32) as usize % lengths.len();
            Swap::Insert { key: format!("{scattered:0250}"), bytes: vec![0; length], ttl: HOUR }
        });
        for _ in 0..calls {
            let swaps = Vec::from_iter(inserts.by_ref().take(at_once));
            assert_eq!(store.swap(&swaps).await.unwrap(), vec![true; at_once]);
        }

        let size = file_length(&path);
        let is_just_full = (MAX_BYTES * 9 / 10..=MAX_BYTES).contains(&size);
        assert!(is_just_full, "{size} bytes, with values of {lengths:?} bytes, {at_once} at once");
    }
}

/// When a short key leaves an inner page of the index, a long one may take its place and split the page.
#[tokio::test]
async fn no_delete_makes_the_file_longer_than_its_size() {
    let (_directory, path) = new_path();
    let key = |number: u64| {
        let width = if number.is_multiple_of(2) { 20 } else { 250 };
        format!("{:x<width$}", scatter(number))
    };
    let numbers = Vec::from_iter(0..140_000);
    let filling = Store::new(&path).unwrap();
    for numbers in numbers.chunks(5_000) {
        insert_all(&filling, numbers.iter().map(|number| key(*number)), 0, HOUR).await;
    }

    let max_bytes = file_length(&path) + 20 * 4096;
    let store = Store::new(&path).unwrap().max_bytes(max_bytes);
    for numbers in numbers.chunks(5_000) {
        let deletes = numbers.iter().step_by(2).map(|number| Swap::Delete { key: key(*number) });
        store.swap(&Vec::from_iter(deletes)).await.unwrap();
    }
    assert!(file_length(&path) <= max_bytes, "{} bytes of {max_bytes}", file_length(&path));
}

/// Each of those might be a lock, so eviction looks for something else first.
#[tokio::test]
async fn new_tags_get_room_in_a_file_full_of_small_short_lived_values() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap().max_bytes(4 << 20);
    let keys = |round: u64| Vec::from_iter((0..1_000).map(|place| scatter(round * 1_000 + place).to_string()));
    for round in 0..12 {
        insert_all(&store, keys(round), 400, Duration::from_secs(59)).await;
    }

    for round in 12..20 {
        let tags = keys(round);
        insert_all(&store, &tags, 16, HOUR).await;
        insert_all(&store, [format!("entry:{round}")], 300_000, HOUR).await;
        let records = store.read(&tags).await.unwrap().records;
        assert_eq!(records.iter().flatten().count(), tags.len());
    }
}

#[tokio::test]
async fn every_small_record_that_was_read_lately_outlasts_newer_values() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap().max_bytes(4 << 20);
    let tags = Vec::from_iter((0..1_000).map(|number| format!("tag:{number}")));
    insert_all(&store, &tags, 16, HOUR).await;
    store.read(&tags).await.unwrap();

    insert_all(&store, (0..5_000).map(|number| format!("value:{number}")), 1_500, HOUR).await;
    let records = store.read(&tags).await.unwrap().records;
    assert_eq!(records.iter().flatten().count(), tags.len());
}

#[tokio::test]
async fn a_batch_as_large_as_the_file_evicts_no_lock() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap().max_bytes(4 << 20);
    insert_all(&store, ["lock"], 16, Duration::from_secs(50)).await;

    insert_all(&store, 0..50, 100_000, HOUR).await;
    assert!(store.read(&["lock".into()]).await.unwrap().records[0].is_some());
}

#[tokio::test]
async fn a_sweep_frees_what_has_expired() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap();
    insert_all(&store, 1..1_200, 0, Duration::from_millis(1)).await;
    insert_all(&store, [0], 0, HOUR).await;
    eventually("they expire", async || store.read(&["1".into()]).await.unwrap().records == [None]).await;
    store.sweep().await.unwrap();
    assert_eq!(run(&path, "").query_row("SELECT count(*) FROM records", [], |row| row.get(0)), Ok(1));
}

#[tokio::test]
async fn the_tags_of_evicted_entries_do_not_crowd_out_new_ones() {
    let (_directory, path) = new_path();
    let tagged = async || {
        let pod = Pod::on(Store::new(&path).unwrap().max_bytes(4 << 20)).await;
        pod.texts.tags(|key| ["a", "b", "c", "d"].map(|kind| format!("{kind}:{key}")))
    };
    let texts = tagged().await;
    for key in 0..4_000 {
        texts.get_or_load(&key, async || anyhow::Ok("x".repeat(1_500))).await.unwrap();
    }
    let other = tagged().await;
    for key in 3_600..4_000 {
        assert!(other.peek(&key).await.unwrap().is_some(), "{key}");
    }
}
