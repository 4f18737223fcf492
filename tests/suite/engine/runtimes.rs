//! Runtimes that are idle or blocked. Two runtimes cannot share a paused clock, so all this is in
//! real time.

use tokio::runtime::{Builder, Runtime};

use super::ways::caches;
use super::*;

/// Long enough for a lease that nobody renews to run out twice.
const BLOCKED: Duration = Duration::from_millis(2_500);

/// It runs its tasks only inside `block_on`, and is idle otherwise.
fn runtime() -> Runtime {
    Builder::new_current_thread().enable_all().build().unwrap()
}

/// Gives each setup a thread, on which it may make runtimes and block them.
fn on_threads(fleet: &Fleet, test: impl Fn(Setup<'_>) + Sync) {
    let failed: Vec<_> = std::thread::scope(|scope| {
        let test = &test;
        let start = |setup| (setup, scope.spawn(move || test(setup)));
        let threads = Vec::from_iter(Setup::all(fleet).into_iter().map(start));
        threads.into_iter().filter_map(|(setup, thread)| thread.join().is_err().then_some(setup)).collect()
    });
    assert!(failed.is_empty(), "it fails for {failed:?}");
}

/// The pods are built and first used on a runtime that is returned, and that nobody drives again.
fn pods_from_an_idle_runtime(setup: Setup<'_>) -> ([Pod; 2], Runtime) {
    let idle = runtime();
    let pods: [Pod; 2] = idle.block_on(async {
        let pods = setup.pods().await;
        for pod in &pods {
            pod.get(0, &Load::giving(0).slowed(ms(1))).await.unwrap();
        }
        pods
    });
    (pods, idle)
}

/// Makes a plain test of `fn name(setup: Setup)` for each kind of fleet that is listed.
macro_rules! in_real_time {
    ($kinds:tt $(fn $name:ident($setup:ident) $body:block)*) => {$(
        mod $name {
            use super::*;

            fn run($setup: Setup<'_>) $body
            in_real_time!(@tests $kinds);
        }
    )*};
    (@tests [$($kind:ident),*]) => {$(
        #[test]
        fn $kind() {
            on_threads(&Fleet::$kind(), run);
        }
    )*};
}

in_real_time! { [alone, memory, redis, cluster]
    fn a_cache_works_while_the_runtime_that_first_used_it_is_idle(setup) {
        let ([pod, other], _idle) = pods_from_an_idle_runtime(setup);
        let origin = Origin::default();
        let load = Load::of(&origin);
        runtime().block_on(setup.within(secs(10), "a few calls", async {
            for pod in [&pod, &pod, &other] {
                assert_eq!(pod.get(7, &load).await.unwrap(), 1);
            }
            assert_eq!(origin.loads(), 1);
            origin.write();
            pod.invalidate(7).await.unwrap();
            assert_eq!(pod.get(7, &load).await.unwrap(), 2);
            eventually("the other pod follows", async || other.get(7, &load).await.unwrap() == 2).await;
            let guard = pod.cache.lock("job", LEASE).acquire(HOUR).await.unwrap();
            assert_eq!(guard.release().await, Ok(()));
        }));
    }
}

in_real_time! { [alone, memory, redis]
    fn deadlines_are_kept_while_the_runtime_that_first_used_the_cache_is_idle(setup) {
        let ([pod, _], _idle) = pods_from_an_idle_runtime(setup);
        let origin = Origin::default();
        let gate = origin.hold_next();
        runtime().block_on(setup.within(secs(10), "a call beside a parked one", async {
            let mut parked = Caller::new(pod.get(7, &Load::of(&origin)));
            parked.poll_until(|| origin.loads() == 1).await;
            gate.open();
            assert!(matches!(pod.get(7, &Load::giving(2)).await, Ok(1 | 2)));
        }));
    }

    fn a_load_whose_runtime_goes_idle_is_taken_over(setup) {
        let busy = runtime();
        let [pod, other] = busy.block_on(setup.pods_with(|builder| builder.max_concurrent_loads(1)));
        let origin = Origin::default();
        let gate = origin.hold_next();
        let idle = runtime();
        let stranded = idle.spawn(pod.get(7, &Load::of(&origin)));
        idle.block_on(gate.reached());
        gate.open();
        let load = Load::giving(2);
        let calls = join_all([pod.get(7, &load), other.get(7, &load), pod.get(8, &load)]);
        for answer in busy.block_on(setup.within(secs(10), "a call beside a stranded one", calls)) {
            assert_eq!(answer.unwrap(), 2);
        }
        assert_eq!(idle.block_on(value_of(stranded)), 1);
    }
}

in_real_time! { [alone, redis]
    fn a_load_that_computes_for_longer_than_its_lease_is_waited_for_and_cached(setup) {
        let blocked = runtime();
        let [pod, other] = blocked.block_on(setup.pods());
        let origin = Origin::default();
        let gate = origin.hold_next();
        let query = Load::of(&origin);
        let load = Load::new(move || {
            let query = query.clone();
            async move {
                let value = query.run().await;
                std::thread::sleep(BLOCKED);
                value
            }
        });
        let wait_for_it = async || {
            gate.reached().await;
            let waiter = other.spawn_get(7, &Load::giving(2));
            until("it waits", || other.counts().loads_coalesced == 1).await;
            gate.open();
            value_of(waiter).await
        };
        std::thread::scope(|scope| {
            let waiter = scope.spawn(|| runtime().block_on(wait_for_it()));
            assert_eq!(blocked.block_on(soon(pod.get(7, &load))).unwrap(), 1);
            assert_eq!(waiter.join().unwrap(), 1);
        });
        assert_eq!(blocked.block_on(soon(pod.get(7, &Load::giving(3)))).unwrap(), 1);
    }
}

#[tokio::test]
async fn a_lock_is_renewed_while_its_holders_runtime_is_blocked() {
    let fleet = Fleet::redis();
    let [holder, other] = caches(&fleet, |builder| builder).await;
    let guard = holder.lock("job", LEASE).acquire(HOUR).await.unwrap();
    std::thread::sleep(BLOCKED);
    assert!(other.lock("job", LEASE).try_acquire().await.unwrap().is_none());
    assert_eq!(guard.release().await, Ok(()));
}

#[test]
fn a_pod_hears_invalidations_and_trusts_its_memory_while_its_runtime_is_idle() {
    let fleet = Fleet::redis();
    let origin = Origin::default();
    let idle = runtime();
    let busy = runtime();
    let pod = idle.block_on(fleet.pod(&sync_for(HOUR), &origin));
    let writer = busy.block_on(fleet.pod(&sync_for(HOUR), &origin));
    idle.block_on(async { tokio::join!(pod.get(7), pod.get(8)) });
    origin.write();
    busy.block_on(writer.named.invalidate(&7)).unwrap();
    // Past the 3 s after which a pod that hears no heartbeat stops trusting its memory.
    std::thread::sleep(ms(3_500));
    assert_eq!(idle.block_on(pod.get(8)), 1);
    assert_eq!(pod.counts().hits, 1);
    assert_eq!(idle.block_on(pod.get(7)), 2);
}
