//! Tags from the route and from the response.

use axum::Router;

use super::*;

#[tokio::test]
async fn a_route_gives_its_parameters_to_tags_as_a_function_would_write_them() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200");
    let layer = CacheLayer::public(cache.clone()).ttl(HOUR).route_tags(["{{{shop}}}:{slug}"]);
    let app = App::new(
        Router::new().nest("/{shop}", Router::new().route_service("/{*slug}", upstream.service()).layer(layer)),
    );
    for (path, tag) in [
        ("hello", "hello"),
        ("caf%C3%A9/%7Bshop%7D", "café/{shop}"),
        ("007", "7"),
        ("007", "007"),
        ("A0EEBC999C0B4EF8BB6D6BB9BD380A11", "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11"),
    ] {
        let head = format!("GET /acme/{path}");
        let before = app.text(&head).await;
        cache.invalidate_tag(format!("{{globex}}:{tag}")).await.unwrap();
        assert_eq!(app.text(&head).await, before);
        cache.invalidate_tag(format!("{{acme}}:{tag}")).await.unwrap();
        assert_ne!(app.text(&head).await, before, "{path}");
    }
}

#[tokio::test]
async fn a_template_that_the_route_cannot_fill_is_reported_and_nothing_is_stored() {
    for (template, cause) in [("article:{id}", "no parameter `id`"), ("article:{slug", "unmatched brace")] {
        let logs = Logs::capture();
        let layer = CacheLayer::public(Cache::default()).ttl(HOUR).route_tags([template]);
        let app = App::new(Router::new().route_service("/{slug}", Upstream::saying("200").service()).layer(layer));
        assert_eq!(app.texts(&["GET /a"; 2]).await, "1 2");
        assert_eq!(app.send("GET /a").await.header("cache-status"), "http; fwd=bypass; detail=route-parameter");
        assert_eq!(logs.count(cause), 1);
    }
}

const TAGGED: &str = "200 | surrogate-key: a  b | cache-tag: c,d | cache-tag: e | cache-control: public, max-age=60";

on_each! { [alone, redis]
    async fn a_responses_own_tags_invalidate_it_on_every_pod_even_during_its_load(fleet) {
        let upstream = Upstream::saying(TAGGED);
        let (writer, reader) = (fleet.cache().await, fleet.cache().await);
        let [first, second] = [&writer, &reader].map(|cache| upstream.behind(CacheLayer::public(cache.clone()).response_tags()));
        for tag in ["a", "b", "c", "d", "e"] {
            let before = first.get().await;
            assert_eq!(second.get().await, before);
            writer.invalidate_tag(tag).await.unwrap();
            hear(&reader, &writer).await;
            assert_ne!(second.get().await, before, "{tag}");
        }

        let gate = upstream.origin.hold_next();
        let overtaken = first.spawn("GET /other");
        gate.reached().await;
        writer.invalidate_tag("b").await.unwrap();
        gate.open();
        let overtaken = overtaken.await.unwrap();
        assert_eq!(overtaken.header("cache-status"), "http; fwd=miss; detail=overtaken");
        assert_ne!(first.text("GET /other").await, overtaken.text);
    }
}

#[tokio::test]
async fn response_tags_count_and_are_hidden_only_on_request() {
    let cache = Cache::default();
    let app = Upstream::saying(TAGGED).cached(&cache);
    app.get().await;
    cache.invalidate_tag("a").await.unwrap();
    assert_eq!((&*app.get().await, &*app.send("GET /").await.header("surrogate-key")), ("1", "a  b"));

    let cache = Cache::default();
    let app = Upstream::saying(TAGGED).behind(CacheLayer::public(cache.clone()).response_tags().hide_response_tags());
    let authorized = "GET /own | authorization: ada";
    for head in ["GET /", "GET /", "GET / | cookie: a=b", "POST /other", authorized, authorized] {
        let reply = app.send(head).await;
        assert_eq!(reply.header("surrogate-key") + &reply.header("cache-tag"), "", "{head}");
    }
    cache.invalidate_tag("e").await.unwrap();
    assert_eq!(app.texts(&["GET /", authorized]).await, "5 6");
}
