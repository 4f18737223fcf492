//! Section 4.4, and invalidation from code.

use cache_core::testing::MemoryStore;
use cache_core::{Confirm, cached};

use super::*;

fn by_user(cache: Cache) -> CacheLayer<cache_tower::Keyed> {
    CacheLayer::keyed(cache, |parts| Some(parts.headers.get("x-user")?.as_bytes().to_vec())).ttl(HOUR).name("mine")
}

on_each! { [alone, redis, cluster, postgres, sqlite]
    async fn a_write_by_anyone_removes_every_variant_and_key_from_every_pod(fleet) {
        let upstream = Upstream::saying("200 | vary: accept");
        let reader = upstream.behind(by_user(fleet.cache().await));
        let writer = upstream.cached(&fleet.cache().await);
        let heads = ["GET /é?b | x-user: ada", "GET /é?b | x-user: ada | accept: a", "GET /é?b | x-user: bob | x-forwarded-proto: https"].map(|head| head.replace('é', "%C3%A9"));
        for method in ["POST", "PUT", "PATCH", "DELETE", "UNKNOWN"] {
            let mut before = Vec::new();
            for head in &heads {
                before.push(reader.text(head).await);
            }
            let calls = upstream.calls();
            writer.send(&format!("{method} /%c3%a9?b | host: SHOP.test:80 | authorization: eve")).await;
            assert_eq!(upstream.calls(), calls + 1);
            for (head, old) in heads.iter().zip(before) {
                eventually("the purge arrives", async || reader.text(head).await != old).await;
            }
        }
    }
}

#[tokio::test]
async fn a_write_that_fails_or_is_for_another_uri_removes_nothing() {
    let upstream = Upstream::saying("200");
    let app = upstream.cached(&Cache::default());
    app.get().await;
    for (status, write) in [
        ("403", "PUT /"),
        ("500", "PUT /"),
        ("200", "PUT /a"),
        ("200", "PUT /?a"),
        ("201 | location: http://shop.test/", "PUT / | host: other.test"),
    ] {
        upstream.say(status);
        app.send(write).await;
        assert_eq!(app.get().await, "1", "{status} {write}");
    }
    upstream.say("303");
    assert_eq!(app.texts(&["POST /", "GET /"]).await, "7 8");
}

#[tokio::test]
async fn a_write_invalidates_a_running_load_and_succeeds_while_redis_is_down() {
    let link = MemoryStore::new().link();
    let upstream = Upstream::saying("200");
    let app = upstream.cached(&Cache::builder().memory(&link).build().unwrap());
    let gate = upstream.origin.hold_next();
    let slow = app.spawn("GET /");
    gate.reached().await;
    link.set_down(true);
    assert_eq!(app.send("PUT /").await.status, 200);
    link.set_down(false);
    gate.open();
    assert_eq!((&*slow.await.unwrap().text, &*app.get().await), ("1", "3"));
}

#[tokio::test]
async fn code_purges_by_uri_on_one_host_or_all_and_by_tag() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(cache.clone())
        .ttl(HOUR)
        .ignore_query(["ref"])
        .tags(|head| [format!("page:{}", head.uri.path())]);
    let app = upstream.behind(layer.clone());
    let heads = ["GET /a", "GET /a | host: other.test", "GET /b"];
    assert_eq!(app.texts(&heads).await, "1 2 3");
    layer.purge(&"https://Shop.test/a?ref=1".parse().unwrap()).await.unwrap();
    assert_eq!(app.texts(&heads).await, "4 2 3");
    layer.purge(&"/a".parse().unwrap()).await.unwrap();
    assert_eq!(app.texts(&heads).await, "5 6 3");
    cache.invalidate_tag("page:/b").await.unwrap();
    assert_eq!(app.texts(&heads).await, "5 6 7");
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn a_refresh_that_finds_the_resource_withdrawn_removes_it_from_every_pod() {
    for status in [404, 410, 403] {
        let fleet = Fleet::memory();
        let upstream = Upstream::saying("200");
        let pod = async || {
            upstream.behind(CacheLayer::public(fleet.cache().await).ttl(secs(10)).stale(HOUR).stale_if_error(HOUR))
        };
        let a = pod().await;
        let b = pod().await;
        assert_eq!([a.get().await, b.get().await], ["1", "1"]);
        sleep(secs(11)).await;
        upstream.say(&status.to_string());
        assert_eq!(a.get().await, "1");
        settle().await;
        assert_eq!([b.send("GET /").await.status, a.send("GET /").await.status], [status; 2]);
    }
}

#[tokio::test]
async fn a_response_is_not_rebuilt_from_an_inner_value_whose_notice_is_on_its_way() {
    #[cached(sync, ttl = "1h", cache = cache, skip(cache, origin), tags("product"))]
    async fn product(cache: &Cache, origin: &Origin) -> std::io::Result<u64> {
        origin.clone().load().await
    }

    let store = MemoryStore::new();
    let origin = Origin::default();
    let links = [store.link(), store.link()];
    let [a, b] = links.each_ref().map(|link| Cache::builder().memory(link).build().unwrap());
    let cache = b.clone();
    let database = origin.clone();
    let page = axum::routing::get(async move || product(&cache, &database).await.unwrap().to_string());
    let app = App::new(
        axum::Router::new().route("/", page).layer(CacheLayer::public(b.clone()).ttl(HOUR).tags(|_| ["product"])),
    );
    assert_eq!(product(&b, &origin).await.unwrap(), 1);

    links[1].hold_notices(true);
    origin.write();
    Confirm::Store.scope(a.invalidate_tag("product")).await.unwrap();
    assert_eq!((product(&b, &origin).await.unwrap(), &*app.get().await), (1, "2"));
}

#[tokio::test]
async fn a_write_whose_client_leaves_purges_once_it_has_succeeded_and_not_if_it_fails() {
    for (status, is_purged) in [(204, true), (403, false)] {
        let cache = Cache::default();
        let upstream = Upstream::scripted(move |head, number| {
            response(&if head.method == "PUT" { status } else { 200 }.to_string(), number)
        });
        let app = upstream.cached(&cache);
        let gate = upstream.origin.hold_next();
        let write = app.spawn("PUT /");
        gate.reached().await;
        write.abort();
        assert!(write.await.unwrap_err().is_cancelled());

        // This page is from before the write has ended, so a purge at the moment of leaving would have missed it.
        assert_eq!(app.texts(&["GET /"; 2]).await, "2 2");
        assert_eq!(upstream.origin.running(), 1);
        gate.open();
        until("the write ends", || upstream.origin.running() == 0).await;
        cache.shutdown().await;
        assert_eq!(app.get().await != "2", is_purged);
    }
}
