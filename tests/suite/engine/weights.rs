//! `max_bytes` bounds all that an entry makes the pod hold.

use std::convert::Infallible;

use axum::body::Body;
use cache_core::cached;
use cache_tower::CacheLayer;
use http::{Request, Response};
use tower::{Layer, ServiceExt, service_fn};

use super::ways::caches;
use super::*;

const MIB: usize = 1 << 20;
const MAX_BYTES: usize = 8 * MIB;

/// Runs `fill` for 100 keys, each of which brings about 1 MiB, and asks the allocator what the
/// cache then holds. Weights are estimates, so it may be a little over its bound.
#[track_caller]
fn assert_bounded(fill: impl AsyncFn(&Cache, u64)) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let cache = Cache::builder().max_bytes(MAX_BYTES as u64).build().unwrap();
    let allocated = allocation_counter::measure(|| {
        runtime.block_on(async {
            for key in 0..100 {
                fill(&cache, key).await;
            }
            settle().await;
        });
    });
    let held = allocated.bytes_current;
    assert!(held <= 2 * MAX_BYTES as i64, "{} MiB are held", held / MIB as i64);
    assert!(cache.stats().entries() > 0, "nothing is cached");
}

fn large() -> String {
    "x".repeat(MIB)
}

#[test]
fn a_local_functions_value_is_weighed_through_serde() {
    #[cached(ttl = "1h", local, cache = cache, skip(cache))]
    async fn plain(cache: &Cache, id: u64) -> String {
        large()
    }

    assert_bounded(async |cache, id| assert_eq!(plain(cache, id).await.len(), MIB));
}

#[test]
fn a_local_functions_value_is_weighed_inside_a_result_an_option_and_an_arc() {
    #[cached(sync, ttl = "1h", stale = "1h", local, cache = cache, skip(cache))]
    async fn wrapped(cache: &Cache, id: u64) -> io::Result<Option<Arc<String>>> {
        Ok(Some(Arc::new(large())))
    }

    assert_bounded(async |cache, id| assert!(wrapped(cache, id).await.unwrap().is_some()));
}

#[test]
fn a_local_functions_value_is_weighed_when_its_handle_sets_it() {
    struct Shop(Cache);

    impl Shop {
        #[cached(ttl = "1h", local, name = "page", cache = self.0, skip(self), handle = page_entry)]
        async fn page(&self, id: u64) -> String {
            id.to_string()
        }
    }

    assert_bounded(async |cache, id| {
        let shop = Shop(cache.clone());
        shop.page_entry(id).set(large()).await.unwrap();
        assert_eq!(shop.page(id).await.len(), MIB);
    });
}

#[test]
fn a_named_value_is_weighed_however_it_arrives() {
    for policy in [sync_for(HOUR), sync_for(HOUR).local()] {
        let named = |cache: &Cache| cache.named::<u64, Option<String>>("item", policy.clone());
        let load = async || io::Result::Ok(Some(large()));
        let load_all = async |keys: Vec<u64>| io::Result::Ok([(keys[0], large())]);
        assert_bounded(async |cache, key| drop(named(cache).get_or_load(&key, load).await.unwrap()));
        assert_bounded(async |cache, key| drop(named(cache).refresh(&key, load).await.unwrap()));
        assert_bounded(async |cache, key| named(cache).set(&key, Some(large())).await.unwrap());
        assert_bounded(async |cache, key| drop(named(cache).get_many([key], load_all).await.unwrap()));
    }
}

/// It has no serde, so only `weigh` can tell its size.
#[derive(Clone)]
struct Opaque(String);

#[test]
fn a_functions_value_without_serde_is_weighed_by_its_weigh_option() {
    #[cached(ttl = "1h", local, weigh = |value| value.0.len(), cache = cache, skip(cache))]
    async fn plain(cache: &Cache, id: u64) -> Opaque {
        Opaque(large())
    }

    #[cached(sync, ttl = "1h", local, weigh = |value| value.0.len(), cache = cache, skip(cache))]
    async fn fallible(cache: &Cache, id: u64) -> io::Result<Opaque> {
        Ok(Opaque(large()))
    }

    assert_bounded(async |cache, id| assert_eq!(plain(cache, id).await.0.len(), MIB));
    assert_bounded(async |cache, id| assert_eq!(fallible(cache, id).await.unwrap().0.len(), MIB));
}

#[test]
fn a_named_value_without_serde_is_weighed_by_weigh_however_it_arrives() {
    let named = |cache: &Cache| {
        let named = cache.named_local::<u64, Option<Opaque>>("item", sync_for(HOUR));
        named.weigh(|value| value.as_ref().map_or(0, |opaque| opaque.0.len()))
    };
    let load = async || io::Result::Ok(Some(Opaque(large())));
    let load_all = async |keys: Vec<u64>| io::Result::Ok([(keys[0], Opaque(large()))]);
    assert_bounded(async |cache, key| drop(named(cache).get_or_load(&key, load).await.unwrap()));
    assert_bounded(async |cache, key| drop(named(cache).refresh(&key, load).await.unwrap()));
    assert_bounded(async |cache, key| named(cache).set(&key, Some(Opaque(large()))).await.unwrap());
    assert_bounded(async |cache, key| drop(named(cache).get_many([key], load_all).await.unwrap()));
}

#[tokio::test]
async fn a_weight_of_zero_or_of_the_largest_number_keeps_the_bound_on_entries() {
    for weight in [0, usize::MAX] {
        let cache = Cache::builder().max_entries(10).build().unwrap();
        let named = cache.named_local::<u64, u64>("item", sync_for(HOUR)).weigh(move |_| weight);
        for key in 0..100 {
            assert_eq!(named.get_or_load(&key, async move || io::Result::Ok(key)).await.unwrap(), key);
        }
        let allowed = if weight == 0 { 1..=10 } else { 0..=0 };
        assert!(allowed.contains(&cache.stats().entries()), "{} weigh {weight} each", cache.stats().entries());
    }
}

#[test]
fn a_key_is_weighed() {
    assert_bounded(async |cache, key| {
        let named = cache.named::<String, u64>("item", sync_for(HOUR));
        named.set(&format!("{key}{}", large()), key).await.unwrap();
    });
}

#[test]
fn a_long_tag_is_weighed_or_not_kept() {
    assert_bounded(async |cache, key| {
        let named = cache.named::<u64, u64>("item", sync_for(HOUR)).tags(|key| [format!("{key}{}", large())]);
        named.set(&key, key).await.unwrap();
    });
}

#[test]
fn an_error_that_is_remembered_is_weighed() {
    assert_bounded(async |cache, key| {
        let named = cache.named::<u64, u64>("item", sync_for(HOUR).error_ttl(HOUR));
        named.get_or_load(&key, async || Err(io::Error::other(large()))).await.unwrap_err();
    });
}

#[test]
fn a_response_is_weighed_with_its_headers() {
    for (header_bytes, body_bytes) in [(0, MIB / 2), (MIB / 2, 0)] {
        assert_bounded(async |cache, key| {
            let handler = service_fn(move |_: Request<Body>| async move {
                let head = Response::builder().header("x-padding", "x".repeat(header_bytes));
                Ok::<_, Infallible>(head.body(Body::from("x".repeat(body_bytes))).unwrap())
            });
            let service = CacheLayer::public(cache.clone()).ttl(HOUR).local().layer(handler);
            let request = Request::get(format!("/{key}")).header("host", "shop.test").body(Body::empty()).unwrap();
            assert_eq!(service.oneshot(request).await.unwrap().status(), 200);
        });
    }
}

on_each! { [memory, redis, postgres, sqlite]
    async fn values_are_weighed_with_a_store_too_whether_local_or_read_from_it(fleet) {
        #[cached(ttl = "1h", local, cache = cache, skip(cache))]
        async fn kept_here(cache: &Cache, id: u64) -> String {
            large()
        }

        #[cached(ttl = "1h", cache = cache, skip(cache))]
        async fn shared(cache: &Cache, id: u64) -> String {
            large()
        }

        let [writer, reader, local] = caches(&fleet, |builder| builder.max_bytes(MAX_BYTES as u64)).await;
        for id in 0..20 {
            shared(&writer, id).await;
            shared(&reader, id).await;
            kept_here(&local, id).await;
        }
        assert_eq!(reader.stats().total().redis_hits, 20);
        let entries = [writer, reader, local].map(|cache| cache.stats().entries());
        assert!(entries.iter().all(|held| (1..=MAX_BYTES / MIB).contains(held)), "{entries:?}");
    }

    async fn weigh_counts_in_place_of_the_encoding_also_for_a_value_that_is_read_from_the_store(fleet) {
        let pods: [Cache; 2] = caches(&fleet, |builder| builder.max_bytes(MAX_BYTES as u64)).await;
        for cache in &pods {
            let named = cache.named::<u64, u64>("item", sync_for(HOUR)).weigh(|_| MIB);
            for key in 0..20 {
                named.get_or_load(&key, async move || io::Result::Ok(key)).await.unwrap();
            }
        }
        assert_eq!(pods[1].stats().total().redis_hits, 20);
        let entries = pods.map(|cache| cache.stats().entries());
        assert!(entries.iter().all(|held| (1..=MAX_BYTES / MIB).contains(held)), "{entries:?}");
    }
}

#[tokio::test]
async fn a_local_value_that_is_a_cycle_is_cached() {
    #[derive(serde::Serialize)]
    struct Ring {
        next: std::sync::Weak<Ring>,
        previous: std::sync::Weak<Ring>,
    }

    #[cached(ttl = "1h", local, cache = cache, skip(cache))]
    async fn ring(cache: &Cache) -> Arc<Ring> {
        Arc::new_cyclic(|ring| Ring { next: ring.clone(), previous: ring.clone() })
    }

    let cache = Cache::default();
    assert!(Arc::ptr_eq(&ring(&cache).await, &ring(&cache).await));
}
