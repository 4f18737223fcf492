use cache_core::{Cache, Error};
use test_servers::Redis;
use tokio::time::sleep;

use crate::support::*;

on_each! { [alone, memory, redis, cluster]
    async fn a_lock_has_one_holder_until_it_is_dropped(fleet) {
        let (a, b) = (fleet.cache().await.lock("job", HOUR), fleet.cache().await);
        let guard = a.try_acquire().await.unwrap().unwrap();
        assert!(b.lock("job", HOUR).try_acquire().await.unwrap().is_none());
        assert!(b.lock("other job", HOUR).try_acquire().await.unwrap().is_some());
        assert_eq!(b.lock("job", HOUR).block(ms(20), || async {}).await, Err(Error::LockTimeout));
        drop(guard);
        assert_eq!(b.lock("job", HOUR).block(secs(30), || async { 5 }).await, Ok(5));
    }

    async fn a_panic_releases_the_lock(fleet) {
        let lock = fleet.cache().await.lock("job", HOUR);
        let holder = tokio::spawn(async move { lock.block(HOUR, || async { panic!("on purpose") }).await });
        assert!(holder.await.unwrap_err().is_panic());
        assert!(fleet.cache().await.lock("job", HOUR).acquire(secs(30)).await.is_ok());
    }
}

#[tokio::test]
async fn a_lock_is_renewed_while_it_is_held() {
    let fleet = Fleet::redis();
    let guard = fleet.cache().await.lock("job", secs(1)).acquire(HOUR).await.unwrap();
    sleep(secs(3)).await;
    assert!(guard.is_held() && fleet.cache().await.lock("job", HOUR).try_acquire().await.unwrap().is_none());
}

#[tokio::test]
async fn work_is_dropped_when_its_lock_is_lost() {
    let fleet = Fleet::redis();
    let work = async || {
        fleet.server().run::<()>("FLUSHALL");
        std::future::pending::<()>().await;
    };
    assert_eq!(soon(fleet.cache().await.lock("job", ms(600)).block(HOUR, work)).await, Err(Error::LockLost));
}

#[tokio::test]
async fn with_redis_down_a_lock_fails_and_a_holder_learns_that_it_lost() {
    let mut redis = Redis::start();
    let cache = Cache::builder().redis(redis.url()).build().unwrap();
    connected(&cache).await;
    let guard = cache.lock("job", ms(600)).acquire(HOUR).await.unwrap();
    redis.process.kill();
    assert!(matches!(cache.lock("other job", HOUR).try_acquire().await, Err(Error::Unavailable { .. })));
    soon(guard.lost()).await;
}

#[test]
fn eight_processes_never_overlap() {
    let (redis, directory) = (Redis::start(), tempfile::tempdir().unwrap());
    let file = directory.path().join("count");
    std::fs::write(&file, "0").unwrap();
    for mut pod in [(); 8].map(|()| PodProcess::start(&redis, &["count", file.to_str().unwrap(), "50"])) {
        pod.expect("done");
    }
    assert_eq!(std::fs::read_to_string(file).unwrap(), "400");
}

#[test]
fn a_killed_holder_frees_the_lock_and_a_paused_one_learns_that_it_lost_it() {
    let redis = Redis::start();
    let mut killed = PodProcess::start(&redis, &["hold"]);
    killed.expect("held");
    let mut paused = PodProcess::start(&redis, &["hold"]);
    killed.process.kill();
    paused.expect("held");
    paused.process.pause();
    let mut last = PodProcess::start(&redis, &["hold"]);
    last.expect("held");
    paused.process.resume();
    paused.expect("lost, and release says: Err(LockLost)");
    assert_eq!(redis.keys("*:lock").len(), 1);
}
