//! What is in Redis, and what a pod makes of it when it is not what it expects.

use std::collections::BTreeMap;

use cache_core::{Cache, Value, cached};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::support::*;

async fn on_a_new_pod<V: Value + Serialize + DeserializeOwned>(fleet: &Fleet, loaded: V) -> (V, u64) {
    let cache = fleet.cache().await;
    let value =
        cache.named::<u64, V>("item", sync_for(HOUR)).get_or_load(&7, async || anyhow::Ok(loaded)).await.unwrap();
    (value, cache.stats().of("item").undecodable)
}

#[tokio::test]
async fn serdes_awkward_forms_reach_another_pod_intact() {
    #[derive(Clone, Debug, Default, Serialize, Deserialize)]
    struct Awkward {
        #[serde(skip_serializing_if = "Option::is_none", default)]
        absent: Option<u8>,
        #[serde(flatten)]
        extra: BTreeMap<String, serde_json::Value>,
        untagged: Vec<Either>,
        ratio: f64,
        id: uuid::Uuid,
        by_pair: BTreeMap<(u8, u8), String>,
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Either {
        Number(u64),
        Named { name: String },
    }

    let original = Awkward {
        extra: [("json".to_owned(), serde_json::json!({ "a": [1, -2.5, null] }))].into(),
        untagged: vec![Either::Number(1), Either::Named { name: "n".to_owned() }],
        ratio: f64::NAN,
        id: uuid::Uuid::from_u128(42),
        by_pair: [((1, 2), "p".to_owned())].into(),
        ..Awkward::default()
    };
    let fleet = Fleet::redis();
    on_a_new_pod(&fleet, original.clone()).await;
    assert_eq!(format!("{:?}", on_a_new_pod(&fleet, Awkward::default()).await.0), format!("{original:?}"));

    on_a_new_pod(&fleet, Some(None::<u8>)).await;
    assert_eq!(on_a_new_pod(&fleet, Some(Some(1_u8))).await.0, Some(None));
}

mod old {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    pub struct Price {
        pub cents: u64,
    }
}

mod new {
    #[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    pub struct Price {
        pub cents: u64,
        pub currency: String,
    }
}

#[tokio::test]
async fn each_layout_of_a_type_has_a_value_of_its_own() {
    let (fleet, price) = (Fleet::redis(), |cents| new::Price { cents, currency: "EUR".to_owned() });
    on_a_new_pod(&fleet, old::Price { cents: 1 }).await;
    assert_eq!(on_a_new_pod(&fleet, price(2)).await, (price(2), 0));
    assert_eq!(on_a_new_pod(&fleet, price(3)).await, (price(2), 0));
    assert_eq!(on_a_new_pod(&fleet, old::Price { cents: 4 }).await, (old::Price { cents: 1 }, 0));
}

#[tokio::test]
async fn functions_that_share_a_name_with_different_types_get_separate_entries() {
    #[cached(ttl = "1h", name = "same", version = 1, cache = cache, skip(cache))]
    async fn signed(cache: &Cache, id: u64) -> i64 {
        1
    }

    #[cached(ttl = "1h", name = "same", version = 1, cache = cache, skip(cache))]
    async fn unsigned(cache: &Cache, id: u64) -> u64 {
        2
    }

    #[cached(ttl = "1h", name = "same", version = 1, cache = cache, skip(cache))]
    async fn new_price(cache: &Cache, id: u64) -> new::Price {
        new::Price { cents: 3, currency: String::new() }
    }

    #[cached(ttl = "1h", name = "same", version = 1, cache = cache, skip(cache))]
    async fn old_price(cache: &Cache, id: u64) -> old::Price {
        old::Price { cents: 4 }
    }

    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    for cache in [fleet.cache().await, fleet.cache().await] {
        for _ in 0..2 {
            assert_eq!((signed(&cache, 7).await, unsigned(&cache, 7).await), (1, 2));
            assert_eq!((new_price(&cache, 7).await.cents, old_price(&cache, 7).await.cents), (3, 4));
        }
    }
    assert_eq!(logs.count("give each its own name"), 2);
}

#[tokio::test]
async fn damage_to_any_key_is_a_miss_that_repairs_it() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let (redis, policy) = (fleet.server(), sync_for(HOUR));
    fleet.pod(&policy, &origin).await.get(7).await;
    let value = redis.keys("*:value").remove(0);
    let (lock, tag) = (value.replace(":value", ":lock"), redis.keys("*:tag").remove(0));
    let field = |kind| {
        redis.run::<Vec<String>>(&format!("HKEYS {value}")).into_iter().find(|name| name.starts_with(kind)).unwrap()
    };
    let (data, meta, zeros) = (field("d:"), field("m:"), "0".repeat(32));
    let huge_meta = format!("{zeros} 1 {0} {0} {0} {0} {0} {zeros} ", "9".repeat(400));
    let oversized = "x".repeat(17 << 20);
    let damages: &[&[&[&str]]] = &[
        &[&["HSET", &value, &data, ""]],
        &[&["HSET", &value, &data, "\u{1}ab"]],
        &[&["HSET", &value, &data, &oversized]],
        &[&["HDEL", &value, &data]],
        &[&["HSET", &value, &meta, "junk"]],
        &[&["HSET", &value, &meta, &huge_meta]],
        &[&["SET", &value, "junk"]],
        &[&["SET", &tag, "junk"]],
        &[&["DEL", &tag], &["LPUSH", &tag, "junk"]],
        &[&["SET", "cache:versions", "junk"]],
        &[&["HSET", "cache:versions", "item", "not hex"]],
        &[&["DEL", &value], &["SET", &lock, "junk"]],
        &[&["DEL", &value], &["HSET", &lock, "token", &zeros]],
    ];
    for (index, commands) in damages.iter().enumerate() {
        for command in *commands {
            redis::Cmd::new().arg(command).exec(&mut redis.connect().unwrap()).unwrap();
        }
        let ([a, b], written) = (fleet.pods(&policy, &origin).await, origin.write());
        assert_eq!((a.get(7).await, origin.write() - 1, b.get(7).await), (written, written, written), "damage {index}");
        assert_eq!(a.counts().undecodable, u64::from(index < 4), "damage {index}");
    }
}

#[tokio::test]
async fn a_value_that_claims_to_be_huge_or_deep_causes_no_large_allocation() {
    let fleet = Fleet::redis();
    let named = fleet.cache().await.named::<u64, serde_json::Value>("item", sync_for(HOUR));
    named.set(&7, serde_json::Value::Null).await.unwrap();
    let value = fleet.server().keys("*:value").remove(0);
    let data = fleet
        .server()
        .run::<Vec<String>>(&format!("HKEYS {value}"))
        .into_iter()
        .find(|name| name.starts_with("d:"))
        .unwrap();
    let claims = [0xdd, 0xdf, 0xdb, 0xc6].map(|marker| vec![marker, 0xff, 0xff, 0xff, 0xff]);
    for mut bytes in claims.into_iter().chain([vec![0x91; 100_000]]) {
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        redis::cmd("HSET").arg(&value).arg(&data).arg(bytes).exec(&mut fleet.server().connect().unwrap()).unwrap();
        let builder = fleet.builder();
        let read = move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            let named = builder.build().unwrap().named::<u64, serde_json::Value>("item", sync_for(HOUR));
            allocation_counter::measure(|| assert_eq!(runtime.block_on(named.peek(&7)), Ok(None))).bytes_max
        };
        assert!(std::thread::spawn(read).join().unwrap() < 4 << 20);
    }
}

#[tokio::test]
async fn every_key_expires_and_has_the_documented_name() {
    let (fleet, origin) = (Fleet::redis(), Origin::default());
    let ([a, b], redis) = (fleet.pods(&sync_for(HOUR).stale(HOUR), &origin).await, fleet.server());
    a.get(6).await;
    a.cache.mark_tag_stale("all").await.unwrap();
    a.cache.mark_tag_stale("all").await.unwrap();
    let (failing, gate) = a.get_held(7).await;
    let _waiters = b.spawn_waiters(7, 1).await;
    let successor = origin.hold_next();
    gate.panic();
    successor.reached().await;
    let _held = (failing, a.cache.lock("job", HOUR).acquire(HOUR).await.unwrap());
    a.cache.named::<u64, u64>("odd {name}\n", sync_for(HOUR)).set(&1, 1).await.unwrap();

    until("the pods have read their orders", || !redis.keys("*:orders").is_empty()).await;

    let mut kinds = std::collections::BTreeSet::new();
    for key in redis.keys("*") {
        assert!(redis.run::<i64>(&format!("PTTL {key}")) > 0, "{key}");
        let key = key.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
        kinds.insert(key.split_once('{').map_or(key.clone(), |(head, rest)| format!("{head}{{}}{}", &rest[65..])));
    }
    let expected = [
        "cache:control:claim",
        "cache:control:members:",
        "cache:control:orders",
        "cache:control:roster",
        "cache:control:timeline",
        "cache:generation",
        "cache:item:{}:lock",
        "cache:item:{}:outcome",
        "cache:item:{}:value",
        "cache:lock:{}:lock",
        "cache:odd%20%7Bname%7D%0A:{}:value",
        "cache:versions",
        "cache:{}:marks",
        "cache:{}:tag",
    ];
    assert_eq!(Vec::from_iter(kinds), expected);
}

#[tokio::test]
async fn fields_of_old_versions_do_not_pile_up() {
    let fleet = Fleet::redis();
    let named = fleet.cache().await.named::<u64, u64>("item", sync_for(HOUR));
    for version in 0..20 {
        named.clone().version(version).get_or_load(&7, async || anyhow::Ok(1)).await.unwrap();
    }
    assert_eq!(fleet.server().run::<u64>(&format!("HLEN {}", fleet.server().keys("*:value")[0])), 16);
}

#[tokio::test]
async fn no_key_component_or_tag_reaches_redis_or_the_logs() {
    const SECRET: &str = "ada@example.com";
    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    let commands = fleet.server().monitor();
    let cache = fleet.cache().await;
    let profiles =
        cache.named::<String, u8>("profile", sync_for(HOUR).stale(HOUR)).tags(|email| [format!("user:{email}")]);
    profiles.set(SECRET, 1).await.unwrap();
    profiles.mark_stale(SECRET).await.unwrap();
    profiles.get_or_load(SECRET, async || anyhow::bail!("no row for {SECRET}")).await.unwrap();
    until("the refresh fails", || logs.count("a load failed") == 1).await;
    cache.invalidate_tag(format!("user:{SECRET}")).await.unwrap();
    cache.lock(SECRET, HOUR).block(HOUR, async || ()).await.unwrap();
    fleet.server().run::<()>("ECHO the-end");

    let mut seen = format!("{} {profiles:?} {:?}", logs.text(), cache.stats());
    seen.extend(commands.take_while(|command| !command.contains("the-end")));
    assert!(
        ["PUBLISH", "cache.load", "cache.refresh", "digest="].iter().all(|expected| seen.contains(expected)),
        "{seen}"
    );
    assert!(!seen.contains("example.com"), "{seen}");
}
