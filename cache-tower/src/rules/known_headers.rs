//! The request headers that the layers know, by their exact names.
//!
//! A name that is missing here costs its users their hits, until they add it with `ignore_header`. A name that is
//! wrongly listed as `Harmless` or `PerRequest` gives one caller another's answer. So those two lists must never have
//! a header that names a user, a tenant or a country, or that a service checks to let a caller in.

use http::HeaderName;

use super::roles::Role;

/// Every hit asks this for each of its headers. One `match` compiles to a jump on the name's length and a few
/// comparisons, with no hash and no allocation.
macro_rules! known_headers {
    ($($role:ident => [$($name:literal)*])*) => {
        pub(crate) fn role_of(name: &HeaderName) -> Role {
            match name.as_str() {
                $($($name)|* => Role::$role,)*
                _ => Role::Unknown,
            }
        }
    };
}

known_headers! {
    Harmless => [
        // HTTP itself. The host is in the key, and a request with a body is not cached.
        "host" "accept" "accept-charset" "accept-encoding" "connection" "content-length" "content-type" "date"
        "early-data" "expect" "http2-settings" "keep-alive" "max-forwards" "priority" "proxy-connection" "referer"
        "te" "transfer-encoding" "user-agent" "via"
        // Browsers: fetch metadata, prefetching, privacy signals and compression dictionaries.
        "sec-fetch-dest" "sec-fetch-mode" "sec-fetch-site" "sec-fetch-storage-access" "sec-fetch-user"
        "sec-purpose" "sec-speculation-tags" "purpose" "x-moz" "x-purpose" "service-worker"
        "service-worker-navigation-preload" "upgrade-insecure-requests" "dnt" "sec-gpc" "alt-used"
        "available-dictionary" "dictionary-id"
        // Client hints.
        "sec-ch-ua" "sec-ch-ua-arch" "sec-ch-ua-bitness" "sec-ch-ua-form-factors" "sec-ch-ua-full-version"
        "sec-ch-ua-full-version-list" "sec-ch-ua-mobile" "sec-ch-ua-model" "sec-ch-ua-platform"
        "sec-ch-ua-platform-version" "sec-ch-ua-wow64" "sec-ch-prefers-color-scheme"
        "sec-ch-prefers-reduced-motion" "sec-ch-prefers-reduced-transparency" "sec-ch-device-memory" "sec-ch-dpr"
        "sec-ch-viewport-height" "sec-ch-viewport-width" "sec-ch-width" "device-memory" "downlink" "dpr" "ect"
        "rtt" "save-data" "viewport-width" "width"
        // gRPC, gRPC-Web and Connect. The encodings are in the key.
        "grpc-accept-encoding" "grpc-encoding" "grpc-message-type" "grpc-previous-rpc-attempts" "grpc-timeout"
        "x-grpc-web" "x-user-agent" "x-accept-content-transfer-encoding" "x-accept-response-streaming"
        "connect-protocol-version" "connect-timeout-ms" "grpcgateway-accept" "grpcgateway-content-type"
        "grpcgateway-referer" "grpcgateway-user-agent"
        // Any proxy or CDN.
        "cdn-loop" "surrogate-capability" "x-forwarded-server" "x-forwarded-http-version" "x-forwarded-tlsversion"
        // Cloudflare, Fastly and Akamai.
        "cf-ew-via" "fastly-client" "fastly-ff" "fastly-orig-accept-encoding" "akamai-origin-hop"
        "x-akamai-config-log-detail"
        // CloudFront, and Amazon's load balancers.
        "cloudfront-is-android-viewer" "cloudfront-is-desktop-viewer" "cloudfront-is-ios-viewer"
        "cloudfront-is-mobile-viewer" "cloudfront-is-smarttv-viewer" "cloudfront-is-tablet-viewer"
        "cloudfront-viewer-asn" "cloudfront-viewer-header-count" "cloudfront-viewer-header-order"
        "cloudfront-viewer-http-version" "cloudfront-viewer-ja3-fingerprint" "cloudfront-viewer-ja4-fingerprint"
        "cloudfront-viewer-tls" "x-amzn-tls-cipher-suite" "x-amzn-tls-version"
        // Azure's Front Door and App Service.
        "x-azure-ja4-fingerprint" "x-azure-requestchain" "x-fd-healthprobe" "x-arr-ssl"
        "x-site-deployment-id" "was-default-hostname"
        // Envoy, Linkerd and Knative.
        "x-envoy-attempt-count" "x-envoy-decorator-operation" "x-envoy-expected-rq-timeout-ms"
        "x-envoy-force-trace" "x-envoy-hedge-on-per-try-timeout" "x-envoy-is-timeout-retry" "x-envoy-max-retries"
        "x-envoy-retriable-header-names" "x-envoy-retriable-status-codes" "x-envoy-retry-grpc-on"
        "x-envoy-retry-on" "x-envoy-upstream-alt-stat-name" "x-envoy-upstream-rq-per-try-timeout-ms"
        "x-envoy-upstream-rq-timeout-alt-response" "x-envoy-upstream-rq-timeout-ms"
        "x-envoy-upstream-stream-duration-ms"
        "l5d-dst-canonical" "k-proxy-request"
        // Fly.io, Railway, Render and Vercel. A region or an edge here is where the host took the request in.
        "fly-region" "x-railway-edge" "render-proxy-ttl" "x-vercel-ja4-digest"
    ]
    PerRequest => [
        // The client's address.
        "x-forwarded-for" "x-original-forwarded-for" "x-real-ip" "x-client-ip" "x-client-port"
        "x-cluster-client-ip" "client-ip" "true-client-ip" "cf-connecting-ip" "cf-connecting-ipv6"
        "cf-pseudo-ipv4" "cloudfront-viewer-address" "do-connecting-ip" "fastly-client-ip" "fastly-temp-xff"
        "fly-client-ip" "x-appengine-user-ip" "x-azure-clientip" "x-azure-socketip" "x-envoy-external-address"
        "x-nf-client-connection-ip" "x-vercel-forwarded-for" "x-vercel-proxied-for"
        // Request ids.
        "request-id" "correlation-id" "x-request-id" "x-correlation-id" "x-client-request-id"
        "x-ms-client-request-id" "postman-token" "amz-sdk-invocation-id" "amz-sdk-request" "akamai-grn" "cf-ray"
        "cf-request-id" "fly-request-id" "function-execution-id" "rndr-id" "x-amz-cf-id"
        "x-appengine-request-log-id" "x-appgw-trace-id" "x-arr-log-id" "x-azure-ref" "x-kong-request-id"
        "x-nf-request-id" "x-railway-request-id" "x-varnish" "x-vercel-id"
        // Timings, and what a host signs for each request.
        "connect-time" "total-route-time" "x-queue-start" "x-request-start" "x-timer" "x-vercel-proxy-signature"
        "x-vercel-proxy-signature-ts"
        // Traces: W3C, Zipkin, Jaeger, OpenTracing, OpenCensus, Envoy, Amazon, Google and Application Insights.
        "traceparent" "tracestate" "b3" "x-b3-flags" "x-b3-parentspanid" "x-b3-sampled" "x-b3-spanid"
        "x-b3-traceid" "uber-trace-id" "jaeger-debug-id" "ot-tracer-sampled" "ot-tracer-spanid"
        "ot-tracer-traceid" "x-ot-span-context" "grpc-trace-bin" "x-client-trace-id" "x-trace-id"
        "x-amzn-trace-id" "x-cloud-trace-context" "request-context"
        // Traces: Datadog, Dynatrace, Elastic, Instana, New Relic, Sentry and SkyWalking.
        "x-datadog-origin" "x-datadog-parent-id" "x-datadog-sampling-priority" "x-datadog-tags"
        "x-datadog-trace-id" "x-dynatrace" "x-dtpc" "elastic-apm-traceparent" "x-instana-l" "x-instana-s"
        "x-instana-t" "newrelic" "x-newrelic-id" "x-newrelic-transaction" "sentry-trace" "sw8" "sw8-x"
    ]
    Language => ["accept-language"]
    Baggage => ["baggage"]
    RequestedWith => ["x-requested-with"]
    Scheme => [
        "cf-visitor" "cloudfront-forwarded-proto" "fly-forwarded-proto" "x-appservice-proto"
        "x-forwarded-protocol" "x-scheme"
    ]
    OriginalTarget => [
        "disguised-host" "x-envoy-original-host" "x-envoy-original-path" "x-forwarded-uri" "x-original-host"
        "x-original-uri" "x-original-url" "x-waws-unencoded-url"
    ]
    Peer => ["x-forwarded-client-cert" "l5d-client-id"]
    Identity => [
        // oauth2-proxy, Authelia, authentik, Pomerium, Ory, Teleport, Tailscale and web servers.
        "x-forwarded-user" "x-forwarded-email" "x-forwarded-groups" "x-forwarded-preferred-username"
        "x-forwarded-access-token" "x-forwarded-authorization" "x-auth-request-user" "x-auth-request-email"
        "x-auth-request-groups" "x-auth-request-preferred-username" "x-auth-request-access-token" "remote-user"
        "remote-email" "remote-groups" "remote-name" "x-remote-user" "x-remote-group" "x-authentik-username"
        "x-authentik-uid" "x-authentik-email" "x-authentik-jwt" "x-pomerium-jwt-assertion"
        "x-pomerium-claim-email" "teleport-jwt-assertion" "tailscale-user-login" "x-webauth-user" "x-user"
        "x-user-id" "x-email"
        // Amazon, Azure, Cloudflare and Google.
        "x-amzn-oidc-accesstoken" "x-amzn-oidc-data" "x-amzn-oidc-identity" "x-amzn-ava-user-context"
        "x-ms-client-principal" "x-ms-client-principal-id" "x-ms-client-principal-name"
        "x-ms-token-aad-access-token" "x-ms-token-aad-id-token" "ocp-apim-subscription-key"
        "cf-access-authenticated-user-email" "cf-access-jwt-assertion" "cf-access-client-id"
        "x-goog-authenticated-user-email" "x-goog-authenticated-user-id" "x-goog-iap-jwt-assertion"
        "x-apigateway-api-userinfo" "x-endpoint-api-userinfo" "x-appengine-user-email" "x-appengine-user-id"
        // Kong, APISIX and Envoy.
        "x-consumer-id" "x-consumer-custom-id" "x-consumer-username" "x-credential-identifier"
        "x-authenticated-userid" "x-userinfo" "x-access-token" "x-id-token" "x-jwt-payload"
        // A client's certificate, from a proxy that ends TLS.
        "client-cert" "ssl-client-cert" "ssl-client-subject-dn" "x-ssl-client-cert" "x-client-cert"
        "x-forwarded-tls-client-cert" "x-forwarded-tls-client-cert-info" "x-amzn-mtls-clientcert"
        "x-amzn-mtls-clientcert-subject" "x-arr-clientcert"
    ]
    Authorization => ["authorization"]
    Cookie => ["cookie"]
    Credential => ["proxy-authorization" "x-api-key" "x-auth-token"]
    Forwarding => [
        "forwarded" "x-forwarded-host" "x-forwarded-port" "x-forwarded-prefix" "x-forwarded-proto"
        "x-forwarded-scheme"
    ]
    Origin => ["origin"]
    Range => ["range" "if-range"]
    Condition => ["if-modified-since" "if-none-match"]
    Directive => ["cache-control" "pragma"]
    Upgrade => ["upgrade"]
    ForOrigin => [
        "if-match" "if-unmodified-since" "x-http-method" "x-http-method-override" "x-method-override"
    ]
}
