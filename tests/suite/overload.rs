//! The limit that each name finds by itself. `cache-core`'s `admission::simulation` has the long runs and the large fleets.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use cache_core::testing::MemoryStore;
use cache_core::{Cache, Error, Named, cached};
use futures_util::future::{BoxFuture, join_all, try_join_all};
use parking_lot::Mutex;
use tokio::sync::{Barrier, Semaphore};
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::support::*;

/// An origin with a pool, whose queries take the same time once they have a connection.
#[derive(Clone)]
struct Database {
    pool: Arc<Semaphore>,
    cost: Duration,
    /// The keys, as their queries came.
    asked: Arc<Mutex<Vec<u64>>>,
}

impl Database {
    fn new(connections: usize, cost: Duration) -> Self {
        Self { pool: Arc::new(Semaphore::new(connections)), cost, asked: Arc::default() }
    }

    async fn query(self, key: u64) -> anyhow::Result<u64> {
        self.asked.lock().push(key);
        let _connection = self.pool.acquire().await?;
        sleep(self.cost).await;
        Ok(key)
    }

    fn get(&self, named: &Named<u64, u64>, key: u64) -> JoinHandle<anyhow::Result<u64>> {
        let (database, named) = (self.clone(), named.clone());
        tokio::spawn(async move { named.get_or_load(&key, move || database.query(key)).await })
    }

    /// The longest that an uncached query waits, while these calls run. They must all succeed.
    async fn longest_wait_during(&self, calls: Vec<JoinHandle<anyhow::Result<u64>>>) -> Duration {
        let mut longest = Duration::ZERO;
        while !calls.iter().all(JoinHandle::is_finished) {
            let began = Instant::now();
            drop(self.pool.acquire().await);
            longest = longest.max(began.elapsed());
            sleep(ms(10)).await;
        }
        try_join_all(calls).await.unwrap().into_iter().for_each(|answer| _ = answer.unwrap());
        longest
    }

    /// Returns once the name has a limit, and a queue of these many keys from a million on.
    async fn overload(
        &self,
        cache: &Cache,
        named: &Named<u64, u64>,
        keys: u64,
    ) -> Vec<JoinHandle<anyhow::Result<u64>>> {
        let calls = Vec::from_iter((0..keys).map(|key| self.get(named, 1_000_000 + key)));
        while cache.stats().total().concurrency_limit == 0 {
            assert!(!calls.iter().all(JoinHandle::is_finished), "it never got a limit");
            sleep(ms(10)).await;
        }
        sleep(secs(1)).await;
        calls
    }
}

#[tokio::test(start_paused = true)]
async fn three_cold_pods_leave_room_for_an_uncached_query_also_while_the_store_is_down() {
    for (is_adaptive, is_down) in [(false, false), (true, false), (true, true)] {
        let (store, database) = (MemoryStore::new(), Database::new(8, ms(25)));
        let pod = |_| {
            let link = store.link();
            link.set_down(is_down);
            Cache::builder().memory(&link).adaptive_limit(is_adaptive).build().unwrap().named("item", sync_for(HOUR))
        };
        let (pods, began) = (Vec::from_iter((0..3).map(pod)), Instant::now());
        let calls = (0..3_000).map(|key| database.get(&pods[key as usize % 3], key)).collect();
        let wait = database.longest_wait_during(calls).await;
        assert!(if is_adaptive { wait < ms(400) } else { wait > secs(9) }, "{wait:?}");
        assert!(began.elapsed() < ms(9_375).mul_f64(1.1), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn twenty_names_share_an_origin_after_a_flush_and_hold_back_no_other() {
    let (cache, database, model) = (Cache::default(), Database::new(8, ms(20)), Database::new(100_000, secs(2)));
    let names = Vec::from_iter((0..20).map(|name| cache.named(&format!("name {name}"), sync_for(HOUR))));
    for key in 0..400 {
        database.get(&names[key as usize % 20], key).await.unwrap().unwrap();
    }
    cache.invalidate_all().await.unwrap();

    let calls = (0..8_000).map(|key| database.get(&names[key as usize % 20], key)).collect();
    let other = async {
        sleep(secs(2)).await;
        let (answers, began) = (cache.named("answers", sync_for(HOUR)), Instant::now());
        join_all((0..2_000).map(|key| model.get(&answers, key))).await;
        began.elapsed()
    };
    let began = Instant::now();
    let (wait, other_time) = tokio::join!(database.longest_wait_during(calls), other);
    assert!(
        wait < secs(1) && other_time < ms(2_500) && began.elapsed() < secs(22),
        "{wait:?} {other_time:?} {:?}",
        began.elapsed()
    );
}

#[tokio::test(start_paused = true)]
async fn two_thousand_loads_on_an_origin_without_a_limit_wait_half_a_second_at_most() {
    for cost in [1, 50, 190, 2_000].map(ms) {
        for earlier_cost in [None, Some(cost), Some(cost / 100)] {
            let named = Cache::default().named("item", sync_for(HOUR));
            for (key, cost) in (10_000..10_020).zip(earlier_cost.into_iter().cycle()) {
                Database::new(1, cost).get(&named, key).await.unwrap().unwrap();
            }
            let (origin, began) = (Database::new(100_000, cost), Instant::now());
            join_all((0..2_000).map(|key| origin.get(&named, key))).await;
            let wait = began.elapsed() - cost;
            // A change in cost takes a descent to tell from an overload.
            let most = if earlier_cost == Some(cost / 100) {
                secs(4)
            } else if cost < ms(400) {
                ms(800)
            } else {
                ms(500)
            };
            assert!(wait < most, "loads of {cost:?} after {earlier_cost:?} waited {wait:?}");
        }
    }
}

#[tokio::test(start_paused = true)]
async fn keys_that_differ_a_hundredfold_in_cost_are_no_overload() {
    for costly_in_ten in [1, 5, 9] {
        let (cache, mut random) = (Cache::default(), fastrand::Rng::with_seed(0));
        let named = cache.named("item", sync_for(HOUR));
        let origins = [Database::new(100_000, ms(10)), Database::new(100_000, secs(1))];
        for key in 0..5_000 {
            origins[usize::from(random.u8(..10) < costly_in_ten)].get(&named, key);
            sleep(ms(2)).await;
            assert!(key < 500 || cache.stats().total().concurrency_limit == 0, "{costly_in_ten} in ten, at {key}");
        }
        assert_eq!(cache.stats().total().loads_queued, 0);
    }
}

#[tokio::test(start_paused = true)]
async fn the_wait_for_a_nested_load_is_no_overload_of_the_outer_name() {
    let (cache, database) = (Cache::default(), Database::new(4, ms(20)));
    let (rows, pages) =
        (cache.named::<u64, u64>("rows", sync_for(HOUR)), cache.named::<u64, u64>("pages", sync_for(HOUR)));
    let page = |key: u64, row: u64| {
        let (database, rows, pages) = (database.clone(), rows.clone(), pages.clone());
        let load = async move || {
            sleep(ms(1)).await;
            rows.get_or_load(&row, move || database.query(row)).await
        };
        tokio::spawn(async move { pages.get_or_load(&key, load).await })
    };
    let calls = Vec::from_iter((0..2_000).map(|key| page(key, key)));
    sleep(secs(3)).await;
    let stats = cache.stats();
    assert!(stats.of("rows").concurrency_limit > 0 && stats.of("rows").loads_queued > 1_000, "{stats:?}");
    assert_eq!((stats.of("pages").concurrency_limit, stats.of("pages").loads_queued), (0, 0));
    timeout(ms(5), page(9_999, 0)).await.unwrap().unwrap().unwrap();
    assert!(database.longest_wait_during(calls).await < ms(200));
}

/// Each load queries, and then calls its own name.
fn chain(named: Named<(u64, u8), u64>, database: Database, key: (u64, u8)) -> BoxFuture<'static, anyhow::Result<u64>> {
    Box::pin(async move {
        let inner = named.clone();
        let load = async move || {
            database.clone().query(key.0).await?;
            if key.1 == 0 { Ok(key.0) } else { chain(inner, database, (key.0, key.1 - 1)).await }
        };
        named.get_or_load(&key, load).await
    })
}

#[tokio::test(start_paused = true)]
async fn a_name_that_calls_itself_does_not_deadlock_under_its_limit_or_a_ceiling() {
    for builder in [Cache::builder(), Cache::builder().max_concurrent_loads(6)] {
        let (cache, database, began) = (builder.build().unwrap(), Database::new(2, ms(10)), Instant::now());
        let named = cache.named("chain", sync_for(HOUR));
        let calls = (0..500).map(|key| tokio::spawn(chain(named.clone(), database.clone(), (key, 3)))).collect();
        let wait = database.longest_wait_during(calls).await;
        assert!(wait < ms(500), "{wait:?}");
        assert!(began.elapsed() < secs(12), "{:?}", began.elapsed());
    }
}

#[tokio::test(start_paused = true)]
async fn loads_that_wait_for_each_other_out_of_the_caches_sight_are_let_in() {
    let named = Cache::default().named::<u64, u64>("item", sync_for(HOUR));
    for burst in 0..3 {
        for key in 0..20 {
            Database::new(1, ms(5)).get(&named, burst * 10_000 + 5_000 + key).await.unwrap().unwrap();
        }
        let count = 10_u64.pow(burst as u32 + 1);
        let barrier = Barrier::new(count as usize);
        let load = async || {
            barrier.wait().await;
            anyhow::Ok(0)
        };
        let keys = Vec::from_iter((0..count).map(|key| burst * 10_000 + key));
        timeout(secs(3), try_join_all(keys.iter().map(|key| named.get_or_load_borrowed(key, load))))
            .await
            .unwrap()
            .unwrap();
        sleep(secs(60)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn a_batch_takes_one_turn_however_large_it_is() {
    let (cache, database) = (Cache::default(), Database::new(2, ms(10)));
    let named = cache.named::<u64, Option<u64>>("item", sync_for(HOUR));
    let batch = |first: u64| {
        let (database, named) = (database.clone(), named.clone());
        let load = move |keys: Vec<u64>| {
            let query = database.clone().query(keys[0]);
            async move { query.await.map(|_| keys.into_iter().map(|key| (key, key))) }
        };
        tokio::spawn(async move { Ok(named.get_many(first..first + 30, load).await?.len() as u64) })
    };
    let wait = database.longest_wait_during((0..400).map(|number| batch(number * 30)).collect()).await;
    assert!(wait < ms(250), "{wait:?}");
    assert_eq!(database.asked.lock().len(), 400);
}

#[tokio::test(start_paused = true)]
async fn a_hot_key_goes_first_and_a_cold_one_is_not_starved() {
    for builder in [Cache::builder(), Cache::builder().max_concurrent_loads(3)] {
        let (cache, database) = (builder.build().unwrap(), Database::new(1, ms(10)));
        let named = cache.named("item", sync_for(HOUR));
        let cold = Vec::from_iter((0..500).map(|key| database.get(&named, 1_000_000 + key)));
        sleep(secs(2)).await;
        timeout(ms(100), join_all([(); 3].map(|()| database.get(&named, 0)))).await.unwrap();

        // Hot keys now come twice as fast as the origin serves them.
        let mut key = 0;
        while !cold.iter().all(JoinHandle::is_finished) {
            key += 1;
            [(); 2].map(|()| database.get(&named, key)).iter().for_each(drop_later);
            sleep(ms(5)).await;
            assert!(key < 4_000, "the cold keys are still waiting");
        }
        assert!(try_join_all(cold).await.unwrap().iter().all(Result::is_ok));
    }
}

fn drop_later<T>(call: &JoinHandle<T>) {
    let call = call.abort_handle();
    tokio::spawn(async move {
        sleep(secs(2)).await;
        call.abort();
    });
}

#[tokio::test(start_paused = true)]
async fn refreshes_checks_and_warming_give_way_to_callers() {
    let (cache, database) = (Cache::default(), Database::new(2, ms(10)));
    let named = cache.named("item", sync_for(secs(1)).stale(HOUR));
    database.get(&named, 1).await.unwrap().unwrap();
    let calls = database.overload(&cache, &named, 1_000).await;
    let times_asked = |key| database.asked.lock().iter().filter(|asked| **asked == key).count();

    cache.set_name_verify("item", Some(1.0)).unwrap();
    let fresh = database.asked.lock().iter().copied().nth_back(10).unwrap();
    for key in [1, fresh] {
        timeout(ms(1), database.get(&named, key)).await.unwrap().unwrap().unwrap();
    }
    let (warmed, origin) = (named.clone(), database.clone());
    let warming = tokio::spawn(cache_core::warm([2], 1, move |key: u64| {
        let (named, origin) = (warmed.clone(), origin.clone());
        async move { named.get_or_load(&key, move || origin.query(key)).await }
    }));
    sleep(ms(10)).await;
    join_all((3..100).map(|key| database.get(&named, key))).await;
    let later = database.asked.lock().iter().rev().take_while(|key| **key != 2).count();
    assert!(later < 5 || times_asked(2) == 0, "warming went before {later} callers");
    assert_eq!([1, fresh].map(times_asked), [1, 1]);

    join_all(calls).await;
    assert!(warming.await.unwrap().failed.is_empty());
    sleep(secs(1)).await;
    database.get(&named, 1).await.unwrap().unwrap();
    sleep(secs(1)).await;
    assert_eq!([1, 2].map(times_asked), [2, 1]);
}

#[tokio::test(start_paused = true)]
async fn only_a_call_whose_time_runs_out_in_the_queue_is_turned_away() {
    let (cache, database) = (Cache::default(), Database::new(1, ms(10)));
    let named = cache.named("item", sync_for(HOUR));
    let lenient = cache.named("item", sync_for(ms(100)).stale_if_error(HOUR).timeout(ms(200)));
    for key in [1, 2] {
        database.get(&lenient, key).await.unwrap().unwrap();
    }
    let calls = database.overload(&cache, &named, 2_000).await;
    lenient.invalidate(&2).await.unwrap();

    assert_eq!(database.get(&lenient, 1).await.unwrap().unwrap(), 1, "the old value");
    let short = cache.named("item", sync_for(HOUR).load_limit(ms(300)));
    for (named, key, time) in [(&lenient, 2, 200), (&lenient, 3, 200), (&short, 4, 300)] {
        // The queue is long again, and none of its callers has given up lately.
        sleep(secs(1)).await;
        let began = Instant::now();
        assert_eq!(database.get(named, key).await.unwrap().unwrap_err().downcast_ref(), Some(&Error::Overloaded));
        assert!((ms(time)..ms(time + 10)).contains(&began.elapsed()));
    }
    assert_eq!(cache.stats().total().rejected, 4);
    database.longest_wait_during(calls).await;
    assert_eq!(database.asked.lock().len(), 2_002, "a load whose caller has left is dropped");

    sleep(secs(10)).await;
    assert_eq!(cache.stats().total().concurrency_limit, 0);
}

#[tokio::test(start_paused = true)]
async fn a_burst_with_a_short_timeout_still_succeeds() {
    let (named, origin) =
        (Cache::default().named("item", sync_for(HOUR).timeout(ms(100))), Database::new(100_000, ms(85)));
    assert!(try_join_all((0..2_000).map(|key| origin.get(&named, key))).await.unwrap().iter().all(Result::is_ok));
}

#[test]
fn blocking_calls_that_time_out_leave_a_bounded_number_of_threads() {
    static RUNNING: AtomicUsize = AtomicUsize::new(0);
    static GATE: Mutex<()> = Mutex::new(());

    #[cached(blocking, sync, ttl = "1h", timeout = "5ms", cache = cache, skip(cache))]
    fn slow(cache: &Cache, key: u64) -> anyhow::Result<u64> {
        RUNNING.fetch_add(1, SeqCst);
        drop(GATE.lock());
        Ok(key)
    }

    let (cache, _closed) = (&Cache::default(), GATE.lock());
    std::thread::scope(|scope| {
        for caller in 0..8 {
            scope.spawn(move || (0..250).for_each(|key| _ = slow(cache, caller * 250 + key).unwrap_err()));
        }
    });
    assert!(RUNNING.load(SeqCst) < 100, "{RUNNING:?}");
}

#[tokio::test(start_paused = true)]
async fn a_nested_load_is_not_held_back_past_the_timeout_of_the_call_around_it() {
    let (cache, origin) = (Cache::default(), Database::new(100_000, ms(150)));
    let (rows, pages) = (cache.named("rows", sync_for(HOUR)), cache.named("pages", sync_for(HOUR).timeout(ms(300))));
    let page = |key: u64| {
        let (origin, rows, pages): (_, Named<u64, u64>, Named<u64, u64>) =
            (origin.clone(), rows.clone(), pages.clone());
        async move { pages.get_or_load(&key, async move || rows.get_or_load(&key, move || origin.query(key)).await).await }
    };
    try_join_all((0..500).map(page)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn loads_whose_callers_have_left_hold_back_no_others() {
    let (origin, named) =
        (Database::new(100_000, secs(2)), Cache::default().named("item", sync_for(HOUR).timeout(ms(100))));
    for key in 0..1_000 {
        origin.get(&named, key);
        sleep(ms(10)).await;
    }
    sleep(ms(100)).await;
    assert_eq!(origin.asked.lock().len(), 1_000);
}

#[tokio::test(start_paused = true)]
async fn a_wait_behind_the_ceiling_has_no_time_limit() {
    let cache = Cache::builder().max_concurrent_loads(2).build().unwrap();
    let (origin, named) = (Database::new(100_000, ms(100)), cache.named("item", sync_for(HOUR).load_limit(secs(10))));
    origin.longest_wait_during((0..500).map(|key| origin.get(&named, key)).collect()).await;
}

#[tokio::test(start_paused = true)]
async fn a_name_works_again_soon_after_its_origin_has_hung() {
    let (cache, database) = (Cache::default(), Database::new(2, ms(10)));
    let named = cache.named("item", sync_for(HOUR));
    let calls = database.overload(&cache, &named, 1_000).await;
    let hang = database.pool.acquire_many(2).await.unwrap();
    sleep(secs(65)).await;
    calls.iter().for_each(JoinHandle::abort);
    drop(hang);
    timeout(secs(10), database.get(&named, 1)).await.unwrap().unwrap().unwrap();
}
