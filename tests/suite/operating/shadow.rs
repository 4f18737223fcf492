use std::io;

use cache_core::{Cache, cached};
use tokio::time::sleep;

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn every_call_gets_the_origins_answer_and_the_counters_say_what_caching_would_do() {
    let origin = Origin::default();
    let by_policy = Fleet::memory().pod(&sync_for(HOUR).shadow(), &origin).await;
    let by_builder = Items::new(Cache::builder().shadow(true).build().unwrap(), sync_for(HOUR), &origin);
    for pod in [by_policy, by_builder] {
        let (loads, first) = (origin.loads(), origin.write());
        assert_eq!([pod.get(1).await, pod.get(1).await, pod.get(1).await], [first; 3]);
        assert_eq!(pod.named.peek(&1).await.unwrap(), None);

        // The first write is followed by its invalidation, and the second is not.
        for (invalidates, differences) in [(true, 0), (false, 1)] {
            pod.get(1).await;
            let written = origin.write();
            assert_eq!(pod.get(1).await, written);
            if invalidates {
                pod.named.invalidate(&1).await.unwrap();
            }
            sleep(secs(4)).await;
            assert_eq!(pod.counts().differences, differences);
        }
        assert_eq!((origin.loads() - loads, pod.counts().hits, pod.counts().misses), (7, 5, 2));
    }
}

#[tokio::test(start_paused = true)]
async fn no_window_hides_an_error_and_no_caller_waits_for_another() {
    let origin = Origin::default();
    let policy = sync_for(secs(10)).stale(HOUR).stale_if_error(HOUR).error_ttl(HOUR).shadow();
    let pod = Fleet::memory().pod(&policy, &origin).await;
    let (first, gate) = pod.get_held(1).await;
    assert_eq!(pod.get(1).await, 1);
    gate.open();
    value_of(first).await;

    for pause in [secs(1), secs(20)] {
        sleep(pause).await;
        origin.fail_with(io::ErrorKind::TimedOut);
        assert_eq!(pod.try_get(1).await.unwrap_err().kind(), io::ErrorKind::TimedOut);
        origin.fail_with(None);
        assert_eq!(origin.write(), pod.get(1).await);
    }
}

#[cached(sync, ttl = "1h", shadow, name = "trial", skip(origin))]
async fn trial(origin: &Origin) -> u64 {
    origin.clone().load().await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_function_can_be_in_shadow_mode() {
    let (cache, origin) = (Cache::default(), Origin::default());
    assert_eq!(cache.scope(trial(&origin)).await, 1);
    assert_eq!(origin.write(), cache.scope(trial(&origin)).await);
    sleep(secs(4)).await;
    let counts = cache.stats().of("trial");
    assert_eq!((counts.hit_ratio(), counts.differences), (Some(0.5), 1));
}
