//! `#[cached(blocking)]`, on plain threads and on a runtime's own.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Barrier, mpsc};
use std::thread;

use cache_core::{Cache, block_on, cached, depends_on};

use crate::support::*;

#[cached(blocking, sync, ttl = "1h", lease = "200ms", cache = pod, skip(pod, origin), name = "item", version = 1, tags("item:{key}"))]
fn blocking(pod: &Cache, origin: &Origin, key: u64) -> std::io::Result<u64> {
    depends_on("late");
    block_on(origin.clone().load())
}

#[cached(sync, ttl = "1h", lease = "200ms", cache = pod, skip(pod, origin), name = "item", version = 1, tags("item:{key}"))]
async fn awaited(pod: &Cache, origin: &Origin, key: u64) -> std::io::Result<u64> {
    origin.clone().load().await
}

/// Fails in place of hanging, whatever `work` blocks.
fn within_30_s<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    let (done, is_done) = mpsc::channel();
    thread::spawn(move || done.send(work()));
    is_done.recv_timeout(secs(30)).expect("it hung or panicked")
}

fn on_a_runtimes_only_thread<F: Future>(test: impl FnOnce() -> F + Send + 'static) {
    within_30_s(|| _ = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap().block_on(test()));
}

on_each! {
    [alone, redis, sqlite]

    async fn threads_and_tasks_of_a_fleet_share_one_load_and_its_tags(fleet) {
        let (pods, origin) = ([fleet.cache().await, fleet.cache().await], Origin::default());
        let gate = origin.hold_next();
        let call = |pod: &Cache| {
            let (pod, origin) = (pod.clone(), origin.clone());
            thread::spawn(move || blocking(&pod, &origin, 7).unwrap())
        };
        let first = call(&pods[0]);
        gate.reached().await;
        let others = Vec::from_iter((0..20).map(|index| call(&pods[index % 2])));
        let open_later = async {
            // The load blocks its thread for several leases, and keeps the key.
            tokio::time::sleep(ms(700)).await;
            gate.open();
        };
        assert_eq!(tokio::join!(awaited(&pods[1], &origin, 7), open_later).0.unwrap(), 1);
        assert!(others.into_iter().chain([first]).all(|thread| thread.join().unwrap() == 1));
        assert_eq!(origin.loads(), 1);

        for tag in ["late", "item:7"] {
            let written = origin.write();
            pods[1].invalidate_tag(tag).await.unwrap();
            assert_eq!(call(&pods[1]).join().unwrap(), written);
        }
    }
}

#[test]
fn it_does_not_wait_for_ever_for_a_task_of_the_runtime_that_it_blocks() {
    for fleet in [Fleet::alone(), Fleet::redis()] {
        on_a_runtimes_only_thread(async move || {
            let (pod, origin) = (fleet.cache().await, Origin::default());
            let gate = origin.hold_next();
            let task = tokio::spawn({
                let (pod, origin) = (pod.clone(), origin.clone());
                async move { awaited(&pod, &origin, 7).await }
            });
            gate.reached().await;
            assert_eq!(blocking(&pod, &origin, 7).unwrap(), 1);
            gate.open();
            assert_eq!(task.await.unwrap().unwrap(), 1);
        });
    }
}

#[test]
fn it_works_in_a_task_that_has_used_up_its_budget() {
    let fleet = Fleet::redis();
    on_a_runtimes_only_thread(async move || {
        let (pod, origin) = (fleet.cache().await, Origin::default());
        tokio::spawn(async move { (0..500).for_each(|key| _ = blocking(&pod, &origin, key).unwrap()) }).await.unwrap();
    });
}

#[tokio::test]
async fn its_body_is_in_its_callers_runtime() {
    #[cached(blocking, ttl = "1h", cache = Cache::default(), local)]
    fn runtime() -> tokio::runtime::Id {
        tokio::runtime::Handle::current().id()
    }
    assert_eq!(tokio::task::spawn_blocking(runtime).await.unwrap(), tokio::runtime::Handle::current().id());
}

#[test]
fn with_no_runtime_a_stale_value_is_served_while_another_thread_refreshes() {
    #[cached(blocking, sync, ttl = "1h", stale = "1h", cache = pod, skip(pod, origin))]
    fn item(pod: &Cache, origin: &Origin) -> std::io::Result<u64> {
        depends_on("late");
        block_on(origin.clone().load())
    }

    within_30_s(|| {
        let (pod, origin) = (Cache::default(), Origin::default());
        assert_eq!(item(&pod, &origin).unwrap(), 1);
        origin.write();
        block_on(pod.mark_tag_stale("late")).unwrap();
        let gate = origin.hold_next();
        assert_eq!(item(&pod, &origin).unwrap(), 1);
        block_on(gate.reached());
        gate.open();
        block_on(until("it is refreshed", || item(&pod, &origin).unwrap() == 2));
        assert_eq!(origin.loads(), 2);
    });
}

#[test]
fn a_timeout_frees_the_caller_and_the_load_goes_on() {
    #[cached(blocking, sync, ttl = "1h", timeout = "50ms", fallback = || 0, cache = pod, skip(pod, origin))]
    fn item(pod: &Cache, origin: &Origin) -> u64 {
        block_on(origin.clone().load()).unwrap()
    }

    within_30_s(|| {
        let (pod, origin) = (Cache::default(), Origin::default());
        let gate = origin.hold_next();
        assert_eq!(item(&pod, &origin), 0);
        gate.open();
        block_on(until("it has loaded", || item(&pod, &origin) == 1));
        assert_eq!(origin.loads(), 1);
    });
}

#[test]
fn a_panic_reaches_its_caller_and_frees_the_key() {
    #[cached(blocking, sync, ttl = "1h", cache = pod, skip(pod, runs))]
    fn inline(pod: &Cache, runs: &Arc<AtomicUsize>) -> usize {
        runs.fetch_add(1, SeqCst).checked_sub(1).expect("the first run panics on purpose")
    }

    #[cached(blocking, sync, ttl = "1h", stale = "1h", cache = pod, skip(pod, runs))]
    fn on_another_thread(pod: &Cache, runs: &Arc<AtomicUsize>) -> usize {
        runs.fetch_add(1, SeqCst).checked_sub(1).expect("the first run panics on purpose")
    }

    for function in [inline, on_another_thread] {
        let (pod, runs) = (Cache::default(), Arc::default());
        assert!(thread::scope(|scope| scope.spawn(|| function(&pod, &runs)).join()).is_err());
        assert_eq!(function(&pod, &runs), 0);
    }
}

#[test]
fn a_miss_runs_on_its_callers_thread_even_if_a_refresh_would_not() {
    #[cached(blocking, sync, ttl = "1h", stale = "1h", cache = Cache::default(), local)]
    fn loading_thread() -> thread::ThreadId {
        thread::current().id()
    }
    assert_eq!(loading_thread(), thread::current().id());
}

#[test]
fn detached_loads_may_nest_and_may_be_many() {
    const CALLERS: usize = 600;

    #[cached(blocking, ttl = "1h", timeout = "20s", cache = pod, skip(pod, all_running))]
    fn inner(pod: &Cache, all_running: &Arc<Barrier>, key: usize) -> std::io::Result<usize> {
        all_running.wait();
        Ok(key)
    }

    #[cached(ttl = "1h", timeout = "20s", cache = pod, skip(pod, all_running))]
    async fn outer(pod: &Cache, all_running: &Arc<Barrier>, key: usize) -> std::io::Result<usize> {
        inner(pod, all_running, key)
    }

    within_30_s(|| {
        let (pod, all_running) = (&Cache::default(), &Arc::new(Barrier::new(CALLERS)));
        let results = block_on(futures_util::future::join_all((0..CALLERS).map(|key| outer(pod, all_running, key))));
        assert!(results.into_iter().map(Result::unwrap).eq(0..CALLERS));
    });
}
