//! Nobody gets someone else's answer.

use axum::extract::FromRequestParts;
use axum::routing::get;
use http::{HeaderName, StatusCode};

use super::*;

const CREDENTIALS: [&str; 6] =
    ["Authorization", "Proxy-Authorization", "Cookie", "X-API-Key", "X-Auth-Token", "X-Session"];

#[tokio::test]
async fn a_request_with_credentials_neither_leads_nor_joins_nor_reads() {
    for name in CREDENTIALS {
        let upstream = Upstream::saying("200 | cache-control: max-age=60");
        let head = format!("GET / | {name}: secret");
        let app = upstream
            .behind(CacheLayer::public(Cache::default()).credential_header(HeaderName::from_static("x-session")));
        let gate = upstream.origin.hold_all();
        let mut calls = Vec::new();
        for (running, head) in (1..).zip([&*head, "GET /", &head]) {
            calls.push(app.spawn(head));
            until("it reaches the upstream", || upstream.origin.running() == running).await;
        }
        gate.open();
        assert_eq!(distinct_texts(&try_join_all(calls).await.unwrap()), 3, "{name}");
        assert_eq!(app.texts(&["GET /", &head, "GET /"]).await, "2 4 2", "{name}");
    }
}

#[tokio::test]
async fn an_answer_to_authorization_is_reused_only_if_it_says_so() {
    let ada = "GET / | authorization: ada";
    let bob = "GET / | authorization: bob";
    for (fields, first, expected) in [
        ("public, max-age=60", ada, "1 1 1"),
        ("s-maxage=60", ada, "1 1 1"),
        ("max-age=60, must-revalidate", ada, "1 2 3"),
        ("public, max-age=60 | vary: authorization", ada, "1 2 3"),
        ("public, max-age=60 | set-cookie: a=b", ada, "1 2 3"),
        ("public, max-age=60", "GET / | authorization: ada | cookie: a=b", "1 2 2"),
        ("public, max-age=60", "GET /", "1 2 2"),
    ] {
        let app = Upstream::saying(&format!("200 | cache-control: {fields}")).proxied();
        assert_eq!(app.texts(&[first, bob, "GET /"]).await, expected, "{fields}");
    }
}

#[tokio::test]
async fn a_purge_during_a_request_with_authorization_keeps_its_response_out_of_the_cache() {
    let upstream = Upstream::saying("200 | cache-control: public, max-age=60");
    let app = upstream.proxied();
    let gate = upstream.origin.hold_next();
    let slow = app.spawn("GET / | authorization: ada");
    gate.reached().await;
    app.send("PUT /").await;
    gate.open();
    assert_eq!((&*slow.await.unwrap().text, &*app.get().await), ("1", "3"));
}

#[tokio::test]
async fn no_anonymous_caller_gets_past_an_extractor() {
    struct User(String);

    impl<S: Sync> FromRequestParts<S> for User {
        type Rejection = StatusCode;

        async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, StatusCode> {
            let token = CREDENTIALS[..5].iter().find_map(|name| parts.headers.get(*name));
            Ok(Self(token.ok_or(StatusCode::UNAUTHORIZED)?.to_str().unwrap().to_owned()))
        }
    }

    let routes = axum::Router::new().route("/", get(async |User(name): User| name));
    let app = App::new(routes.layer(CacheLayer::public(Cache::default()).ttl(HOUR)));
    for name in &CREDENTIALS[..5] {
        assert_eq!(app.texts(&[&format!("GET / | {name}: ada"), &format!("GET / | {name}: bob")]).await, "ada bob");
        assert_eq!(app.send("GET /").await.status, 401);
    }
}

#[tokio::test]
async fn ignored_cookies_do_not_reach_a_shared_load_and_do_reach_a_write() {
    let upstream = Upstream::saying("200");
    let app = upstream.behind(CacheLayer::public(Cache::default()).ttl(HOUR).ignore_cookies());
    assert_eq!(app.texts(&["GET / | cookie: id=ada", "GET / | cookie: id=bob", "GET /"]).await, "1 1 1");
    assert!(!upstream.last().headers.contains_key("cookie"));
    app.send("POST / | cookie: id=ada").await;
    assert_eq!(upstream.last().headers["cookie"], "id=ada");
}

fn by_header(cache: &Cache, name: &'static str) -> CacheLayer<cache_tower::Keyed> {
    CacheLayer::keyed(cache.clone(), move |parts| Some(parts.headers.get(name)?.as_bytes().to_vec())).ttl(HOUR)
}

#[tokio::test]
async fn a_keyed_layer_shares_within_a_key_and_passes_through_without_one() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200");
    let heads = ["GET / | x-tenant: acme | authorization: a", "GET / | x-tenant: globex", "GET /"].repeat(2);
    assert_eq!(upstream.behind(by_header(&cache, "x-tenant")).texts(&heads).await, "1 2 3 1 2 4");
    assert_eq!(upstream.cached(&cache).text(heads[1]).await, "5");
}

#[tokio::test]
async fn two_users_of_one_tenant_share_no_private_response() {
    let cache = Cache::default();
    let upstream = Upstream::saying("200 | cache-control: private, max-age=60");
    let heads = ["GET / | x-tenant: acme | x-user: ada", "GET / | x-tenant: acme | x-user: bob"].repeat(2);
    let per_tenant = upstream.behind(by_header(&cache, "x-tenant"));
    assert_eq!(distinct_texts(&per_tenant.burst(&cache, &upstream, &heads).await), 4);
    assert_eq!(per_tenant.texts(&heads).await, "5 6 7 8");
    assert_eq!(upstream.behind(by_header(&cache, "x-user").per_user()).texts(&heads).await, "9 10 9 10");
}

#[tokio::test]
async fn a_cookie_in_a_trailer_is_not_shared_either() {
    let upstream = Upstream::scripted(|_, number| {
        let trailers = response("200 | set-cookie: id=ada", "").headers().clone();
        response("200", Body::new(Body::from(number).with_trailers(async { Some(Ok(trailers)) })))
    });
    assert_eq!(upstream.cached(&Cache::default()).texts(&["GET /"; 2]).await, "1 2");
}
