//! The store on real servers.

use std::time::{Duration, Instant};

use cache_core::store::{Store as _, Swap, conformance};
use cache_core::{Cache, Connection, Named, Policy};
use cache_memcached::Store;
use test_servers::{Memcached, Redis};

const HOUR: Duration = Duration::from_secs(3600);

async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(30);
    while !holds().await {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

struct Pod(Cache, Named<u32, String>);

impl Pod {
    async fn on(url: &str) -> Self {
        let cache =
            Cache::builder().store(Store::new(url).unwrap()).store_timeout(Duration::from_secs(10)).build().unwrap();
        eventually("it has tried to connect", async || *cache.health().connection() != Connection::Connecting).await;
        let texts = cache.named("text", Policy::new(HOUR).sync()).tags(|key| [format!("text:{key}")]);
        Self(cache, texts)
    }

    async fn get(&self, key: u32, loaded: &str) -> String {
        let loaded = loaded.to_owned();
        self.1.get_or_load(&key, || async { anyhow::Ok(loaded) }).await.unwrap()
    }

    fn is_connected(&self) -> bool {
        *self.0.health().connection() == Connection::Connected
    }
}

fn url_of(servers: &[&Memcached]) -> String {
    Vec::from_iter(servers.iter().map(|server| server.url())).join(",")
}

fn insert(key: &str, bytes: Vec<u8>) -> [Swap; 1] {
    [Swap::Insert { key: key.into(), bytes, ttl: HOUR }]
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Memcached: tests/full servers"]
async fn it_conforms_on_one_server_and_on_three() {
    let servers = [(); 3].map(|()| Memcached::start());
    for url in [servers[0].url(), url_of(&servers.each_ref())] {
        conformance::check(Store::new(url).unwrap()).await.unwrap();
    }
    assert!(servers.iter().all(|server| server.stat("curr_items") > 800));
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn a_token_from_before_a_restart_replaces_nothing() {
    let mut server = Memcached::start();
    let token = async |server: &Memcached| {
        let store = Store::new(server.url()).unwrap();
        store.swap(&insert("key", vec![])).await.unwrap();
        store.read(&["key".into()]).await.unwrap().records.remove(0).unwrap().token
    };
    let old = token(&server).await;
    server.restart();
    assert_eq!(token(&server).await as u32, old as u32, "the server's own numbers repeat");
    let replace = Swap::Replace { key: "key".into(), token: old, bytes: vec![], ttl: HOUR };
    assert_eq!(Store::new(server.url()).unwrap().swap(&[replace]).await.unwrap(), [false]);
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn a_server_that_comes_back_with_its_items_brings_back_no_invalidated_value() {
    let (first, second) = (Memcached::start(), Memcached::start());
    let (url, reversed) = (url_of(&[&first, &second]), url_of(&[&second, &first]));
    let writer =
        Cache::builder().store(Store::new(&url).unwrap()).store_timeout(Duration::from_millis(500)).build().unwrap();
    let filler = Pod::on(&url).await;
    for key in 0..40 {
        filler.get(key, "old").await;
    }
    assert_eq!(Pod::on(&reversed).await.get(0, "new").await, "old");

    second.process.pause();
    assert!(writer.invalidate_tags((0..40).map(|key| format!("text:{key}"))).await.is_err());
    second.process.resume();
    eventually("the invalidations arrive", async || filler.get(39, "new").await == "new").await;
    eventually("all of them have", async || writer.invalidate_tag("other").await.is_ok()).await;
    let reader = Pod::on(&reversed).await;
    for key in 0..40 {
        assert_eq!(reader.get(key, "new").await, "new");
    }
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn while_one_server_is_down_every_call_fails() {
    let (first, mut second) = (Memcached::start(), Memcached::start());
    let store = Store::new(url_of(&[&first, &second])).unwrap();
    let keys = Vec::from_iter((0..40).map(|key| key.to_string()));
    store.read(&keys).await.unwrap();
    second.process.kill();
    assert!(store.read(&keys).await.is_err());
    for key in keys.chunks(1) {
        assert!(store.read(key).await.unwrap_err().to_string().contains(&second.port.to_string()));
    }
    second.restart();
    store.read(&keys).await.unwrap();
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn evictions_are_misses_and_a_value_that_is_too_large_stays_in_its_pod() {
    let server = Memcached::with(&["-m", "8"]);
    let (pod, other) = (Pod::on(&server.url()).await, Pod::on(&server.url()).await);
    let mut random = fastrand::Rng::with_seed(0);
    let mut noise = |length| String::from_iter((0..length).map(|_| random.alphanumeric()));

    let large = noise(1_100_000);
    pod.get(0, &large).await;
    assert!(pod.get(0, "lost").await == large && other.get(0, "its own").await == "its own" && pod.is_connected());
    let compressible = "words ".repeat(1_000_000);
    pod.get(1, &compressible).await;
    assert!(other.get(1, "its own").await == compressible);

    for key in 2..400 {
        pod.get(key, &format!("old {}", noise(50_000))).await;
    }
    assert!(server.stat("evictions") > 100);
    pod.0.invalidate_tags((2..400).map(|key| format!("text:{key}"))).await.unwrap();
    for key in 2..400 {
        assert_eq!(other.get(key, "new").await, "new");
    }
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn a_record_that_is_too_large_leaves_the_one_that_is_there() {
    let server = Memcached::with(&["-I", "2m"]);
    let store = Store::new(server.url()).unwrap();
    assert_eq!(store.swap(&insert("key", vec![1; (2 << 20) - 400])).await.unwrap(), [true]);
    assert!(store.swap(&insert("key", vec![2; 2 << 20])).await.is_err());
    assert!(store.swap(&insert("a b\r\nflush_all", vec![])).await.is_err());
    assert!(store.read(&["key".into()]).await.unwrap().records[0].is_some());
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn a_server_that_is_set_up_wrongly_is_named_and_the_pod_is_not_ready() {
    let directory = tempfile::tempdir().unwrap();
    let users = directory.path().join("users");
    std::fs::write(&users, "shop:hunter2\n").unwrap();
    let (locked, without_cas, redis) =
        (Memcached::with(&["-Y", users.to_str().unwrap()]), Memcached::with(&["-C"]), Redis::start());
    let login = |login: &str| locked.url().replace("//", &format!("//{login}@"));
    assert!(Pod::on(&login("shop:hunter2")).await.is_connected());
    for (url, cause) in [
        (locked.url(), "password"),
        (login("shop:hunter3"), "password"),
        (without_cas.url(), "-C"),
        (format!("memcached://127.0.0.1:{}", redis.port), "not Memcached"),
    ] {
        let pod = Pod::on(&url).await;
        assert_eq!(pod.get(1, "loaded").await, "loaded");
        let is_denied = |it: &Connection| matches!(it, Connection::Denied { reason, .. } if reason.contains(cause) && !reason.contains("hunter"));
        eventually(cause, async || is_denied(pod.0.health().connection())).await;
    }
}

#[cfg(feature = "tls")]
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Memcached: tests/full servers"]
async fn tls_checks_the_authority_and_the_name() {
    let directory = tempfile::tempdir().unwrap();
    let [ours, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let files = [("ours", ours.cert.pem()), ("key", ours.signing_key.serialize_pem()), ("other", other.cert.pem())];
    let [ours, key, other] = files.map(|(name, pem)| {
        std::fs::write(directory.path().join(name), pem).unwrap();
        directory.path().join(name).display().to_string()
    });
    let server = Memcached::with(&["-Z", "-o", &format!("ssl_chain_cert={ours},ssl_key={key}")]);
    let store =
        |host: &str, roots: &str| Store::new(format!("memcacheds://{host}:{}?cacert={roots}", server.port)).unwrap();
    conformance::check(store("localhost", &ours)).await.unwrap();
    for refused in [store("localhost", &other), store("127.0.0.1", &ours)] {
        assert!(refused.read(&[]).await.unwrap_err().to_string().contains("certificate"));
    }
    assert!(Store::new(server.url()).unwrap().read(&[]).await.is_err());
}

#[tokio::test]
#[ignore = "needs Memcached: tests/full servers"]
async fn an_address_that_leads_to_several_servers_is_refused() {
    is_refused_behind_a_balancer(|connection| connection % 2).await;
    is_refused_behind_a_balancer(|connection| connection.min(1)).await;
}

/// `choose` gives one of two servers for each connection's number.
async fn is_refused_behind_a_balancer(choose: fn(usize) -> usize) {
    let servers = [Memcached::start(), Memcached::start()];
    let balancer = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let store = Store::new(format!("memcached://{}", balancer.local_addr().unwrap())).unwrap();
    let ports = servers.each_ref().map(|server| server.port);
    tokio::spawn(async move {
        for port in (0..).map(|connection| ports[choose(connection)]) {
            let (mut client, _) = balancer.accept().await.unwrap();
            let mut server = tokio::net::TcpStream::connect(("127.0.0.1", port)).await.unwrap();
            tokio::spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut server).await });
        }
    });
    let keys = ["key".to_owned()];
    store.read(&keys).await.unwrap();
    let is_refused = async || {
        let reads = futures_util::future::join_all((0..8).map(|_| store.read(&keys))).await;
        reads.iter().all(|read| read.as_ref().is_err_and(|error| error.to_string().contains("several servers")))
    };
    eventually("it is refused", is_refused).await;
}
