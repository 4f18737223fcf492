use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use axum::Router;
use axum::extract::Request;
use axum::response::{AppendHeaders, IntoResponse};
use axum::routing::{any, get};
use cache_core::Cache;
use cache_tower::CacheLayer;
use futures_util::future::join_all;
use http::StatusCode;
use hyper_util::rt::TokioIo;
use test_servers::{Redis, free_port};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::pod::{Pod, until_total};

const PROXY: &str = env!("CARGO_BIN_EXE_proxy");
const CACHEABLE: [(&str, &str); 1] = [("cache-control", "max-age=600")];

async fn upstream(routes: Router) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let option = format!("--upstream http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    option
}

#[tokio::test(flavor = "multi_thread")]
async fn four_proxies_with_200_clients_each_send_one_request_upstream() {
    rlimit::increase_nofile_limit(u64::MAX).unwrap();
    let (redis, gate, requests) = (Redis::start(), Arc::new(Semaphore::new(0)), Arc::new(AtomicUsize::new(0)));
    let (opened, seen) = (Arc::clone(&gate), Arc::clone(&requests));
    let origin = get(async move || {
        let number = seen.fetch_add(1, SeqCst) + 1;
        _ = opened.acquire().await;
        (CACHEABLE, format!("answer {number}"))
    });
    let options = format!("{} --store {}", upstream(Router::new().route("/cold", origin)).await, redis.url());
    let pods = [(); 4].map(|()| Pod::start(PROXY, &options));

    let clients = join_all(pods.iter().flat_map(|pod| (0..200).map(|_| pod.get("/cold"))));
    let (answers, ()) = tokio::join!(clients, async {
        until_total(&pods, "cache_misses_total", 800.0).await;
        until_total(&pods, "redis_lock_contended_total", 3.0).await;
        gate.close();
    });
    assert!(answers.iter().all(|answer| answer.status() == 200 && answer.body() == "answer 1"));
    assert_eq!(requests.load(SeqCst), 1);
}

#[tokio::test(flavor = "multi_thread")]
async fn methods_statuses_and_end_to_end_fields_are_forwarded() {
    let echo = any(async |request: Request| {
        let (head, body) = request.into_parts();
        let mut fields = Vec::from_iter(head.headers.iter().map(|(name, value)| format!("{name}={value:?}")));
        fields.sort();
        let body = axum::body::to_bytes(body, 64).await.unwrap();
        let sent = [("set-cookie", "a=1"), ("set-cookie", "b=2"), ("connection", "x-hop"), ("x-hop", "1")];
        (
            StatusCode::IM_A_TEAPOT,
            AppendHeaders(sent),
            format!("{} {} {} {body:?}", head.method, head.uri, fields.join(" ")),
        )
    });
    let pod = Pod::start(PROXY, &upstream(Router::new().fallback(echo)).await);
    let fields = [("x-twice", "1"), ("x-twice", "2"), ("connection", "X-Hop"), ("x-hop", "1")];
    for method in ["GET", "POST", "PUT", "DELETE", "OPTIONS", "M-SEARCH"] {
        let answer = pod.send(&format!("{method} /a%20b/../c?d=%2F"), &fields, "text").await;
        let fields = r#"content-length="4" host="shop.example" x-twice="1" x-twice="2""#;
        assert_eq!(*answer.body(), format!(r#"{method} /a%20b/../c?d=%2F {fields} b"text""#));
        assert_eq!(answer.status(), 418);
        assert_eq!(Vec::from_iter(answer.headers().get_all("set-cookie")), ["a=1", "b=2"]);
        assert!(!answer.headers().contains_key("x-hop"));
    }
    assert_eq!(*pod.get("/metrics").await.body(), r#"GET /metrics host="shop.example" b"""#);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_proxy_and_a_caching_server_on_one_redis_do_not_wait_for_each_other() {
    let redis = Redis::start();
    let cache = Cache::builder().redis(redis.url()).namespace("proxy").build().unwrap();
    let routes = Router::new().route("/", get(async || (CACHEABLE, "text"))).layer(CacheLayer::public(cache));
    let pod = Pod::start(PROXY, &format!("{} --store {}", upstream(routes).await, redis.url()));
    let answer = tokio::time::timeout(std::time::Duration::from_secs(30), pod.get("/")).await.unwrap();
    assert_eq!(answer.body(), "text");
    test_servers::wait_for("both have stored it", || redis.keys("*:value").len() == 2);
}

#[cfg(target_os = "linux")]
#[tokio::test(flavor = "multi_thread")]
async fn endless_query_strings_on_a_large_response_leave_memory_flat() {
    let megabyte = bytes::Bytes::from(vec![b'x'; 1 << 20]);
    let pod = Pod::start(PROXY, &upstream(Router::new().route("/", get(async || (CACHEABLE, megabyte)))).await);
    let mut resident_mib = Vec::new();
    for round in 0..3 {
        for number in 0..400 {
            assert_eq!(pod.get(&format!("/?{round}-{number}")).await.body().len(), 1 << 20);
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", pod.process.0.id())).unwrap();
        let kib = status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim().strip_suffix(" kB")).unwrap();
        resident_mib.push(kib.parse::<u64>().unwrap() / 1024);
    }
    println!("resident MiB: {resident_mib:?}");
    // Twice the budget, since the allocator keeps what each thread has freed.
    assert!(resident_mib[0] > 200 && resident_mib[2] < 2 * 256 + 64, "{resident_mib:?}");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_dead_upstream_is_a_502_and_a_bad_flag_names_its_cause() {
    let answer = Pod::start(PROXY, &format!("--upstream 127.0.0.1:{}", free_port())).get("/").await;
    assert!(answer.status() == 502 && answer.body().contains("refused"), "{answer:?}");
    for (upstream, cause) in [("ftp://127.0.0.1:9", "http and https only"), ("http://127.0.0.1:9/api", "no path")] {
        let output = Command::new(PROXY).args(["--upstream", upstream]).output().unwrap();
        assert!(!output.status.success() && String::from_utf8_lossy(&output.stderr).contains(cause));
    }
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs curl: tests/full servers"]
async fn curl_gets_the_right_bytes_for_a_range_and_resumes_a_download() {
    // The second is past the largest body that is stored.
    for (length, expected_requests) in [(3_000_000, 1), (9_000_000, 3)] {
        let file = bytes::Bytes::from_iter((0..length).map(|place: u32| (place % 251) as u8));
        let requests = Arc::new(AtomicUsize::new(0));
        let (served, seen) = (file.clone(), Arc::clone(&requests));
        let download = get(async move |request: Request| {
            seen.fetch_add(1, SeqCst);
            let range =
                request.headers().get("range").map(|range| range.to_str().unwrap()["bytes=".len()..].to_owned());
            let Some(range) = range else { return (CACHEABLE, served).into_response() };
            let start = match range.split_once('-').unwrap() {
                ("", suffix) => length - suffix.parse::<u32>().unwrap(),
                (start, _) => start.parse().unwrap(),
            };
            let content_range = [("content-range", format!("bytes {start}-{}/{length}", length - 1))];
            (StatusCode::PARTIAL_CONTENT, content_range, served.slice(start as usize..)).into_response()
        });
        let pod = Pod::start(PROXY, &upstream(Router::new().route("/file", download)).await);
        let directory = tempfile::tempdir().unwrap();
        let path = directory.path().join("file");
        let curl = |options: &[&str]| {
            let mut curl = Command::new("curl");
            curl.args(["-sSf", "--noproxy", "*", "-o"])
                .arg(&path)
                .args(options)
                .arg(format!("http://{}/file", pod.address));
            assert!(tokio::task::block_in_place(|| curl.status()).unwrap().success(), "{options:?}");
            std::fs::read(&path).unwrap()
        };
        assert!(curl(&["-r", "1000-1999"]) == file[1000..2000]);
        assert!(curl(&["-r", "-77"]) == file[file.len() - 77..]);
        std::fs::write(&path, &file[..1_234_567]).unwrap();
        assert!(curl(&["-C", "-"]) == file);
        assert_eq!(requests.load(SeqCst), expected_requests);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn flags_set_the_layers_options() {
    let page = get(async |request: Request| ([("surrogate-key", "news"), ("x-node", "7")], request.uri().to_string()));
    let flags = "--ttl 1h --generate-etags --response-tags --hide-response-tags --ignore-query utm_*,ref --per-request-header X-Node";
    let redis = Redis::start();
    let pod = Pod::start(
        PROXY,
        &format!("{} {flags} --store {}", upstream(Router::new().route("/", page)).await, redis.url()),
    );
    let first = pod.get("/?utm_source=a&ref=b").await;
    assert_eq!((first.body().as_str(), first.headers().get("surrogate-key")), ("/", None));
    let second = pod.send("GET /", &[("if-none-match", first.headers()["etag"].to_str().unwrap())], "").await;
    assert_eq!((second.status().as_u16(), second.headers().get("x-node")), (304, None));

    let cache = Cache::builder().redis(redis.url()).namespace("proxy").build().unwrap();
    cache.invalidate_tag("news").await.unwrap();
    let reloaded = async { while !pod.get("/").await.headers().contains_key("x-node") {} };
    tokio::time::timeout(std::time::Duration::from_secs(30), reloaded).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_https_upstream_is_used_only_if_its_certificate_is_trusted() {
    let identity = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
    let key = rustls::pki_types::PrivateKeyDer::Pkcs8(identity.signing_key.serialize_der().into());
    let config = rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().unwrap();
    let config = config.with_no_client_auth().with_single_cert(vec![identity.cert.der().clone()], key);
    let acceptor = tokio_rustls::TlsAcceptor::from(Arc::new(config.unwrap()));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let host = format!("localhost:{}", listener.local_addr().unwrap().port());
    tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            let Ok(socket) = acceptor.accept(socket).await else { continue };
            let echo_host = hyper::service::service_fn(async |request: http::Request<hyper::body::Incoming>| {
                request.headers()["host"].to_str().map(|host| http::Response::new(host.to_owned()))
            });
            tokio::spawn(hyper::server::conn::http1::Builder::new().serve_connection(TokioIo::new(socket), echo_host));
        }
    });
    let authority = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&authority, identity.cert.pem()).unwrap();

    let refused = Pod::start(PROXY, &format!("--upstream https://{host}")).get("/").await;
    assert!(refused.status() == 502 && refused.body().contains("certificate"), "{refused:?}");
    let trusting = format!("--upstream HTTPS://{host}/ --upstream-ca {}", authority.path().display());
    assert_eq!(Pod::start(PROXY, &trusting).get("/").await.body(), "shop.example");
    assert_eq!(*Pod::start(PROXY, &format!("{trusting} --rewrite-host")).get("/").await.body(), host);
}
