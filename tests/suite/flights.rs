//! One load for many callers, whatever happens to the one that leads it.

use std::io::{self, ErrorKind};
use std::sync::{Arc, LazyLock, mpsc};

use cache_core::{Cache, Error, Policy, cached};
use parking_lot::Mutex;
use test_servers::Redis;
use tokio::time::{sleep, timeout};
use tracing::span::Id;
use tracing_subscriber::layer::{Context, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use crate::support::*;

on_each! { [alone, memory, redis, cluster, serverless, postgres, sqlite]
    async fn many_callers_in_many_pods_cause_one_load(fleet) {
        let origin = Origin::default();
        let pods: [_; 4] = fleet.pods(&sync_for(HOUR), &origin).await;
        let (leader, gate) = pods[0].get_held(7).await;
        let mut calls = vec![leader];
        for pod in &pods {
            calls.extend(pod.spawn_waiters(7, 50).await);
        }
        gate.open();
        assert_eq!(values_of(calls).await, [1; 201]);
        assert_eq!(origin.loads(), 1);
    }

    async fn waiters_get_a_value_when_the_leader_is_cancelled(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await;
        let (leader, _never_opened) = a.get_held(7).await;
        let mut waiters = a.spawn_waiters(7, 50).await;
        waiters.extend(b.spawn_waiters(7, 50).await);
        leader.abort();
        assert_eq!(values_of(waiters).await, [1; 100]);
        assert_eq!(origin.loads(), 2);
    }

    async fn a_panic_wakes_every_waiter_and_frees_the_key(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).lease(HOUR), &origin).await;
        let (leader, gate) = a.get_held(7).await;
        let waiters = a.spawn_waiters(7, 50).await;
        gate.panic();
        assert!(leader.await.unwrap_err().is_panic());
        for waiter in waiters {
            assert_eq!(cache_error(&soon(waiter).await.unwrap().unwrap_err()), &Error::Panicked);
        }
        assert_eq!(b.get(7).await, 1);
    }

    async fn a_load_that_never_ends_gives_way_after_its_limit(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&sync_for(HOUR).load_limit(ms(500)).lease(HOUR), &origin).await;
        let (stuck, gate) = a.get_held(7).await;
        origin.write();
        assert_eq!(b.get(7).await, 2);
        gate.open();
        assert_eq!(value_of(stuck).await, 1, "it still answers its own caller");
        assert_eq!((a.get(7).await, origin.loads()), (2, 2));
    }

    async fn a_slow_key_holds_up_no_other_and_a_dropped_waiter_changes_nothing(fleet) {
        let origin = Origin::default();
        let pod = fleet.pod(&sync_for(HOUR), &origin).await;
        let (leader, gate) = pod.get_held(7).await;
        for waiter in pod.spawn_waiters(7, 10).await {
            waiter.abort();
            assert!(waiter.await.unwrap_err().is_cancelled());
        }
        for key in 100..200 {
            assert_eq!(pod.get(key).await, 1);
        }
        gate.open();
        assert_eq!((value_of(leader).await, pod.get(7).await, origin.loads()), (1, 1, 101));
    }

    async fn without_sync_a_miss_never_waits(fleet) {
        let origin = Origin::default();
        let [a, b] = fleet.pods(&Policy::new(HOUR), &origin).await;
        let (first, gate) = a.get_held(7).await;
        assert_eq!(b.get(7).await, 1);
        gate.open();
        assert_eq!((value_of(first).await, origin.loads(), b.counts().loads_coalesced), (1, 2, 0));
    }
}

/// Stops a caller between its miss and its flight: tags are computed exactly there.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_caller_that_missed_just_before_a_flight_ended_starts_no_second_load() {
    let origin = Origin::default();
    let early = Items::new(Cache::default(), sync_for(HOUR), &origin);
    let ((missed, has_missed), (go, may_go)) = (mpsc::channel(), mpsc::channel::<()>());
    let may_go = Mutex::new(may_go);
    let late = early.clone().with(|named| {
        named.tags(move |_| {
            missed.send(()).unwrap();
            may_go.lock().recv().unwrap();
            ["all"]
        })
    });
    let late = late.spawn_get(7);
    has_missed.recv().unwrap();
    assert_eq!(early.get(7).await, 1);
    go.send(()).unwrap();
    assert_eq!((value_of(late).await, origin.loads()), (1, 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn with_a_stale_window_the_cache_fills_after_every_caller_gave_up() {
    let origin = Origin::default();
    let pod = Items::new(Cache::default(), sync_for(HOUR).stale(HOUR), &origin);
    let gate = origin.hold_next();
    assert!(timeout(ms(50), futures_util::future::join_all((0..10).map(|_| pod.try_get(7)))).await.is_err());
    sleep(ms(30)).await;
    gate.open();
    settle().await;
    assert_eq!((pod.named.peek(&7).await.unwrap(), origin.loads()), (Some(1), 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_panic_in_a_refresh_frees_the_lease_and_keeps_the_old_value() {
    let origin = Origin::default();
    let [a, b] = Fleet::memory().pods(&sync_for(secs(1)).stale(HOUR).lease(HOUR), &origin).await;
    a.get(7).await;
    sleep(secs(2)).await;
    origin.write();
    origin.hold_next().panic();
    assert_eq!(a.get(7).await, 1);
    sleep(secs(1)).await;
    assert_eq!((a.counts().loads_failed, b.get(7).await), (1, 1));
    settle().await;
    assert_eq!(b.get(7).await, 2);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_refresh_that_never_ends_is_dropped_at_its_limit() {
    let origin = Origin::default();
    let pod = Fleet::memory().pod(&sync_for(secs(1)).stale(HOUR), &origin).await;
    pod.get(7).await;
    sleep(secs(2)).await;
    let _never_opened = origin.hold_next();
    pod.get(7).await;
    sleep(secs(59)).await;
    assert_eq!(origin.running(), 1);
    sleep(secs(2)).await;
    assert_eq!((origin.running(), pod.counts().loads_failed), (0, 1));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_leader_that_is_no_longer_polled_gives_way_after_the_limit() {
    let origin = Origin::default();
    let pod = Items::new(Cache::default(), sync_for(HOUR).load_limit(secs(5)), &origin);
    let _never_opened = origin.hold_next();
    let mut parked = Box::pin(pod.try_get(7));
    assert!(timeout(ms(1), &mut parked).await.is_err());
    assert_eq!(pod.get(7).await, 1);
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_refresh_has_a_span_that_follows_from_its_caller() {
    #[derive(Clone, Default)]
    struct Links(Arc<Mutex<Vec<String>>>);

    impl<S: tracing::Subscriber + for<'a> LookupSpan<'a>> tracing_subscriber::Layer<S> for Links {
        fn on_follows_from(&self, span: &Id, cause: &Id, context: Context<'_, S>) {
            let name = |id| context.span(id).unwrap().name();
            self.0.lock().push(format!("{} follows {}", name(span), name(cause)));
        }

        fn on_event(&self, event: &tracing::Event<'_>, context: Context<'_, S>) {
            if *event.metadata().level() == tracing::Level::DEBUG {
                return;
            }
            let names: Vec<_> = context.event_scope(event).unwrap().from_root().map(|span| span.name()).collect();
            self.0.lock().push(names.join(" > "));
        }
    }

    #[cached(sync, ttl = "1s", stale = "1h", cache = cache, skip(cache))]
    async fn logged(cache: &Cache) {
        tracing::info!("in the body");
    }

    Logs::keep_callsites_enabled();
    let (cache, links) = (Cache::default(), Links::default());
    let _default = tracing::subscriber::set_default(tracing_subscriber::registry().with(links.clone()));
    for _ in 0..2 {
        tracing::Instrument::instrument(logged(&cache), tracing::info_span!("request")).await;
        sleep(secs(2)).await;
    }
    assert_eq!(
        *links.0.lock(),
        ["request > cache.load", "cache.refresh follows request", "cache.refresh > cache.load"]
    );
}

#[test]
fn a_cache_works_on_a_second_runtime_after_the_first_ended_in_a_refresh() {
    let (redis, origin) = (Redis::start(), Origin::default());
    let cache = Cache::builder().redis(redis.url()).store_timeout(secs(10)).build().unwrap();
    let pod = Items::new(cache, sync_for(HOUR).stale(HOUR).lease(ms(300)), &origin);
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    runtime().block_on(async {
        pod.get(7).await;
        pod.named.mark_stale(&7).await.unwrap();
        let gate = origin.hold_next();
        pod.get(7).await;
        gate.reached().await;
    });
    origin.write();
    runtime().block_on(async {
        eventually("it is refreshed", async || pod.get(7).await == 2).await;
        assert_eq!(pod.counts().leases_acquired, 3);
        pod.named.invalidate(&7).await.unwrap();
    });
}

#[tokio::test]
async fn none_and_empty_values_are_hits_with_no_set_up() {
    static ORIGIN: LazyLock<Origin> = LazyLock::new(Origin::default);

    #[cached(sync, ttl = "45s", jitter = "15s", stale = "15m")]
    async fn nothing() -> io::Result<(Option<u8>, Vec<u8>, u8, bool)> {
        ORIGIN.clone().load().await.map(|_| Default::default())
    }

    #[cached(sync, ttl = "45s")]
    async fn absent() -> Option<u8> {
        ORIGIN.clone().load().await.ok().and(None)
    }

    for _ in 0..3 {
        assert_eq!((nothing().await.unwrap(), absent().await), ((None, vec![], 0, false), None));
    }
    assert_eq!(ORIGIN.loads(), 2);
    assert_eq!(Cache::default().install(), Err(Error::AlreadyInstalled));
}

#[tokio::test]
async fn the_leader_gets_its_own_error_and_waiters_its_text_and_kind() {
    let origin = Origin::default();
    let pod = Items::new(Cache::default(), sync_for(HOUR), &origin);
    let (leader, gate) = pod.get_held(7).await;
    let waiter = pod.spawn_waiters(7, 1).await.remove(0);
    origin.fail_with(ErrorKind::NotFound);
    gate.open();
    assert_eq!(leader.await.unwrap().unwrap_err().to_string(), "the origin is down");
    let shared = waiter.await.unwrap().unwrap_err();
    assert_eq!(
        (shared.kind(), &*shared.to_string()),
        (ErrorKind::NotFound, "the shared load failed: the origin is down")
    );
    origin.fail_with(None);
    assert_eq!((pod.get(7).await, origin.loads()), (1, 2));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_call_that_re_enters_its_own_key_runs_uncached() {
    let origin = Origin::default();
    let pod = Fleet::memory().pod(&sync_for(HOUR).stale(HOUR), &origin).await;
    let inner = pod.clone();
    let outer = pod.named.get_or_load(&7, async move || Ok::<_, io::Error>(inner.try_get(7).await? + 10));
    assert_eq!((timeout(secs(1), outer).await.unwrap().unwrap(), pod.get(7).await), (11, 11));
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_scripted_run_gives_exact_counts() {
    let origin = Origin::default();
    let [a, b] = Fleet::memory().pods(&sync_for(secs(10)).stale(HOUR).timeout(secs(1)), &origin).await;
    let (leader, gate) = a.get_held(7).await;
    let mut calls = a.spawn_waiters(7, 3).await;
    calls.extend(b.spawn_waiters(7, 2).await.into_iter().chain([leader]));
    gate.open();
    values_of(calls).await;
    a.get(7).await;
    sleep(secs(11)).await;
    origin.fail_with(ErrorKind::Other);
    a.get(7).await;
    settle().await;
    let _never_opened = origin.hold_next();
    a.try_get(8).await.unwrap_err();

    let (a, b) = (a.counts(), b.counts());
    assert_eq!([a.hits, a.misses, a.stale_served, a.timeouts], [1, 5, 1, 1]);
    assert_eq!(
        [a.loads_started, a.loads_coalesced, a.loads_failed, a.leases_acquired, a.leases_contended],
        [3, 3, 1, 3, 0]
    );
    assert_eq!(
        [b.loads_started, b.loads_coalesced, b.leases_acquired, b.leases_contended, b.redis_hits],
        [0, 2, 0, 1, 1]
    );
}
