//! The stored format, pinned by the fixtures in `fixtures/`.
//!
//! A released fixture is never edited: a new format adds its own, and the old ones are still read.
//! In a fixture, tokens are numbered from 1, times are relative, and bytes are percent-encoded.

use std::collections::BTreeMap;
use std::time::SystemTime;

use cache_core::fleet::Target;
use cache_core::{Cache, CacheKey, cached, depends_on};
use cache_tower::CacheLayer;
use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};
use regex::{Captures, Regex};
use serde::{Deserialize, Serialize};
use test_servers::Redis;

use crate::grpc::{self, Shop};
use crate::http::Upstream;
use crate::support::*;

const ENTRIES: &str = include_str!("fixtures/1/entries.txt");
const LEASES: &str = include_str!("fixtures/1/leases.txt");
const NOTICES: &str = include_str!("fixtures/1/notices.txt");
const CLUSTER_KEYS: &str = include_str!("fixtures/1/cluster-keys.txt");

const DEPENDENT_ENTRIES: &str = include_str!("fixtures/2/entries.txt");
const MARKS: &str = include_str!("fixtures/2/marks.txt");
const NAME_MARKS: &str = include_str!("fixtures/2/name-marks.txt");
const LOCKS: &str = include_str!("fixtures/2/locks.txt");
const NOTICES_IN_STEPS: &str = include_str!("fixtures/2/notices.txt");

const FINGERPRINTED_ENTRIES: &str = include_str!("fixtures/3/entries.txt");
const FINGERPRINTED_DEPENDENT_ENTRIES: &str = include_str!("fixtures/3/dependent-entries.txt");

const MINUTE_MS: f64 = 60_000.0;

#[derive(CacheKey)]
struct Sku {
    id: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Product {
    title: String,
    cents: Vec<u32>,
}

#[derive(Clone)]
struct Products(Cache);

impl Products {
    #[cached(
        sync, ttl = "1h", jitter = "30m", refresh = "10m", stale = "2h", stale_if_error = "3h",
        name = "product", version = 2, tags("product:{tenant}", "all"), cache = self.0, skip(self, title), handle = entry,
    )]
    async fn get(&self, tenant: &str, sku: Sku, title: &str) -> anyhow::Result<Option<Product>> {
        Ok(Some(Product { title: title.to_owned(), cents: vec![1999, 5] }))
    }
}

async fn product(cache: &Cache, title: &str) -> Product {
    Products(cache.clone()).get("acme", Sku { id: 42 }, title).await.unwrap().unwrap()
}

/// Asks for one of each kind of entry. What is not stored is loaded with `version` in it.
async fn ask_for_everything(cache: &Cache, version: &str) -> Vec<String> {
    let head = "date: Fri, 01 Jan 2100 00:00:00 GMT | cache-control: max-age=3600 | vary: accept-language";
    let layer = || CacheLayer::public(cache.clone()).tags(|_| ["all"]);
    let page = Upstream::saying(&format!("200 | {head} | etag: \"{version}\"")).behind(layer());
    let etag = async |language| page.send(&format!("GET /p?q=1 | accept-language: {language}")).await.header("etag");
    let keyed = CacheLayer::keyed(cache.clone(), |_| Some(7_u64));
    let own = Upstream::saying(&format!("200 | {head} | etag: \"{version}\"")).behind(keyed);
    Upstream::saying("200 | cache-control: private").behind(layer()).send("GET /private").await;

    let shop = Shop { metadata: Some(("x-version", version.to_owned().leak())), ..Shop::default() };
    let mut client = grpc::client(&shop, grpc::public(cache, sync_for(HOUR))).await;
    let answer = client.get_product(grpc::asking(42, &[])).await.unwrap();
    let metadata = ["x-version", "x-cost"].map(|name| answer.metadata().get(name).unwrap().to_str().unwrap());
    vec![
        format!("{:?}", product(cache, version).await),
        etag("en").await,
        etag("de").await,
        own.send("GET /own").await.header("etag"),
        format!("{metadata:?} {}", answer.get_ref().id),
    ]
}

fn now_ms() -> f64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_millis() as f64
}

fn with_numbered_tokens(text: &str) -> String {
    let mut seen = BTreeMap::new();
    let number = |token: &Captures| {
        let next = seen.len() + 1;
        format!("{:032x}", seen.entry(token[0].to_owned()).or_insert(next))
    };
    Regex::new(r"\b[0-9a-f]{32}\b").unwrap().replace_all(text, number).into_owned()
}

/// Every key but those of the control channel and the one that shows a flush, which belong to no entry.
fn keys_of_entries(redis: &Redis) -> Vec<String> {
    redis.keys("*").into_iter().filter(|key| !key.ends_with(":generation") && !key.contains(":control:")).collect()
}

/// One line for each string and each field of a hash, in tab-separated columns.
fn dump(redis: &Redis) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'%');
    let (mut keys, mut text) = (keys_of_entries(redis), String::new());
    keys.sort();
    for key in keys {
        let fields: BTreeMap<Vec<u8>, Vec<u8>> = match &*redis.run::<String>(&format!("TYPE {key}")) {
            "hash" => redis.run(&format!("HGETALL {key}")),
            _ => [(Vec::new(), redis.run(&format!("GET {key}")))].into(),
        };
        for (field, bytes) in fields {
            text += &format!("{key}\t{}\t{}\n", percent_encode(&field, ESCAPED), percent_encode(&bytes, ESCAPED));
        }
    }
    // A time is counted from the first in its line, which is about now, so that rounding is exact.
    let (time, mut relative) = (Regex::new(r"\b\d{13}\b").unwrap(), String::new());
    for line in text.split_inclusive('\n') {
        let mut first = None;
        relative += &time.replace_all(line, |found: &Captures| {
            let at: f64 = found[0].parse().unwrap();
            let first = *first.get_or_insert(at);
            assert!((first - now_ms()).abs() < MINUTE_MS, "{line}");
            format!("now+{}m", ((at - first) / MINUTE_MS).round())
        });
    }
    with_numbered_tokens(&relative)
}

fn restore(redis: &Redis, fixture: &str) {
    let absolute = |time: &Captures| (now_ms() + time[1].parse::<f64>().unwrap() * MINUTE_MS).to_string();
    for line in Regex::new(r"now\+(\d+)m").unwrap().replace_all(fixture, absolute).lines() {
        let [key, field, bytes] = Vec::from_iter(line.split('\t'))[..] else { panic!("not three columns: {line}") };
        let (bytes, mut commands) = (Vec::from_iter(percent_decode_str(bytes)), redis::pipe());
        _ = if field.is_empty() { commands.set(key, bytes) } else { commands.hset(key, field, bytes) };
        commands.expire(key, 86_400).exec(&mut redis.connect().unwrap()).unwrap();
    }
}

/// Numbers the tokens of loads apart from all others. A fixture may have one load's token as a version too. That is no
/// part of the format, since a reader only ever compares a version with a version.
fn with_loads_apart(text: &str) -> String {
    let of_load = Regex::new(r"(\ttoken\t|:outcome\t\t|\tm:[^\t]*\t)0([0-9a-f]{31}\s)").unwrap();
    with_numbered_tokens(&of_load.replace_all(text, "${1}f${2}"))
}

/// For a fixture from before fingerprints, which differs in nothing else.
fn without_fingerprints(text: &str) -> String {
    Regex::new(r"(MessagePack:u64::[0-9a-f]+):[0-9a-f]{16}").unwrap().replace_all(text, "$1").into_owned()
}

#[track_caller]
fn assert_matches(written: &str, fixture: &str) {
    assert!(
        with_loads_apart(written) == with_loads_apart(fixture),
        "the stored format has changed. It is now:\n{written}"
    );
}

#[tokio::test]
async fn values_and_responses_are_written_as_in_the_fixture() {
    let fleet = Fleet::redis();
    ask_for_everything(&fleet.cache().await, "old").await;
    assert_matches(&dump(fleet.server()), FINGERPRINTED_ENTRIES);
}

#[tokio::test]
async fn the_fixtures_values_and_responses_are_read_whole() {
    for fixture in [ENTRIES, FINGERPRINTED_ENTRIES] {
        let fleet = Fleet::redis();
        restore(fleet.server(), fixture);
        let cache = fleet.cache().await;
        let old =
            [r#"Product { title: "old", cents: [1999, 5] }"#, "\"old\"", "\"old\"", "\"old\"", r#"["old", "7"] 42"#];
        assert_eq!(ask_for_everything(&cache, "new").await, old);
        assert_eq!(cache.stats().total().undecodable, 0);

        cache.invalidate_tag("all").await.unwrap();
        assert_eq!(ask_for_everything(&cache, "new").await[1..4], ["\"new\"", "\"new\"", "\"old\""]);
    }
}

#[tokio::test]
async fn leases_marks_and_outcomes_are_written_as_in_the_fixture() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let policy = sync_for(HOUR).stale_if_error(HOUR).lease(HOUR);
    let ([a, b], redis) = (fleet.pods(&policy, &origin).await, fleet.server());
    let _lock = a.cache.lock("report", HOUR).acquire(HOUR).await.unwrap();
    a.get(7).await;
    a.cache.mark_tag_stale("all").await.unwrap();
    b.hear(&a).await;
    let (_failing, gate) = a.get_held(7).await;
    let _waiter = b.spawn_waiters(7, 1).await;
    until("the waiter is registered", || dump(redis).contains("\tw:")).await;
    // Format 1 does not have a lock's length, and its pods ignore that field.
    let waiting = String::from_iter(dump(redis).split_inclusive('\n').filter(|line| !line.contains("\tlength\t")));

    let successor = origin.hold_next();
    gate.panic();
    successor.reached().await;
    let failed = dump(redis);
    let added = failed.lines().filter(|line| line.contains(":outcome\t") || line.contains("\tb:"));
    assert_matches(&without_fingerprints(&added.fold(waiting, |text, line| text + line + "\n")), LEASES);
}

async fn invalidate_in_each_way(cache: &Cache) {
    let products = Products(cache.clone());
    let entry = || products.entry("acme", Sku { id: 42 });
    entry().invalidate().await.unwrap();
    entry().mark_stale().await.unwrap();
    cache.invalidate_tag("product:acme").await.unwrap();
    cache.mark_tag_stale("product:acme").await.unwrap();
    cache.invalidate_name("product").await.unwrap();
    cache.invalidate_all().await.unwrap();
}

#[tokio::test]
async fn notices_are_sent_as_in_the_fixture() {
    let fleet = Fleet::redis();
    let (cache, mut connection) = (fleet.cache().await, fleet.server().connect().unwrap());
    let mut listener = connection.as_pubsub();
    listener.psubscribe("*notices").unwrap();
    invalidate_in_each_way(&cache).await;
    let heard = NOTICES.lines().map(|_| listener.get_message().unwrap());
    let heard = heard.map(|it| format!("{}\t{}\n", it.get_channel_name(), it.get_payload::<String>().unwrap()));
    assert_matches(&with_numbered_tokens(&String::from_iter(heard)), NOTICES);
}

#[tokio::test]
async fn the_fixtures_notices_are_obeyed() {
    let fleet = Fleet::redis();
    let cache = fleet.cache().await;
    // A notice that is not understood counts as a gap, which would drop this entry too.
    let bystander = cache.named_local::<u64, ()>("bystander", sync_for(HOUR));
    for line in NOTICES.lines() {
        cache.invalidate_all().await.unwrap();
        bystander.set(&1, ()).await.unwrap();
        let title = async |loaded| product(&cache, loaded).await.title;
        assert_eq!(title("old").await, "old");
        // Not a flush, which the pod would notice by itself.
        for key in keys_of_entries(fleet.server()) {
            fleet.server().run::<()>(&format!("DEL {key}"));
        }

        let (channel, notice) = line.split_once('\t').unwrap();
        redis::cmd("PUBLISH").arg(channel).arg(notice).exec(&mut fleet.server().connect().unwrap()).unwrap();
        let stale_before = cache.stats().of("product").stale_served;
        eventually(notice, async || title("new").await == "new").await;
        assert_eq!(cache.stats().of("product").stale_served > stale_before, notice.contains("stale"), "{notice}");
        assert_eq!(bystander.peek(&1).await.unwrap().is_none(), notice.ends_with("namespace"), "{notice}");
    }
}

#[tokio::test]
async fn a_clusters_keys_are_named_as_in_the_fixture() {
    let fleet = Fleet::cluster();
    product(&fleet.cache().await, "old").await;
    let Fleet::Cluster(cluster) = &fleet else { unreachable!() };
    let mut keys = Vec::from_iter(cluster.nodes.iter().flat_map(keys_of_entries).map(|key| key + "\n"));
    keys.sort();
    assert_matches(&keys.concat(), CLUSTER_KEYS);
}

/// Asks for an entry with a late tag, one with tags from its value, and one that inherits from both.
async fn ask_for_dependent_entries(cache: &Cache, version: &str) -> [String; 3] {
    #[cached(ttl = "1h", name = "article", tags("all"), skip(version))]
    async fn article(version: &str) -> String {
        depends_on("author");
        version.to_owned()
    }

    #[cached(ttl = "1h", name = "list", tags_with = |_| ["row"], skip(version))]
    async fn list(version: &str) -> String {
        version.to_owned()
    }

    #[cached(ttl = "1h", name = "page", inherit, skip(version))]
    async fn page(version: &str) -> String {
        format!("{} {} {version}", article(version).await, list(version).await)
    }

    cache.scope(async { [article(version).await, list(version).await, page(version).await] }).await
}

/// Headers cite versions in binary, under a checksum. So that they can be compared, every version that
/// they will cite is put there first, from the fixture.
#[tokio::test]
async fn dependent_entries_are_written_as_in_the_fixture() {
    let fleet = Fleet::redis();
    let is_version = |line: &&str| ["versions\t", ":tag\t", "\tm:2:dep\t"].iter().any(|kind| line.contains(kind));
    restore(fleet.server(), &Vec::from_iter(DEPENDENT_ENTRIES.lines().filter(is_version)).join("\n"));
    ask_for_dependent_entries(&fleet.cache().await, "old").await;
    // The header of the entry that inherits names the executable, and ends with a checksum.
    let executable = Regex::new(r"(?m)(\td:.*c(?:%00){16})(?:%..|.){8}e(?:%..|.){4}").unwrap();
    let written = dump(fleet.server());
    assert!(
        executable.replace(&with_loads_apart(&written), "$1")
            == executable.replace(&with_loads_apart(FINGERPRINTED_DEPENDENT_ENTRIES), "$1"),
        "the stored format has changed. It is now:\n{written}"
    );
}

#[tokio::test]
async fn the_fixtures_dependent_entries_are_read_whole_with_all_that_they_cite() {
    for (invalidated, expected) in [
        ("nothing", ["old", "old", "old old old"]),
        ("author", ["new", "old", "new old new"]),
        ("row", ["old", "new", "old new new"]),
        ("list", ["old", "new", "old new new"]),
    ] {
        for fixture in [DEPENDENT_ENTRIES, FINGERPRINTED_DEPENDENT_ENTRIES] {
            let fleet = Fleet::redis();
            restore(fleet.server(), fixture);
            let cache = fleet.cache().await;
            cache.invalidate_tag(invalidated).await.unwrap();
            cache.invalidate_name(invalidated).await.unwrap();
            assert_eq!(ask_for_dependent_entries(&cache, "new").await, expected, "{invalidated}");
        }
    }
}

#[tokio::test]
async fn repeated_marks_and_a_marked_lease_are_written_as_in_the_fixture() {
    let fleet = Fleet::redis();
    let pod = fleet.pod(&sync_for(HOUR).stale(HOUR).lease(HOUR), &Origin::default()).await;
    let _held = pod.get_held(7).await;
    pod.named.mark_stale(&7).await.unwrap();
    for _ in 0..3 {
        pod.cache.mark_tag_stale("all").await.unwrap();
    }
    assert_matches(&without_fingerprints(&dump(fleet.server())), MARKS);
}

#[tokio::test]
async fn the_marks_of_a_name_and_of_the_namespace_are_written_as_in_the_fixture() {
    let fleet = Fleet::redis();
    let pod = fleet.pod(&sync_for(HOUR).stale(HOUR).lease(HOUR), &Origin::default()).await;
    pod.get(6).await;
    for target in [Target::name("item"), Target::all()] {
        pod.cache.fleet().mark_stale(target).await.unwrap();
    }
    pod.get(7).await;
    let _held = pod.get_held(8).await;
    assert_matches(&without_fingerprints(&dump(fleet.server())), NAME_MARKS);
}

#[tokio::test]
async fn a_lock_and_its_queue_are_written_as_in_the_fixture() {
    let fleet = Fleet::redis();
    let _guard = fleet.cache().await.lock("report", HOUR).acquire(HOUR).await.unwrap();
    let lock = fleet.cache().await.lock("report", HOUR);
    tokio::spawn(async move { lock.acquire(HOUR).await.map(drop) });
    until("the waiter is registered", || !fleet.server().keys("*:queue").is_empty()).await;
    assert_matches(&dump(fleet.server()), LOCKS);
}

#[tokio::test]
async fn batched_notices_and_those_behind_a_proxy_are_sent_as_in_the_fixture() {
    let redis = Redis::start();
    let mut connection = redis.connect().unwrap();
    let mut listener = connection.as_pubsub();
    listener.psubscribe("*notices").unwrap();
    let builder = Cache::builder().store_timeout(secs(10));
    let direct = builder.clone().redis(redis.url()).build().unwrap();
    direct.invalidate_tags(["all", "author"]).await.unwrap();
    // Otherwise the namespace stays claimed for the first way of connecting.
    direct.shutdown().await;
    redis.run::<()>("FLUSHALL");
    let proxied = builder.redis_proxy(redis.url()).build().unwrap();
    proxied.invalidate_tags(["all", "author"]).await.unwrap();
    invalidate_in_each_way(&proxied).await;

    let heard = (0..15).map(|_| listener.get_message().unwrap());
    let heard = heard.map(|it| format!("{}\t{}\n", it.get_channel_name(), it.get_payload::<String>().unwrap()));
    assert_matches(&with_numbered_tokens(&String::from_iter(heard)), NOTICES_IN_STEPS);
}
