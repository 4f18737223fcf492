//! What only the layers have: revalidation, credentials, streamed bodies and gRPC.

use std::convert::Infallible;

use axum::body::Body;
use cache_tower::CacheLayer;
use futures_util::{FutureExt, stream};
use http::{Request, Response};
use http_body_util::BodyExt;
use tower::{Layer, ServiceExt, service_fn};

use super::*;
use crate::grpc::{self, Shop};

async fn fetch<F>(
    layer: &CacheLayer,
    header: Option<&str>,
    handler: impl Fn(Request<Body>) -> F + Clone + Send + 'static,
) -> String
where
    F: Future<Output = Response<Body>> + Send + 'static,
{
    let mut request = Request::get("/").header("host", "shop.test");
    if let Some(name) = header {
        request = request.header(name, "any");
    }
    let service = layer.layer(service_fn(move |request| handler(request).map(Ok::<_, Infallible>)));
    let Ok(response) = service.oneshot(request.body(Body::empty()).unwrap()).await;
    String::from_utf8(response.into_body().collect().await.unwrap().to_bytes().into()).unwrap()
}

#[tokio::test]
async fn a_page_that_a_304_confirms_keeps_its_late_tags() {
    let cache = Cache::default();
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR).tags(|_| ["page"]);
    let origin = Origin::default();
    let handler = {
        let origin = origin.clone();
        move |request: Request<Body>| {
            let origin = origin.clone();
            async move {
                let response = Response::builder().header("etag", "\"same\"");
                if request.headers().contains_key("if-none-match") {
                    return response.status(304).body(Body::empty()).unwrap();
                }
                depends_on("author");
                response.body(origin.load().await.unwrap().to_string().into()).unwrap()
            }
        }
    };
    assert_eq!(fetch(&layer, None, handler.clone()).await, "1");
    origin.write();
    cache.mark_tag_stale("page").await.unwrap();
    assert_eq!(fetch(&layer, None, handler.clone()).await, "1");
    assert_eq!(cache.stats().total().loads_started, 2);
    cache.invalidate_tag("author").await.unwrap();
    assert_eq!(fetch(&layer, None, handler).await, "2");
}

#[tokio::test]
async fn a_public_answer_to_a_request_with_authorization_has_late_tags() {
    let cache = Cache::default();
    let layer = CacheLayer::public(cache.clone());
    let origin = Origin::default();
    let handler = {
        let origin = origin.clone();
        move |_| {
            let origin = origin.clone();
            async move {
                depends_on("author");
                let body = origin.load().await.unwrap().to_string();
                Response::builder().header("cache-control", "public, max-age=3600").body(body.into()).unwrap()
            }
        }
    };
    fetch(&layer, Some("authorization"), handler.clone()).await;
    until("it is stored", || cache.stats().entries() == 1).await;
    origin.write();
    assert_eq!(fetch(&layer, None, handler.clone()).await, "1");
    cache.invalidate_tag("author").await.unwrap();
    assert_eq!(fetch(&layer, None, handler).await, "2");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_tag_that_a_slow_body_names_reaches_the_page_and_whoever_inherits_from_it() {
    let cache = Cache::default();
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR);
    let handler = |_| async {
        let chunk = async {
            tokio::time::sleep(ms(500)).await;
            depends_on("author");
            io::Result::Ok("text")
        };
        Response::new(Body::from_stream(stream::once(chunk)))
    };
    let outer = cache.named::<u64, String>("outer", sync_for(HOUR).inherit());
    let load = async || io::Result::Ok(fetch(&layer, None, handler).await);
    assert_eq!(outer.get_or_load_borrowed(&7, load).await.unwrap(), "text");
    settle().await;
    assert!(has_tag(&cache, "author", async || fetch(&layer, None, handler).await).await);
    assert_eq!(outer.peek(&7).await.unwrap(), None);
}

#[tokio::test]
async fn a_layers_own_inherit_overrides_the_caches() {
    #[cached(ttl = "1h", tags("inner"), cache = cache, skip(cache))]
    async fn inner(cache: Cache) {}

    for is_on_for_cache in [false, true] {
        let cache = Cache::builder().inherit(is_on_for_cache).build().unwrap();
        let layer = CacheLayer::public(cache.clone()).ttl(HOUR);
        let layer = if is_on_for_cache { layer.no_inherit() } else { layer.inherit() };
        let own = cache.clone();
        let handler = move |_| inner(own.clone()).map(|()| Response::default());
        assert_eq!(
            has_tag(&cache, "inner", async || fetch(&layer, None, handler.clone()).await).await,
            !is_on_for_cache
        );
    }
}

#[tokio::test]
async fn a_tonic_method_names_late_tags() {
    let cache = Cache::default();
    let shop = Shop { late_tag: Some("shelf:1"), ..Shop::default() };
    let client = grpc::client(&shop, grpc::public(&cache, sync_for(HOUR))).await;
    let call = async || client.clone().get_product(grpc::asking(1, &[])).await.unwrap();
    assert!(has_tag(&cache, "shelf:1", call).await);
    assert!(!has_tag(&cache, "shelf:2", call).await);
}

#[tokio::test]
async fn an_entry_inherits_a_layers_tags_though_the_response_is_never_stored() {
    let cache = Cache::default();
    let layer = cache_tower::CacheLayer::public(cache.clone()).tags(|_| ["all"]);
    let page = crate::http::Upstream::saying("200 | cache-control: no-store").behind(layer);
    page.send("GET /p").await;
    let outer = cache.named::<u64, ()>("outer", sync_for(HOUR).inherit());
    let load = async || {
        page.send("GET /p").await;
        io::Result::Ok(())
    };
    outer.get_or_load_borrowed(&7, load).await.unwrap();
    assert_eq!(outer.peek(&7).await, Ok(Some(())));
    cache.invalidate_tag("all").await.unwrap();
    assert_eq!(outer.peek(&7).await, Ok(None));
}
