//! Headers that a public layer does not know to be harmless.

use cache_core::fleet::Severity;
use http::HeaderName;

use super::*;

const WARNING: &str = "get separate entries";

fn public() -> CacheLayer {
    CacheLayer::public(Cache::default())
}

fn name(text: &'static str) -> HeaderName {
    HeaderName::from_static(text)
}

fn with_tenant(tenant: impl std::fmt::Display) -> String {
    format!("GET / | x-tenant-id: {tenant}")
}

/// Two callers and one with neither's headers, twice.
async fn in_turn(app: &App, first: &str, second: &str) -> String {
    app.texts(&[&*format!("GET / | {first}"), &format!("GET / | {second}"), "GET /"].repeat(2)).await
}

#[tokio::test]
async fn callers_whom_any_header_tells_apart_get_their_own_entries() {
    for header in [
        "X-Forwarded-User",
        "x-tenant-id",
        "x-goog-authenticated-user-email",
        "x-forwarded-client-cert",
        "cf-ipcountry",
        "cloudfront-viewer-country",
        "x-vercel-ip-country",
        "from",
        "hx-request",
        "x-original-url",
        "x-request-id-owner",
        "sec-ch-user",
        "x-envoy-user",
        "never-heard-of",
    ] {
        let upstream = Upstream::saying("200");
        let app = upstream.cached(&Cache::default());
        assert_eq!(
            in_turn(&app, &format!("{header}: ada"), &format!("{header}: Ada")).await,
            "1 2 3 1 2 3",
            "{header}"
        );
        assert_eq!(upstream.seen.lock()[0].headers[header], "ada");
    }
}

#[tokio::test]
async fn only_differences_that_a_handler_could_act_on_split() {
    for (first, second, expected) in [
        ("x-a: 1 | x-b: 2", "x-b: 2 | X-A: 1 | user-agent: other", "1 1 2 1 1 2"),
        ("x-a: 1 | x-b: 2", "x-a: 2 | x-b: 1", "1 2 3 1 2 3"),
        ("x-a: 1 | x-a: 2", "x-a: 2 | x-a: 1", "1 2 3 1 2 3"),
        ("x-a: 1", "x-b: 1", "1 2 3 1 2 3"),
        ("x-a:", "x-a: | x-a:", "1 2 3 1 2 3"),
        ("baggage: tenant=a,sentry-trace_id=1", "baggage: sentry-trace_id=2, tenant=a", "1 1 2 1 1 2"),
        ("baggage: sentry-trace_id=1,tenant=a", "baggage: sentry-trace_id=1,tenant=b", "1 2 3 1 2 3"),
        ("baggage: sentry-user_id=ada", "baggage: sentry-release=\",tenant=b,c=\"", "1 2 3 1 2 3"),
        ("x-requested-with: XMLHttpRequest", "x-requested-with: com.example.app", "1 2 2 1 2 2"),
        ("cloudfront-forwarded-proto: http", "cloudfront-forwarded-proto: https", "1 2 2 1 2 2"),
        ("x-envoy-original-path: /acme/", "x-envoy-original-path: /", "1 2 2 1 2 2"),
        ("x-original-host: acme.test", "x-original-host: shop.test", "1 2 2 1 2 2"),
    ] {
        let app = Upstream::saying("200").cached(&Cache::default());
        assert_eq!(in_turn(&app, first, second).await, expected, "{first}");
    }
}

#[tokio::test]
async fn every_way_to_supply_a_lifetime_splits() {
    let modified = format!("200 | last-modified: {}", date_in(-900_000));
    for (layer, head) in [
        (public().override_ttl(HOUR), "200 | cache-control: max-age=1"),
        (public().ttl(HOUR), "200 | cache-control: public, max-age=60"),
        (public().ttl_with(|_| HOUR), "200"),
        (public().policy(sync_for(HOUR)), "200"),
        (public().negative_ttl(HOUR), "404"),
        (public().heuristic_ttl(HOUR), &modified),
    ] {
        let app = Upstream::saying(head).behind(layer);
        assert_eq!(in_turn(&app, "x-tenant-id: acme", "x-tenant-id: globex").await, "1 2 3 1 2 3", "{head}");
    }
}

#[tokio::test]
async fn without_a_lifetime_of_its_own_a_layer_takes_gateways_identities_for_credentials() {
    let run = async |layer, header: &str| {
        let app = Upstream::saying("200 | cache-control: max-age=60").behind(layer);
        in_turn(&app, &format!("{header}: ada"), &format!("{header}: bob")).await
    };
    for header in [
        "X-Forwarded-User",
        "x-auth-request-email",
        "remote-user",
        "x-amzn-oidc-identity",
        "x-goog-iap-jwt-assertion",
        "cf-access-jwt-assertion",
        "x-ms-client-principal",
        "x-consumer-id",
        "ssl-client-cert",
    ] {
        assert_eq!(run(public(), header).await, "1 2 3 4 5 3", "{header}");
    }
    assert_eq!(run(public(), "never-heard-of").await, "1 1 1 1 1 1");
    assert_eq!(run(public(), "x-forwarded-client-cert").await, "1 2 3 1 2 3");
    assert_eq!(run(public().key_header(name("remote-user")), "remote-user").await, "1 2 3 1 2 3");
    assert_eq!(run(public().ignore_header(name("remote-user")), "remote-user").await, "1 1 1 1 1 1");
}

#[tokio::test]
async fn in_a_keyed_layer_the_key_alone_decides() {
    let app = Upstream::saying("200").behind(CacheLayer::keyed(Cache::default(), |_| Some(1)).ttl(HOUR));
    assert_eq!(in_turn(&app, "x-forwarded-user: ada", "x-mine: 1").await, "1 1 1 1 1 1");
}

#[tokio::test]
async fn an_ignored_header_reaches_the_handler_and_splits_only_by_vary() {
    for (head, expected) in [("200", "1 1 1 1 1 1"), ("200 | vary: x-build", "1 2 3 1 2 3")] {
        let upstream = Upstream::saying(head);
        let app = upstream.behind(public().ttl(HOUR).ignore_header("X-Build".parse().unwrap()));
        assert_eq!(in_turn(&app, "x-build: 1", "x-build: 2").await, expected);
        assert_eq!(upstream.seen.lock()[0].headers["x-build"], "1");
    }
}

#[tokio::test]
async fn a_credential_cannot_be_ignored_and_the_log_says_so() {
    for header in ["authorization", "cookie", "x-api-key"] {
        let logs = Logs::capture();
        let app = Upstream::saying("200").behind(public().ttl(HOUR).ignore_header(name(header)));
        assert_eq!(in_turn(&app, &format!("{header}: ada"), &format!("{header}: bob")).await, "1 2 3 4 5 3");
        assert_eq!(logs.count(&format!("no effect on `{header}`")), 1);
    }
}

#[tokio::test]
async fn a_caller_waits_only_for_a_load_with_its_own_headers() {
    let (cache, upstream) = (Cache::default(), Upstream::saying("200"));
    let app = upstream.cached(&cache);
    let gate = upstream.origin.hold_all();
    let calls = Vec::from_iter(["acme", "globex"].repeat(5).into_iter().map(|tenant| app.spawn(&with_tenant(tenant))));
    until("eight wait for two", || cache.stats().total().loads_coalesced == 8 && upstream.origin.running() == 2).await;
    gate.open();
    let replies = try_join_all(calls).await.unwrap();
    assert_eq!(distinct_texts(&replies), 2);
    assert!(replies.iter().zip(&replies[2..]).all(|(earlier, later)| earlier.text == later.text));
}

on_each! { [redis, postgres, sqlite]
    async fn pods_share_split_entries_and_a_write_or_a_purge_reaches_them_all(fleet) {
        let upstream = Upstream::saying("200");
        let (here, there) = (fleet.cache().await, fleet.cache().await);
        let layer = CacheLayer::public(there.clone()).ttl(HOUR);
        let (near, far) = (upstream.cached(&here), upstream.behind(layer.clone()));
        let heads = [&*with_tenant("acme"), &with_tenant("globex"), "GET /"];
        assert_eq!([near.texts(&heads).await, far.texts(&heads).await], ["1 2 3"; 2]);

        far.send("PUT / | x-tenant-id: initech").await;
        hear(&here, &there).await;
        assert_eq!([near.texts(&heads).await, far.texts(&heads).await], ["5 6 7"; 2]);
        layer.purge(&"/".parse().unwrap()).await.unwrap();
        hear(&here, &there).await;
        assert_eq!(near.texts(&heads).await, "8 9 10");
    }
}

#[tokio::test]
async fn a_split_entry_is_explained_and_has_the_tags_by_which_every_release_purges_its_uri() {
    let layer = public().ttl(HOUR);
    let app = Upstream::saying("200").behind(layer.clone());
    let explain = async |head: &str| layer.explain(request(head).body(()).unwrap()).await.unwrap();
    app.send(&with_tenant("acme")).await;
    let own = explain(&with_tenant("acme")).await;
    assert!(own.memory.is_some() && own.has_tag("uri:shop.test/") && own.has_tag("uri:/"), "{own}");
    assert_eq!([explain(&with_tenant("globex")).await.memory, explain("GET /").await.memory], [None; 2]);
}

#[tokio::test]
async fn a_header_that_splits_is_named_once_in_the_log_and_by_the_doctor() {
    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    let app = Upstream::saying("200").cached(&fleet.cache().await);
    for (path, tenant) in [("a", "hunter1"), ("b", "hunter2")] {
        app.send(&format!("GET /{path} | x-tenant-id: {tenant} | x-edge: same")).await;
    }
    assert_eq!(logs.count(WARNING), 0);
    for number in 0..5 {
        app.send(&format!("GET /a | x-tenant-id: hunter{number} | x-edge: same")).await;
    }
    assert_eq!((logs.count(WARNING), logs.count("differ in `x-tenant-id`. "), logs.count("hunter")), (1, 1, 0));

    let operator = fleet.builder().operator().build().unwrap().fleet().timeout(secs(20));
    let about_names =
        async || Vec::from_iter(operator.doctor().await.unwrap().into_iter().filter(|found| found.check == "names"));
    eventually("the pod is listed", async || !about_names().await.is_empty()).await;
    let [finding] = &about_names().await[..] else { panic!("not one finding") };
    assert!(finding.detail.contains("`x-tenant-id`") && finding.detail.contains("ignore_header"), "{finding:?}");
    assert_eq!(finding.severity, Severity::Warning);
}

#[tokio::test]
async fn a_header_that_only_some_callers_send_is_named_in_either_order_and_in_shadow_mode() {
    let heads = ["GET /", "GET / | x-debug: 1"];
    for (layer, order) in [(public(), [0, 1]), (public(), [1, 0]), (public().shadow(), [0, 1])] {
        let logs = Logs::capture();
        Upstream::saying("200").behind(layer.ttl(HOUR)).texts(&order.map(|index| heads[index])).await;
        assert_eq!(logs.count("differ in `x-debug`"), 1, "{order:?}");
    }
}

#[tokio::test]
async fn a_client_that_invents_headers_cannot_flood_the_log() {
    let logs = Logs::capture();
    let app = Upstream::saying("200").cached(&Cache::default());
    for number in 0..100 {
        let fields = Vec::from_iter((0..20).map(|other| format!("x-{number}-{other}-{}: 1", "a".repeat(500))));
        app.send(&format!("GET / | {}", fields.join(" | "))).await;
    }
    assert_eq!((logs.count(WARNING), logs.count("name it in `key_header`")), (8, 8));
}

on_each! { [alone, redis]
    async fn values_that_come_once_fill_few_entries_and_a_popular_one_is_still_merged(fleet) {
        let (cache, upstream) = (fleet.cache().await, Upstream::saying("200"));
        let layer = CacheLayer::public(cache.clone()).ttl(HOUR);
        let app = upstream.behind(layer.clone());
        for number in 1..=500 {
            assert_eq!(app.text(&with_tenant(number)).await, number.to_string());
        }
        assert_eq!(cache.stats().entries(), 32);
        let popular = with_tenant("acme");
        assert_eq!(app.send(&popular).await.header("cache-status"), "http; fwd=miss; detail=split");
        let explanation = layer.explain(request(&popular).body(()).unwrap()).await.unwrap();
        assert_eq!(explanation.last_unstored.unwrap().reason, "split");
        assert_eq!(distinct_texts(&app.burst(&cache, &upstream, &[&*popular; 50]).await), 1);
        assert_eq!(app.texts(&[&popular, "GET /", "GET /"]).await, "502 503 503");
    }
}

#[tokio::test]
async fn values_that_repeat_are_limited_too_unless_their_header_is_declared() {
    for (is_declared, entries, warnings) in [(false, 256, 1), (true, 400, 0)] {
        let (cache, logs) = (Cache::default(), Logs::capture());
        let layer = CacheLayer::public(cache.clone()).ttl(HOUR);
        let app =
            Upstream::saying("200").behind(if is_declared { layer.key_header(name("x-tenant-id")) } else { layer });
        for number in 0..400 {
            app.texts(&[&*with_tenant(number); 2]).await;
        }
        assert_eq!((cache.stats().entries(), logs.count(WARNING)), (entries, warnings));
    }
}

#[cfg(feature = "paused-clock")]
#[tokio::test(start_paused = true)]
async fn an_entry_counts_against_the_limit_for_as_long_as_it_lives() {
    let app = Upstream::saying("200 | cache-control: max-age=7200").cached(&Cache::default());
    for number in 0..32 {
        app.send(&with_tenant(number)).await;
    }
    for (tenant, pause, status) in [("acme", 7_000, "detail=split"), ("globex", 300, "stored")] {
        advance(secs(pause)).await;
        assert_eq!(app.send(&with_tenant(tenant)).await.header("cache-status"), format!("http; fwd=miss; {status}"));
    }
}
