//! The program, against pods that run in this process.

use std::convert::Infallible;
use std::process::Stdio;
use std::time::Duration;

use cache_core::{Cache, CacheBuilder, Policy};
use cache_tower::CacheLayer;
use http::{Request, Response};
use serde_json::{Value, json};
use test_servers::{Cluster, Flow, Postgres, Proxy, Redis, Sentinel};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};
use tower::{Layer, ServiceExt, service_fn};

const HOUR: Duration = Duration::from_secs(3600);

struct Ctl {
    store: String,
}

struct Ended {
    status: i32,
    out: String,
    err: String,
}

impl Ctl {
    fn spawn(&self, arguments: &str) -> Child {
        let mut command = Command::new(env!("CARGO_BIN_EXE_cachectl"));
        command.env_clear().env("CACHE_STORE", &self.store).args(arguments.split(' ')).kill_on_drop(true);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
    }

    async fn answer(&self, arguments: &str, input: &str) -> Ended {
        let mut child = self.spawn(arguments);
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        let output = child.wait_with_output().await.unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { status: output.status.code().unwrap(), out, err }
    }

    async fn run(&self, arguments: &str) -> Ended {
        self.answer(arguments, "").await
    }

    async fn json(&self, arguments: &str) -> Value {
        let ended = self.run(&format!("{arguments} --json --timeout 20s")).await;
        assert_eq!(ended.status, 0, "{arguments}: {}{}", ended.out, ended.err);
        serde_json::from_str(&ended.out).unwrap()
    }
}

/// Returns once the pod is listed.
async fn pod(builder: CacheBuilder, name: &str) -> Cache {
    let cache = builder.pod_name(name).store_timeout(Duration::from_secs(10)).build().unwrap();
    cache.fleet().survey().await.unwrap();
    cache
}

async fn is_hit(cache: &Cache) -> bool {
    let titles = cache.named::<u64, u64>("shop::title", Policy::new(HOUR)).tags(|id| [format!("product:{id}")]);
    let before = cache.stats().of("shop::title").hits;
    titles.get_or_load(&1, async || anyhow::Ok(1)).await.unwrap();
    cache.stats().of("shop::title").hits > before
}

async fn sees_and_steers(builder: CacheBuilder, store: String, flags: &str) {
    let (cache, ctl) = (pod(builder, "web-1").await, Ctl { store });
    let json = async |command: &str| ctl.json(&format!("{command}{flags}")).await;
    assert_eq!([is_hit(&cache).await, is_hit(&cache).await], [false, true]);

    let pods = json("pods").await;
    let listed = &pods["pods"][0];
    assert_eq!([&listed["name"], &listed["release"]], ["web-1", env!("CARGO_PKG_VERSION")]);
    let stats = json("stats").await;
    let row = &stats["names"][0];
    assert_eq!(
        [&row["name"], &row["hit_ratio"], &row["loads_started"]],
        [&json!("shop::title"), &json!(0.5), &json!(1)]
    );
    assert_eq!(json("purge tag product:1").await["confirmed"], 1);
    assert_eq!([is_hit(&cache).await, is_hit(&cache).await], [false, true]);
    json("off").await;
    assert!(!is_hit(&cache).await);
    assert!(
        json("doctor").await["findings"].as_array().unwrap().iter().any(|it| it["detail"] == "the whole cache: off")
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_on_redis() {
    let redis = Redis::start();
    sees_and_steers(Cache::builder().redis(redis.url()).namespace("shop"), redis.url(), " -n shop").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_on_a_cluster() {
    let cluster = Cluster::start();
    sees_and_steers(Cache::builder().redis_cluster(cluster.urls()), cluster.urls().join(","), " --cluster").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_through_sentinels() {
    let group = Sentinel::start();
    let url = group.sentinel.url();
    let flags = format!(" --sentinel {}", Sentinel::SERVICE);
    sees_and_steers(Cache::builder().redis_sentinel([&url], Sentinel::SERVICE), url.clone(), &flags).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_on_postgres() {
    let postgres = Postgres::start();
    assert_eq!(Ctl { store: postgres.url() }.run("pods").await.status, 1);
    assert_eq!(postgres.run("SELECT to_regclass('cache.store') IS NULL"), "t", "it makes no table");
    let store = cache_postgres::Store::new(postgres.url()).unwrap();
    sees_and_steers(Cache::builder().store(store), postgres.url(), "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn it_works_on_sqlite() {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("cache.db");
    let store = cache_sqlite::Store::new(&path).unwrap();
    sees_and_steers(Cache::builder().store(store), path.display().to_string(), "").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_url_is_purged_however_it_is_typed() {
    let redis = Redis::start();
    let (cache, ctl) = (pod(Cache::builder().redis(redis.url()), "web-1").await, Ctl { store: redis.url() });
    let page = service_fn(async |_: Request<String>| Ok::<_, Infallible>(Response::new(String::new())));
    let service = CacheLayer::public(cache).ttl(HOUR).layer(page);
    let is_hit = async || {
        let request = Request::get("/caf%C3%A9?size=2").header("host", "shop.example").body(String::new()).unwrap();
        service.clone().oneshot(request).await.unwrap().headers()["cache-status"].to_str().unwrap().contains("hit")
    };
    is_hit().await;
    for (url, is_purged) in [
        ("/café?size=2", true),
        ("HTTPS://Shop.Example:443/caf%c3%a9?size=2#top", true),
        ("shop.example/café?size=2", true),
        ("other.example/café?size=2", false),
    ] {
        ctl.json(&format!("purge url {url}")).await;
        assert_eq!(is_hit().await, !is_purged, "{url}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn purging_everything_asks_first() {
    let redis = Redis::start();
    let (cache, ctl) = (pod(Cache::builder().redis(redis.url()), "web-1").await, Ctl { store: redis.url() });
    is_hit(&cache).await;
    for (arguments, input, status) in
        [("purge all", "", 1), ("purge all", "n\n", 1), ("purge all", " Yes\n", 0), ("purge all --yes", "", 0)]
    {
        assert_eq!(ctl.answer(arguments, input).await.status, status, "{input:?}");
        assert_eq!(is_hit(&cache).await, status != 0, "{input:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_pod_that_does_not_confirm_is_named_and_the_status_says_so() {
    let redis = Redis::start();
    let proxy = Proxy::to(redis.port).await;
    let _pods =
        [pod(Cache::builder().redis(redis.url()), "near").await, pod(Cache::builder().redis(proxy.url()), "far").await];
    proxy.set_replies(Flow::Held);
    let ended = Ctl { store: redis.url() }.run("stale tag a b --timeout 3s").await;
    assert_eq!(ended.out, "Marked as stale: 2 tags. 1 of 2 pods confirmed.\nNot confirmed by far: did not answer\n");
    assert_eq!(ended.status, 3);
}

#[tokio::test(flavor = "multi_thread")]
async fn watch_prints_invalidations_as_they_happen() {
    let redis = Redis::start();
    let cache = pod(Cache::builder().redis(redis.url()), "web-1").await;
    let mut child = Ctl { store: redis.url() }.spawn("watch product:1");
    let mut notes = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(notes.next_line().await.unwrap().unwrap().starts_with("Watching"));
    cache.invalidate_tag("product:1").await.unwrap();
    cache.invalidate_name("title").await.unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    for expected in ["Z purge tag product:1", "Z purge name title"] {
        let line = lines.next_line().await.unwrap().unwrap();
        assert!(line.ends_with(expected), "{line}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_mistake_gets_a_message_that_names_it() {
    let redis = Redis::start();
    let cache = pod(Cache::builder().redis(redis.url()), "web-1").await;
    is_hit(&cache).await;
    let closed = format!("pods --store redis://:secret@127.0.0.1:{}", test_servers::free_port());
    for (arguments, status, words) in [
        ("off titel", 1, "the known names are: shop::title"),
        ("stats titel", 1, "the known names are: shop::title"),
        ("pods --namespace Cache", 1, "the known namespaces are: cache"),
        ("pods --store user:secret@localhost:6379", 1, "begin with redis://"),
        ("pods --store missing.db", 1, "no SQLite file at `missing.db`"),
        (&closed, 1, "refused"),
        ("purge tag ", 2, "a value is required"),
        ("verify 5", 2, "0 to 1"),
        ("purge url products/42", 2, "begin with /"),
        ("purge url /products/*", 2, "pattern"),
    ] {
        let ended = Ctl { store: redis.url() }.run(arguments).await;
        assert!(ended.err.contains(words) && !ended.err.contains("secret"), "{arguments}: {}", ended.err);
        assert_eq!(ended.status, status, "{arguments}");
    }
}

#[tokio::test]
async fn stats_count_the_callers_that_waited_and_a_star_in_a_tag_is_warned_of() {
    let redis = Redis::start();
    let (cache, ctl) = (pod(Cache::builder().redis(redis.url()), "web-1").await, Ctl { store: redis.url() });
    let titles = cache.named::<u64, u64>("title", Policy::new(HOUR).sync());
    let call = || titles.get_or_load(&1, async || anyhow::Ok(1));
    tokio::try_join!(call(), call(), call()).unwrap();

    let stats = ctl.run("stats --timeout 20s").await.out;
    let row = Vec::from_iter(stats.lines().nth(1).unwrap().split_whitespace().take(6));
    assert_eq!(row, ["title", "on", "3", "0.0%", "2", "1"], "{stats}");

    for (tag, is_warned_of) in [("product:*", true), ("product:1", false)] {
        let ended = ctl.run(&format!("purge tag {tag} --timeout 20s")).await;
        assert_eq!((ended.status, ended.err.contains("not a pattern")), (0, is_warned_of), "{tag}");
    }
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Order {
    lines: Vec<Line>,
}

#[derive(Clone, serde::Serialize, serde::Deserialize)]
struct Line {
    item: String,
    cents: u64,
}

#[cache_core::cached(ttl = "1h", name = "warehouse", tags("Order:{id}"), verify = 1.0, skip(cents))]
async fn order(id: u64, cents: u64) -> Order {
    Order { lines: vec![Line { item: format!("secret {id}"), cents }] }
}

#[tokio::test]
async fn a_purge_of_a_tag_that_no_template_gives_says_so() {
    let redis = Redis::start();
    let (_cache, ctl) = (pod(Cache::builder().redis(redis.url()), "web-1").await, Ctl { store: redis.url() });
    for (tag, is_warned_of) in [("orders:1", true), ("order:1", false)] {
        let ended = ctl.run(&format!("purge tag {tag} --timeout 20s")).await;
        assert_eq!(
            (ended.status, ended.err.contains("no template that the pods know, such as Order:{id}")),
            (0, is_warned_of)
        );
    }
}

#[tokio::test]
async fn a_difference_makes_doctor_fail_and_name_the_field_and_the_dependencies() {
    let redis = Redis::start();
    let (cache, ctl) = (pod(Cache::builder().redis(redis.url()), "web-1").await, Ctl { store: redis.url() });
    assert_eq!(ctl.run("doctor --timeout 20s").await.status, 0);
    let differs = async {
        for cents in 0.. {
            cache.scope(order(987_654, cents)).await;
            if cache.stats().total().differences > 0 {
                break;
            }
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(30), differs).await.unwrap();
    let Ended { status, out, .. } = ctl.run("doctor --timeout 20s").await;
    let expected = "warehouse: the field `lines.cents` differed, in an entry that depended on `Order:{id}`";
    assert!(status == 3 && out.contains(expected) && !out.contains("987654") && !out.contains("secret"), "{out}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Memcached: tests/full servers"]
async fn it_works_on_memcached() {
    let server = test_servers::Memcached::start();
    sees_and_steers(Cache::builder().store(cache_memcached::Store::new(server.url()).unwrap()), server.url(), "").await;
}
