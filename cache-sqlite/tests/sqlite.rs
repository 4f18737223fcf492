//! The store on real files.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use cache_core::store::{Store as _, Swap, conformance};
use cache_core::{Cache, Connection, Named, Policy};
use cache_sqlite::Store;
use tempfile::TempDir;

const HOUR: Duration = Duration::from_secs(3600);

fn new_path() -> (TempDir, PathBuf) {
    let directory = TempDir::new().unwrap();
    let path = directory.path().join("cache.db");
    (directory, path)
}

fn run(path: &Path, sql: &str) -> rusqlite::Connection {
    let connection = rusqlite::Connection::open(path).unwrap();
    connection.execute_batch(sql).unwrap();
    connection
}

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(5)).await;
    }
}

struct Pod {
    cache: Cache,
    texts: Named<u32, String>,
}

impl Pod {
    async fn on(store: Store) -> Self {
        let cache = Cache::builder().store(store).store_timeout(Duration::from_secs(10)).build().unwrap();
        let texts = cache.named("text", Policy::new(HOUR).sync()).tags(|key| [format!("text:{key}")]);
        let pod = Self { cache, texts };
        pod.connected().await;
        pod
    }

    async fn at(path: &Path) -> Self {
        Self::on(Store::new(path).unwrap()).await
    }

    async fn connected(&self) {
        eventually("the pod connects", async || *self.cache.health().connection() == Connection::Connected).await;
    }

    async fn get(&self, key: u32, loaded: &str) -> String {
        let loaded = loaded.to_owned();
        self.texts.get_or_load(&key, || async { anyhow::Ok(loaded) }).await.unwrap()
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    let (_directory, path) = new_path();
    conformance::check(Store::new(path).unwrap()).await.unwrap();
}

#[tokio::test]
async fn many_stores_make_one_new_file_at_once() {
    let (_directory, path) = new_path();
    let inserts = tokio::task::JoinSet::from_iter((0..16).map(|_| {
        let store = Store::new(&path).unwrap();
        async move { store.swap(&[Swap::Insert { key: "a".into(), bytes: vec![], ttl: HOUR }]).await.unwrap()[0] }
    }));
    assert_eq!(inserts.join_all().await.into_iter().filter(|made| *made).count(), 1);
}

#[tokio::test]
async fn values_and_invalidations_outlast_a_restart() {
    let (_directory, path) = new_path();
    let first = Pod::at(&path).await;
    first.get(1, "old").await;
    first.get(2, "old").await;
    first.cache.invalidate_tag("text:2").await.unwrap();
    first.cache.shutdown().await;
    drop(first);

    let second = Pod::at(&path).await;
    assert_eq!([second.get(1, "new").await, second.get(2, "new").await], ["old", "new"]);
}

/// The test runs again in a child process, which is the one that writes.
#[tokio::test]
async fn a_process_that_is_killed_while_it_writes_leaves_the_file_sound() {
    const PATH_VARIABLE: &str = "CACHE_SQLITE_WRITER";
    const LENGTH: usize = 1 << 20;
    let key = ["value".to_owned()];
    if let Ok(path) = std::env::var(PATH_VARIABLE) {
        let store = Store::new(path).unwrap();
        for round in 0..2_000_u32 {
            let token = store.read(&key).await.unwrap().records[0].as_ref().unwrap().token;
            let bytes = vec![round as u8; LENGTH];
            store.swap(&[Swap::Replace { key: key[0].clone(), token, bytes, ttl: HOUR }]).await.unwrap();
        }
        return;
    }

    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap();
    store.swap(&[Swap::Insert { key: key[0].clone(), bytes: vec![0; LENGTH], ttl: HOUR }]).await.unwrap();
    let observer = run(&path, "PRAGMA busy_timeout = 0");
    for _ in 0..10 {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.arg("a_process_that_is_killed").env(PATH_VARIABLE, &path).stdout(Stdio::null());
        let mut writer = command.spawn().unwrap();
        eventually("it has the write lock", async || observer.execute_batch("BEGIN IMMEDIATE; COMMIT").is_err()).await;
        writer.kill().unwrap();
        writer.wait().unwrap();

        let bytes = store.read(&key).await.unwrap().records.remove(0).unwrap().bytes;
        assert!(bytes == vec![bytes[0]; LENGTH]);
        assert_eq!(observer.query_row("PRAGMA integrity_check", [], |row| row.get(0)), Ok("ok".to_owned()));
    }
    conformance::check(store).await.unwrap();
}

#[test]
fn a_file_that_is_not_ours_is_refused_by_name_and_left_alone() {
    let (directory, path) = new_path();
    let assert_refused = |cause: &str| {
        let before = std::fs::read(&path).unwrap();
        let error = Store::new(&path).unwrap_err().to_string();
        assert!(error.contains("cache.db") && error.contains(cause), "{error}");
        assert_eq!(std::fs::read(&path).unwrap(), before);
        std::fs::remove_file(&path).unwrap();
    };
    for text in ["x".to_owned(), "notes\n".repeat(500)] {
        std::fs::write(&path, text).unwrap();
        assert_refused("not made by cache-sqlite");
    }
    run(&path, "CREATE TABLE records (key)");
    assert_refused("not made by cache-sqlite");
    run(&path, "PRAGMA application_id = 0x63616368; PRAGMA user_version = 2");
    assert_refused("format 2, from a later release");

    for unusable in [directory.path(), &directory.path().join("missing/cache.db"), Path::new(":memory:"), Path::new("")]
    {
        assert!(Store::new(unusable).is_err(), "{unusable:?}");
    }
}

#[tokio::test]
async fn a_file_that_a_later_release_takes_over_is_not_written_again() {
    let (_directory, path) = new_path();
    let pod = Pod::at(&path).await;
    let later = run(&path, "PRAGMA user_version = 2; DELETE FROM records");
    assert_eq!(pod.get(1, "loaded").await, "loaded");
    let health = pod.cache.health();
    assert!(matches!(health.connection(), Connection::Denied { reason, .. } if reason.contains("later release")));
    assert_eq!(later.query_row("SELECT count(*) FROM records", [], |row| row.get(0)), Ok(0));
}

#[tokio::test]
async fn a_locked_or_unwritable_file_is_an_outage_that_blocks_no_runtime() {
    let refuse_writes = "CREATE TRIGGER full BEFORE INSERT ON records BEGIN SELECT RAISE(FAIL, 'no space'); END";
    for (fault, cause, repair) in
        [("BEGIN IMMEDIATE", "locked", "COMMIT"), (refuse_writes, "no space", "DROP TRIGGER full")]
    {
        let (_directory, path) = new_path();
        let (pod, other) = (Pod::at(&path).await, Pod::at(&path).await);
        other.get(1, "old").await;

        let administrator = run(&path, fault);
        // This runtime has one thread, so the second branch can win only if the first does not block it.
        tokio::select! {
            biased;
            _ = pod.get(2, "loaded"), if cause == "locked" => panic!("the call did not wait for the lock"),
            () = tokio::task::yield_now() => {}
        }
        assert_eq!(pod.get(3, "loaded").await, "loaded");
        let health = pod.cache.health();
        assert!(
            matches!(health.connection(), Connection::Unreachable { reason, .. } if reason.contains(cause)),
            "{health:?}"
        );
        assert!(pod.cache.invalidate_tag("text:1").await.is_err());

        administrator.execute_batch(repair).unwrap();
        eventually("the owed invalidation arrives", async || other.get(1, "new").await == "new").await;
    }
}

#[tokio::test]
async fn pods_meet_again_in_a_new_file_when_theirs_is_deleted() {
    for names in [&["cache.db"][..], &["cache.db", "cache.db-shm", "cache.db-wal"]] {
        let (directory, path) = new_path();
        let old = Pod::at(&path).await;
        old.get(1, "old").await;
        for name in names {
            std::fs::remove_file(directory.path().join(name)).unwrap();
        }
        let new = Pod::at(&path).await;
        eventually("the write is confirmed", async || new.texts.set(&1, "new".into()).await.is_ok()).await;
        eventually("the old pod sees it", async || old.texts.peek(&1).await == Ok(Some("new".into()))).await;
    }
}

#[tokio::test]
async fn the_file_stays_within_its_size_and_keeps_its_locks_and_newest_values() {
    const MAX_BYTES: u64 = 4 << 20;
    for (length, count) in [(100_000, 200), (300, 9_000)] {
        let (_directory, path) = new_path();
        let pod = Pod::on(Store::new(&path).unwrap().max_bytes(MAX_BYTES)).await;
        let held = pod.cache.lock("job", Duration::from_secs(3)).try_acquire().await.unwrap().unwrap();
        let text = "x".repeat(length);
        for key in 0..count {
            pod.get(key, &text).await;
        }
        held.release().await.unwrap();
        assert!(file_length(&path) <= MAX_BYTES);
        let other = Pod::at(&path).await;
        assert_eq!(other.get(count - 1, "evicted").await, text);
        assert_eq!(other.get(0, "evicted").await, "evicted");

        assert_eq!(pod.get(count, &"x".repeat(2 << 20)).await.len(), 2 << 20);
        assert_eq!(*pod.cache.health().connection(), Connection::Connected);
    }
}

/// With all that the write-ahead log still holds.
fn file_length(path: &Path) -> u64 {
    run(path, "PRAGMA wal_checkpoint(FULL)");
    path.metadata().unwrap().len()
}

/// Spreads keys over the index, as digests are spread.
fn scatter(number: u64) -> u64 {
    number.wrapping_mul(0x9e37_79b9_7f4a_7c15)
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
        let inserts = numbers.iter().map(|number| Swap::Insert { key: key(*number), bytes: vec![], ttl: HOUR });
        filling.swap(&Vec::from_iter(inserts)).await.unwrap();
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
    let insert = async |keys: &[String], length, ttl| {
        let inserts = keys.iter().map(|key| Swap::Insert { key: key.clone(), bytes: vec![0; length], ttl });
        store.swap(&Vec::from_iter(inserts)).await.unwrap();
    };
    for round in 0..12 {
        insert(&keys(round), 400, Duration::from_secs(59)).await;
    }

    for round in 12..20 {
        let tags = keys(round);
        insert(&tags, 16, HOUR).await;
        insert(&[format!("entry:{round}")], 300_000, HOUR).await;
        let records = store.read(&tags).await.unwrap().records;
        assert_eq!(records.iter().flatten().count(), tags.len());
    }
}

#[tokio::test]
async fn a_batch_as_large_as_the_file_evicts_no_lock() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap().max_bytes(4 << 20);
    let lock = Swap::Insert { key: "lock".into(), bytes: vec![0; 16], ttl: Duration::from_secs(50) };
    store.swap(&[lock]).await.unwrap();

    let values = (0..50).map(|key| Swap::Insert { key: key.to_string(), bytes: vec![0; 100_000], ttl: HOUR });
    store.swap(&Vec::from_iter(values)).await.unwrap();
    assert!(store.read(&["lock".into()]).await.unwrap().records[0].is_some());
}

#[tokio::test]
async fn a_sweep_frees_what_has_expired() {
    let (_directory, path) = new_path();
    let store = Store::new(&path).unwrap();
    let insert = |key: u32, ttl| Swap::Insert { key: key.to_string(), bytes: vec![], ttl };
    store.swap(&Vec::from_iter((1..1_200).map(|key| insert(key, Duration::from_millis(1))))).await.unwrap();
    store.swap(&[insert(0, HOUR)]).await.unwrap();
    eventually("they expire", async || store.read(&["1".into()]).await.unwrap().records == [None]).await;
    store.sweep().await.unwrap();
    assert_eq!(run(&path, "").query_row("SELECT count(*) FROM records", [], |row| row.get(0)), Ok(1));
}

#[tokio::test]
async fn it_shares_a_program_with_sqlx() {
    let (directory, path) = new_path();
    let url = format!("sqlite://{}/shop.db?mode=rwc", directory.path().display());
    let shop = sqlx::SqlitePool::connect(&url).await.unwrap();
    let title: String = sqlx::query_scalar("SELECT 'Pen'").fetch_one(&shop).await.unwrap();
    Pod::at(&path).await.get(1, &title).await;
    assert_eq!(Pod::at(&path).await.get(1, "other").await, "Pen");
}

#[tokio::test]
async fn a_file_in_format_1_opens_whole() {
    let (_directory, path) = new_path();
    run(&path, include_str!("formats/1.sql"));
    let store = Store::new(&path).unwrap();
    let records = store.read(&["kept".into(), "expired".into()]).await.unwrap().records;
    assert_eq!(records, [Some(cache_core::store::Record::new(u64::MAX, vec![0, 255])), None]);
    conformance::check(store).await.unwrap();

    let (_other_directory, new) = new_path();
    Pod::at(&new).await;
    let layout = |path| {
        let query = "SELECT group_concat(sql, ';') || application_id || user_version
            FROM sqlite_master, pragma_application_id, pragma_user_version";
        run(path, "").query_row(query, [], |row| row.get::<_, String>(0)).unwrap()
    };
    assert_eq!(layout(&new), layout(&path));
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

#[tokio::test]
async fn a_url_names_the_same_file_as_its_path() {
    let (_directory, path) = new_path();
    let insert = Swap::Insert { key: "key".into(), bytes: vec![], ttl: HOUR };
    Store::new(&path).unwrap().swap(&[insert]).await.unwrap();
    for scheme in ["sqlite://", "sqlite:", "file:"] {
        let store = Store::new(format!("{scheme}{}?mode=rwc", path.display())).unwrap();
        assert!(store.read(&["key".into()]).await.unwrap().records[0].is_some(), "{scheme}");
    }
    assert!(Store::new("sqlite::memory:").unwrap_err().to_string().contains("only a file"));
}
