//! Ordinary clients share one entry, whatever lies between them and the service.
//!
//! Each list has the headers that its software adds. A `#` stands for a number that differs from request to request.

use super::*;

const CLIENTS: [(&str, &str); 11] = [
    (
        "Chrome",
        r#"accept: text/html,*/*;q=0.8 | accept-encoding: gzip, deflate, br, zstd | accept-language: en-US,en;q=0.9
        | cache-control: max-age=0 | priority: u=0, i | referer: https://search.test/# | user-agent: Chrome/#
        | sec-ch-ua: "Chromium";v="140" | sec-ch-ua-mobile: ?0 | sec-ch-ua-platform: "Linux" | sec-fetch-dest: document
        | sec-fetch-mode: navigate | sec-fetch-site: cross-site | sec-fetch-user: ?1 | upgrade-insecure-requests: 1
        | sec-fetch-storage-access: active"#,
    ),
    (
        "Chrome, prefetching for a site that asks for hints",
        r##"purpose: prefetch | sec-purpose: prefetch;prerender | sec-speculation-tags: null | save-data: on | dpr: #
        | sec-ch-ua-arch: "x86" | sec-ch-ua-full-version-list: "Chromium";v="#" | sec-ch-ua-model: "Pixel #" | rtt: #
        | sec-ch-ua-platform-version: "#" | sec-ch-prefers-color-scheme: dark | device-memory: 8 | viewport-width: #
        | downlink: # | ect: 4g | available-dictionary: :#:"##,
    ),
    (
        "Firefox",
        "accept: text/html | accept-language: de,en;q=0.5 | connection: keep-alive | dnt: 1 | sec-gpc: 1 | te: trailers
        | alt-used: shop.test | pragma: no-cache | cache-control: no-cache | x-moz: prefetch | user-agent: Firefox/#",
    ),
    ("Safari", "accept: */* | sec-fetch-dest: empty | sec-fetch-mode: cors | priority: u=3, i | if-none-match: \"#\""),
    ("Android's WebView", "x-requested-with: com.example.app# | sec-ch-ua-mobile: ?1 | user-agent: wv/#"),
    ("curl", "accept: */* | user-agent: curl/8.# | proxy-connection: Keep-Alive"),
    ("Node's fetch", "accept-language: * | sec-fetch-mode: cors | content-type: application/json | user-agent: node"),
    (
        "Java's HttpClient",
        "connection: Upgrade, HTTP2-Settings | upgrade: h2c | http2-settings: AAE# | content-length: 0",
    ),
    ("Apache's HttpClient", "connection: Upgrade | upgrade: TLS/1.2 | accept-encoding: gzip, x-gzip, deflate"),
    ("Ktor", "accept-charset: UTF-8 | user-agent: ktor-client"),
    ("Postman", "postman-token: # | user-agent: PostmanRuntime/7.# | connection: keep-alive"),
];

/// Each also adds `X-Forwarded-For` and `X-Forwarded-Proto`.
const INTERMEDIARIES: [(&str, &str); 21] = [
    (
        "Cloudflare",
        r#"cf-ray: #-FRA | cf-connecting-ip: 192.0.2.# | cf-connecting-ipv6: 2001:db8::# | true-client-ip: 192.0.2.#
        | cf-visitor: {"scheme":"https"} | cdn-loop: cloudflare; loops=1 | cf-ew-via: 15 | cf-pseudo-ipv4: 240.0.0.#"#,
    ),
    (
        "CloudFront",
        "x-amz-cf-id: # | via: 2.0 #.cloudfront.net (CloudFront) | cloudfront-forwarded-proto: https
        | cloudfront-viewer-address: 192.0.2.1:# | cloudfront-viewer-asn: # | cloudfront-viewer-tls: TLSv1.3:#
        | cloudfront-viewer-ja3-fingerprint: # | cloudfront-viewer-ja4-fingerprint: # | cloudfront-is-mobile-viewer: true
        | cloudfront-is-desktop-viewer: false | cloudfront-viewer-http-version: 2.0",
    ),
    ("Akamai", "true-client-ip: 192.0.2.# | akamai-origin-hop: 2 | x-akamai-config-log-detail: true | via: 1.1 v1-#"),
    ("Azure Application Gateway", "x-appgw-trace-id: # | x-original-host: shop.test | x-original-url: /p?a=1"),
    (
        "Azure App Service",
        "client-ip: 192.0.2.1:# | x-client-ip: 192.0.2.# | x-client-port: # | x-arr-log-id: # | x-arr-ssl: 2048
        | disguised-host: shop.test | was-default-hostname: shop.azure.test | x-site-deployment-id: shop | max-forwards: 9
        | x-appservice-proto: https | x-forwarded-tlsversion: 1.3 | x-original-url: /p?a=1 | x-waws-unencoded-url: /p?a=1",
    ),
    ("Amazon's load balancer", "x-amzn-trace-id: Root=1-# | x-amzn-tls-version: TLSv1.3 | x-amzn-tls-cipher-suite: #"),
    ("Google's load balancer", "via: 1.1 google | x-cloud-trace-context: #/1;o=1 | traceparent: 00-#-01"),
    ("ingress-nginx", "x-request-id: # | x-real-ip: 192.0.2.# | x-scheme: https | x-original-forwarded-for: 192.0.2.#"),
    ("Traefik", "x-real-ip: 192.0.2.# | x-forwarded-server: traefik-#"),
    ("Varnish", "x-varnish: # | via: 1.1 varnish-# | surrogate-capability: edge=ESI/1.0"),
    ("Kong", "x-kong-request-id: # | x-real-ip: 192.0.2.#"),
    (
        "Envoy",
        "x-request-id: # | x-envoy-external-address: 192.0.2.# | x-envoy-expected-rq-timeout-ms: # | x-client-trace-id: #
        | x-envoy-attempt-count: # | x-envoy-is-timeout-retry: true | x-envoy-original-path: /p?a=1
        | x-envoy-decorator-operation: shop:80/*",
    ),
    ("Heroku", "x-request-id: # | x-request-start: # | via: 1.1 vegur | connect-time: # | total-route-time: #"),
    ("Render", "rndr-id: # | render-proxy-ttl: 4 | x-request-start: # | true-client-ip: 192.0.2.# | cf-ray: #"),
    ("Railway", "x-railway-request-id: # | x-railway-edge: edge# | x-request-start: # | x-real-ip: 192.0.2.#"),
    ("Zipkin", "b3: #-1 | x-b3-traceid: # | x-b3-spanid: # | x-b3-parentspanid: # | x-b3-sampled: 1 | x-b3-flags: 0"),
    ("OpenTelemetry and Jaeger", "traceparent: 00-#-01 | tracestate: vendor=# | uber-trace-id: #:1:0:1"),
    (
        "Datadog",
        "x-datadog-trace-id: # | x-datadog-parent-id: # | x-datadog-sampling-priority: 1 | x-datadog-origin: rum
        | x-datadog-tags: _dd.p.tid=#",
    ),
    ("Sentry", "sentry-trace: #-1 | baggage: sentry-environment=live,sentry-trace_id=#, sentry-sample_rand=0.#"),
    ("New Relic", "newrelic: # | x-newrelic-id: # | x-newrelic-transaction: #"),
    ("Application Insights", "request-id: #.1 | request-context: appId=cid-v1:#"),
];

/// These also add headers that are in the key, with values that are the same for every client.
const WITH_CONSTANTS: [(&str, &str); 6] = [
    (
        "Azure Front Door",
        "via: 1.1 Azure | x-azure-clientip: 192.0.2.# | x-azure-socketip: 192.0.2.# | x-azure-ref: #
        | x-azure-requestchain: hops=1 | x-azure-fdid: 55ce4ed1 | x-azure-ja4-fingerprint: #",
    ),
    (
        "Fastly",
        "fastly-client-ip: 192.0.2.# | fastly-ff: #!FRA | fastly-ssl: 1 | fastly-client: 1 | fastly-temp-xff: 192.0.2.#
        | fastly-orig-accept-encoding: br# | x-timer: S# | x-varnish: # | x-forwarded-server: cache-fra# | cdn-loop: Fastly
        | x-forwarded-host: shop.test",
    ),
    (
        "Fly.io",
        "fly-client-ip: 192.0.2.# | fly-request-id: # | fly-region: r# | fly-forwarded-port: 443 | x-forwarded-ssl: on
        | x-forwarded-port: 443 | via: 2 fly.io | x-request-start: t=#",
    ),
    (
        "Vercel",
        "x-vercel-id: fra1::# | x-vercel-forwarded-for: 192.0.2.# | x-vercel-proxied-for: 192.0.2.#
        | x-vercel-deployment-url: shop.vercel.test | x-vercel-ja4-digest: # | x-vercel-proxy-signature: Bearer #
        | x-vercel-proxy-signature-ts: # | forwarded: for=192.0.2.#;host=shop.test;proto=https;sig=#;exp=#",
    ),
    ("Istio", "x-forwarded-client-cert: URI=spiffe://mesh/ns/edge/sa/gateway | x-request-id: # | x-b3-traceid: #"),
    ("Linkerd", "l5d-client-id: gateway.edge.serviceaccount | l5d-dst-canonical: shop.svc:80"),
];

fn asking(client: &str, intermediary: &str, number: usize) -> String {
    format!("GET /p?a=1 | {client} | {intermediary} | x-forwarded-proto: https | x-forwarded-for: 192.0.2.#")
        .replace('#', &number.to_string())
}

#[tokio::test]
async fn every_client_through_every_intermediary_gets_the_one_entry() {
    let logs = Logs::capture();
    let app = Upstream::saying("200").cached(&Cache::default());
    app.send(&asking("", "", 0)).await;
    for (client, own) in CLIENTS {
        for (number, (intermediary, added)) in INTERMEDIARIES.into_iter().enumerate() {
            assert_eq!(app.text(&asking(own, added, number)).await, "1", "{client} through {intermediary}");
        }
    }
    assert_eq!(logs.count("WARN"), 0);
}

#[tokio::test]
async fn headers_that_are_the_same_for_every_client_split_nothing_and_are_not_warned_of() {
    let logs = Logs::capture();
    for (intermediary, added) in WITH_CONSTANTS {
        let upstream = Upstream::saying("200 | cache-control: max-age=60");
        for app in [upstream.cached(&Cache::default()), upstream.proxied()] {
            let first = app.text(&asking("", added, 99)).await;
            for (number, (client, own)) in CLIENTS.into_iter().enumerate() {
                assert_eq!(app.text(&asking(own, added, number)).await, first, "{client} through {intermediary}");
            }
        }
    }
    assert_eq!(logs.count("WARN"), 0);
}

#[tokio::test]
async fn a_harmless_header_reaches_the_handler_splits_by_vary_and_is_not_replayed_from_an_echo() {
    let upstream = Upstream::scripted(|head, number| {
        let address = head.headers["cf-connecting-ip"].to_str().unwrap();
        response(&format!("200 | vary: sec-ch-ua-mobile | cf-connecting-ip: {address}"), number)
    });
    let app = upstream.cached(&Cache::default());
    let mut seen = Vec::new();
    for (is_mobile, address) in [(0, "a"), (0, "b"), (1, "c")] {
        let reply = app.send(&format!("GET / | sec-ch-ua-mobile: ?{is_mobile} | cf-connecting-ip: {address}")).await;
        seen.push(format!("{}{}", reply.text, reply.header("cf-connecting-ip")));
    }
    assert_eq!(seen, ["1a", "1", "2c"]);
}

#[tokio::test]
async fn harmless_headers_cost_a_hit_no_allocation() {
    let mut service = CacheLayer::public(Cache::default()).ttl(HOUR).layer(Upstream::saying("200").service());
    let build = |head: &str| request(head).body(Body::empty()).unwrap();
    let (bare, dressed) = (asking("", "", 1), asking(CLIENTS[0].1, INTERMEDIARIES[0].1, 1));
    service.clone().oneshot(build(&bare)).await.unwrap();
    // The least of several, since a hit builds its fields anew once a second.
    let mut allocations = |head: &str| {
        let once = |request| allocation_counter::measure(|| drop(tower::Service::call(&mut service, request)));
        [(); 5].map(|()| build(head)).map(once).map(|info| info.count_total).into_iter().min()
    };
    assert_eq!(allocations(&dressed.replace("| cache-control: max-age=0", "")), allocations(&bare));
}
