//! Opening and sharing the file, and what may happen to it.

use std::path::Path;
use std::process::{Command, Stdio};

use cache_core::Connection;
use cache_core::store::{Store as _, Swap, conformance};
use cache_sqlite::Store;

use crate::support::{HOUR, Pod, eventually, new_path, run};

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

    for unusable in [directory.path(), Path::new("Cargo.toml/cache.db"), Path::new(":memory:"), Path::new("")] {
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
    run(&path, include_str!("../formats/1.sql"));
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
