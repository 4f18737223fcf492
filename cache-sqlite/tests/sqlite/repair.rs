//! The store mends what ordinary trouble does to its file.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use cache_core::store::{Store as _, Swap};
use cache_sqlite::Store;

use crate::support::{HOUR, Pod, eventually, new_path, run};

fn open(path: &Path) -> fs::File {
    OpenOptions::new().write(true).open(path).unwrap()
}

fn length(path: &Path) -> u64 {
    path.metadata().unwrap().len()
}

#[tokio::test]
async fn a_damaged_or_missing_file_becomes_an_empty_cache_that_works() {
    let damages: [fn(&Path); 6] = [
        |path| open(path).set_len(50).unwrap(),
        |path| open(path).set_len(length(path) / 2).unwrap(),
        |path| open(path).set_len(100).unwrap(),
        |path| open(path).set_len(0).unwrap(),
        |path| open(path).write_all(&vec![0; length(path) as usize]).unwrap(),
        |path| fs::remove_dir_all(path.parent().unwrap()).unwrap(),
    ];
    for (number, damage) in damages.into_iter().enumerate() {
        for is_running in [false, true] {
            let (directory, _) = new_path();
            let path = directory.path().join("not/there/yet/cache.db");
            let first = Pod::at(&path).await;
            for key in 0..100 {
                first.get(key, &format!("old {key} {}", "x".repeat(2_000))).await;
            }
            if !is_running {
                first.cache.shutdown().await;
            }
            run(&path, "PRAGMA wal_checkpoint(TRUNCATE)");
            damage(&path);

            let second = Pod::at(&path).await;
            let what = format!("the pods share again, after damage {number}");
            let third = if is_running { first } else { Pod::at(&path).await };
            for key in [0, 50, 99] {
                eventually(&what, async || {
                    second.texts.set(&key, "new".into()).await.is_ok()
                        && third.texts.peek(&key).await == Ok(Some("new".into()))
                })
                .await;
            }
        }
    }
}

#[test]
fn another_programs_damaged_file_is_left_alone() {
    let (_directory, path) = new_path();
    run(&path, "CREATE TABLE orders AS SELECT randomblob(100000)");
    open(&path).set_len(length(&path) / 2).unwrap();
    let cut = fs::read(&path).unwrap();
    for content in [cut, [vec![0; 32_768], b"CD001".to_vec()].concat()] {
        fs::write(&path, &content).unwrap();
        assert!(Store::new(&path).is_err());
        assert!(fs::read(&path).unwrap() == content);
    }
}

#[tokio::test]
async fn only_those_who_may_write_the_files_can_read_them() {
    for (earlier, expected) in [(None, 0o600), (Some(0o644), 0o600), (Some(0o664), 0o660)] {
        let (directory, path) = new_path();
        if let Some(mode) = earlier {
            run(&path, include_str!("../formats/1.sql"));
            fs::set_permissions(&path, fs::Permissions::from_mode(mode)).unwrap();
        }
        let _pod = Pod::at(&path).await;
        let modes = fs::read_dir(&directory)
            .unwrap()
            .map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(Vec::from_iter(modes), [expected; 3]);
    }
}

#[tokio::test]
async fn the_log_is_checkpointed_only_under_the_write_lock_and_stays_short() {
    let (directory, path) = new_path();
    let store = Store::new(&path).unwrap();
    let log = directory.path().join("cache.db-wal");
    let insert =
        async |key: u32| store.swap(&[Swap::Insert { key: key.to_string(), bytes: vec![1; 1 << 20], ttl: HOUR }]).await;
    for key in 0..4 {
        insert(key).await.unwrap();
    }
    // SQLite's own checkpoint would have followed the last commit.
    let holder = run(&path, "BEGIN IMMEDIATE");
    assert!(insert(4).await.is_err() && length(&log) > 4 << 20 && length(&path) < 1 << 20);
    drop(holder);
    for key in 4..30 {
        insert(key).await.unwrap();
        assert!(length(&log) < 6 << 20);
    }
}

/// The test runs again in a child process, which has a small disk of its own.
#[tokio::test]
#[ignore = "needs a mount namespace: tests/full servers"]
async fn a_disk_that_the_file_has_filled_is_freed() {
    const DISK: &str = "CACHE_SQLITE_SMALL_DISK";
    let Ok(disk) = std::env::var(DISK) else {
        let (directory, _) = new_path();
        let script = format!("mount -t tmpfs -o size=2m none ${DISK} && exec \"$0\" --ignored a_disk_that");
        let mut command = Command::new("unshare");
        command.args(["-rm", "sh", "-c", &script]).arg(std::env::current_exe().unwrap()).env(DISK, directory.path());
        return assert!(command.status().unwrap().success());
    };
    let path = Path::new(&disk).join("cache.db");
    let (store, pod, other) = (Store::new(&path).unwrap(), Pod::at(&path).await, Pod::at(&path).await);
    for round in 0..3 {
        eventually("a value is stored", async || pod.texts.set(&1, "old".into()).await.is_ok()).await;
        other.get(1, "old").await;
        for key in 0..100 {
            let ttl = Duration::from_millis(100);
            _ = store.swap(&[Swap::Insert { key: format!("{round} {key}"), bytes: vec![1; 30_000], ttl }]).await;
        }
        eventually("an invalidation is confirmed", async || pod.cache.invalidate_tag("text:1").await.is_ok()).await;
        eventually("the other pod has it", async || other.get(1, "new").await == "new").await;
    }
}

#[tokio::test]
async fn a_new_file_shares_no_memory_with_a_deleted_one_and_a_link_stays_a_link() {
    use std::os::unix::fs::{MetadataExt, symlink};

    let (directory, path) = new_path();
    let link = directory.path().join("link.db");
    symlink("cache.db", &link).unwrap();
    let _old = Pod::at(&link).await;
    let memory = || fs::File::open(directory.path().join("cache.db-shm")).unwrap();
    let old_memory = memory();
    fs::remove_file(&path).unwrap();
    let _new = Pod::at(&link).await;
    assert_ne!(memory().metadata().unwrap().ino(), old_memory.metadata().unwrap().ino());
    assert!(link.is_symlink() && path.is_file());
}
