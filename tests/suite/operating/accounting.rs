//! Each call is counted once, and each that is no plain hit is logged once. The layers have such tests too.

use std::io;

use cache_core::{Cache, Policy, cached};
use cache_tower::GenericCacheLayer;
use tower::{BoxError, Layer, ServiceExt, service_fn};

use crate::support::*;

on_each! { [alone, redis]
    async fn the_counters_add_up_however_calls_end(fleet) {
        let (origin, logs) = (Origin::default(), Logs::capture());
        let pod = fleet.pod(&sync_for(HOUR).stale(HOUR), &origin).await;
        let (leader, gate) = pod.get_held(1).await;
        let mut waiters = pod.spawn_waiters(1, 3).await;
        let leaving = waiters.remove(0);
        leaving.abort();
        leaving.await.unwrap_err();
        gate.open();
        value_of(leader).await;
        values_of(waiters).await;
        pod.get(1).await;

        pod.named.mark_stale(&1).await.unwrap();
        let refresh = origin.hold_next();
        pod.get(1).await;
        refresh.reached().await;
        origin.fail_with(io::ErrorKind::TimedOut);
        pod.try_get(2).await.unwrap_err();
        origin.fail_with(None);
        pod.cache.set_enabled(false);
        pod.get(1).await;

        let counts = pod.counts();
        assert_eq!((counts.hits, counts.stale_hits, counts.misses, counts.bypassed, counts.calls()), (1, 1, 5, 1, 8));
        assert_eq!(logs.count("cache_core::calls"), 7, "{}", logs.text());
        for (words, events) in [
            (r#"outcome="loaded" reason="absent""#, 1),
            (r#"outcome="coalesced""#, 2),
            (r#"outcome="abandoned""#, 1),
            (r#"outcome="hit" reason="stale""#, 1),
            (r#"outcome="failed" reason="absent""#, 1),
            (r#"outcome="bypassed" reason="disabled""#, 1),
        ] {
            assert_eq!(logs.count(words), events, "{words} in {}", logs.text());
        }
    }
}

#[cached(ttl = "1h", name = "length", when = !text.is_empty())]
async fn length(text: &str) -> usize {
    text.len()
}

#[tokio::test]
async fn a_function_counts_what_its_condition_and_the_key_limit_keep_out() {
    let cache = Cache::default();
    for text in ["pen", "pen", "", &"x".repeat(5 << 20)] {
        cache.scope(length(text)).await;
    }
    let counts = cache.stats().of("length");
    assert_eq!((counts.hits, counts.misses, counts.bypassed), (1, 1, 2));
}

#[tokio::test]
async fn a_batch_counts_each_key() {
    let cache = Cache::default();
    let squares = cache.named::<u64, Option<u64>>("square", sync_for(HOUR));
    let load = async |keys: Vec<u64>| anyhow::Ok(Vec::from_iter(keys.into_iter().map(|key| (key, key * key))));
    squares.get_many(vec![1, 2], load).await.unwrap();
    squares.get_many(vec![1, 2, 3, 3], load).await.unwrap();
    let counts = cache.stats().of("square");
    assert_eq!((counts.hits, counts.misses, counts.calls()), (2, 4, 6));
}

#[tokio::test]
async fn the_generic_layer_counts_and_explains_a_request_with_no_key() {
    let cache = Cache::default();
    let key = |number: &u64| (*number > 0).then_some(*number);
    let layer = GenericCacheLayer::new(cache.named::<u64, u64>("double", Policy::new(HOUR)), key);
    let service = layer.layer(service_fn(async |number: u64| Ok::<_, BoxError>(number * 2)));
    for number in [1, 1, 0] {
        service.clone().oneshot(number).await.unwrap();
    }
    let counts = cache.stats().of("double");
    assert_eq!((counts.hits, counts.misses, counts.bypassed), (1, 1, 1));
    assert!(layer.explain(&1).await.unwrap().memory.is_some());
    assert_eq!(layer.explain(&0).await.unwrap_err().reason, "no-key");
}
