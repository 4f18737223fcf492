use cache_core::{Cache, Error};
use futures_util::future::join_all;
use parking_lot::Mutex;
use test_servers::{Proxy, Redis};
use tokio::time::sleep;

use crate::support::*;

on_each! { [alone, memory, redis, cluster, serverless, postgres, sqlite]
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

/// The request takes `latency` each way. All later calls are quick.
#[cfg(feature = "paused-clock")]
async fn acquire_slowly(lease: std::time::Duration, latency: std::time::Duration) -> (cache_core::LockGuard, Cache) {
    let store = cache_core::testing::MemoryStore::new();
    let link = store.link();
    let [slow, other] = [&link, &store.link()].map(|link| Cache::builder().memory(link).build().unwrap());
    connected(&slow).await;
    link.set_latency(latency);
    let acquiring = tokio::spawn(async move { slow.lock("job", lease).acquire(HOUR).await });
    sleep(ms(1)).await;
    link.set_latency(ms(0));
    (acquiring.await.unwrap().unwrap(), other)
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_lock_is_kept_however_long_its_request_took_if_the_store_still_has_it() {
    for latency in [100, 500, 1_000, 1_400, 2_900].map(ms) {
        let (guard, other) = acquire_slowly(secs(3), latency).await;
        assert!(tokio::time::timeout(secs(10), guard.lost()).await.is_err(), "{latency:?}");
        assert!(other.lock("job", HOUR).try_acquire().await.unwrap().is_none());
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_lock_that_ran_out_before_its_reply_came_is_not_held() {
    let (guard, other) = acquire_slowly(secs(3), secs(4)).await;
    assert!(!guard.is_held());
    assert!(other.lock("job", HOUR).try_acquire().await.unwrap().is_some());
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

#[tokio::test(flavor = "multi_thread")]
async fn pods_take_turns_at_a_lock_however_far_they_are_from_redis() {
    const TURNS: usize = 90;
    let fleet = Fleet::redis();
    let turns = Mutex::new(Vec::new());
    let contend = async |pod: u64| {
        let proxy = Proxy::to(fleet.server().port).await;
        proxy.set_delay(ms(1 + 4 * pod));
        let cache = fleet.builder().redis(proxy.url()).build().unwrap();
        connected(&cache).await;
        while turns.lock().len() < TURNS {
            cache.lock("job", HOUR).block(secs(30), async || turns.lock().push(pod)).await.unwrap();
        }
    };
    join_all([0, 1, 2].map(contend)).await;
    let turns = turns.into_inner();
    for pod in 0..3 {
        let share = turns.iter().filter(|holder| **holder == pod).count();
        assert!(share >= TURNS / 6, "{turns:?}");
    }
}

#[tokio::test]
async fn a_waiter_that_leaves_does_not_keep_a_lock_from_the_others() {
    let fleet = Fleet::redis();
    let lock = async || fleet.cache().await.lock("job", HOUR);
    let guard = lock().await.acquire(HOUR).await.unwrap();
    let leaving = lock().await;
    let waiter = tokio::spawn(async move { leaving.acquire(HOUR).await.map(drop) });
    until("it has a place in the queue", || !fleet.server().keys("*:queue").is_empty()).await;
    waiter.abort();
    guard.release().await.unwrap();
    let _guard = lock().await.acquire(secs(30)).await.unwrap();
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
