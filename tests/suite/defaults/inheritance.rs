//! An entry goes with the cached calls that made it.

use axum::body::Body;
use cache_tower::CacheLayer;
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

#[cached(sync, ttl = "1h", skip(origin), tags("role"))]
async fn role(origin: Origin) -> u64 {
    origin.load().await.unwrap()
}

#[cached(sync, ttl = "1h", skip(origin))]
async fn permission(origin: Origin) -> u64 {
    role(origin).await
}

#[cached(sync, ttl = "1h", skip(origin))]
async fn from_task(origin: Origin) -> u64 {
    cache_core::spawn(permission(origin)).await.unwrap()
}

#[cached(sync, ttl = "1h", skip(origin), inherit = false)]
async fn opted_out(origin: Origin) -> u64 {
    role(origin).await
}

/// Asks in each way, and last in the one that has opted out.
async fn ask(cache: &Cache, origin: &Origin) -> [u64; 6] {
    let inner = || {
        let (cache, origin) = (cache.clone(), origin.clone());
        move || {
            let (cache, origin) = (cache.clone(), origin.clone());
            async move { io::Result::Ok(cache.scope(permission(origin)).await) }
        }
    };
    let [for_batch, for_page] = [inner(), inner()];
    let batch = cache.named::<u64, Option<u64>>("batch", sync_for(HOUR));
    let handler = service_fn(move |_: Request<Body>| {
        let load = for_page();
        async { io::Result::Ok(Response::new(Body::from(load.await?.to_string()))) }
    });
    let page = CacheLayer::public(cache.clone()).ttl(HOUR).layer(handler);
    let page = page.oneshot(Request::get("http://shop.test/").body(Body::empty()).unwrap()).await.unwrap();
    let page = page.into_body().collect().await.unwrap().to_bytes();
    let load_batch = move |_| {
        let load = for_batch();
        async { io::Result::Ok([(7, load.await?)]) }
    };
    [
        str::from_utf8(&page).unwrap().parse().unwrap(),
        cache.scope(permission(origin.clone())).await,
        cache.scope(from_task(origin.clone())).await,
        cache.named::<u64, u64>("named", sync_for(HOUR)).get_or_load(&7, inner()).await.unwrap(),
        batch.get_many([7], load_batch).await.unwrap()[0].unwrap(),
        cache.scope(opted_out(origin.clone())).await,
    ]
}

on_each! {
    [alone, redis, sqlite]

    async fn a_revoked_role_is_gone_from_every_function_named_batch_and_page_above_it(fleet) {
        let ([first, second], origin) = ([fleet.cache().await, fleet.cache().await], Origin::default());
        assert_eq!([ask(&first, &origin).await, ask(&second, &origin).await], [[1; 6]; 2]);
        origin.write();
        first.invalidate_tag("role").await.unwrap();
        hear(&second, &first).await;
        for pod in [fleet.cache().await, second, first] {
            assert_eq!(ask(&pod, &origin).await, [2, 2, 2, 2, 2, 1]);
        }
        assert_eq!(origin.loads(), 2);
    }
}

#[tokio::test]
async fn a_call_on_a_second_cache_leaves_the_entry_uncached_and_the_doctor_says_why() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (cache, inner) = (fleet.cache().await, Items::new(Cache::default(), sync_for(HOUR), &origin));
    let outer = cache.named::<u64, u64>("outer", sync_for(HOUR));
    for expected in [1, 2] {
        assert_eq!(outer.get_or_load_borrowed(&7, || inner.try_get(7)).await.unwrap(), expected);
        origin.write();
        inner.cache.invalidate_tag("all").await.unwrap();
    }
    assert_eq!(advice(&cache).await.matches("another `Cache`").count(), 1);
}
