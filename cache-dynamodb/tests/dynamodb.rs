//! The store on `moto`, with made-up credentials.

use std::time::{Duration, Instant};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::config::{BehaviorVersion, Config, Credentials, Region};
use aws_sdk_dynamodb::types::{
    AttributeDefinition, AttributeValue, BillingMode, KeySchemaElement, TimeToLiveSpecification,
};
use cache_core::store::{Record, Store as _, Swap, conformance};
use cache_core::{Cache, Connection, Policy};
use cache_dynamodb::Store;
use test_servers::Moto;

const HOUR: Duration = Duration::from_secs(3600);

fn client(moto: &Moto) -> Client {
    let config = Config::builder().behavior_version(BehaviorVersion::latest()).region(Region::new("us-east-1"));
    let credentials = Credentials::new("made", "up", None, None, "test");
    Client::from_conf(config.credentials_provider(credentials).endpoint_url(moto.endpoint()).build())
}

fn store(moto: &Moto) -> Store {
    Store::new("cache").unwrap().client(client(moto))
}

fn insert(key: &str) -> [Swap; 1] {
    [Swap::Insert { key: key.into(), bytes: key.into(), ttl: HOUR }]
}

async fn get(store: &Store, key: &str) -> Option<Record> {
    store.read(&[key.to_owned()]).await.unwrap().records.remove(0)
}

async fn create(client: &Client, name: &str, keys: &[(&str, &str, &str)]) {
    let mut create = client.create_table().table_name(name).billing_mode(BillingMode::PayPerRequest);
    for &(name, role, kind) in keys {
        let key = KeySchemaElement::builder().attribute_name(name).key_type(role.into());
        let definition = AttributeDefinition::builder().attribute_name(name).attribute_type(kind.into());
        create = create.key_schema(key.build().unwrap()).attribute_definitions(definition.build().unwrap());
    }
    create.send().await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
async fn it_conforms() {
    let moto = Moto::start();
    conformance::check(store(&moto)).await.unwrap();
}

#[tokio::test]
async fn many_stores_make_one_table_with_a_ttl_and_a_tool_makes_none() {
    let moto = Moto::start();
    let tool = Store::existing("cache").unwrap().client(client(&moto));
    assert!(tool.read(&[]).await.unwrap_err().to_string().contains("no table `cache`"));
    let insert = async |_| store(&moto).swap(&insert("key")).await.unwrap()[0];
    assert_eq!(futures_util::future::join_all((0..8).map(insert)).await.into_iter().filter(|made| *made).count(), 1);
    let ttl = client(&moto).describe_time_to_live().table_name("cache").send().await.unwrap();
    assert_eq!(ttl.time_to_live_description.unwrap().attribute_name.unwrap(), "cache_expires_at");
    assert!(get(&tool, "key").await.is_some());
}

/// The item is as release 0.3 writes it, and later releases must read it.
#[tokio::test]
async fn a_table_of_the_users_keeps_its_key_and_its_ttl() {
    let moto = Moto::start();
    let client = client(&moto);
    create(&client, "cache", &[("id", "HASH", "S")]).await;
    let ttl = TimeToLiveSpecification::builder().attribute_name("ends").enabled(true).build().unwrap();
    client.update_time_to_live().table_name("cache").time_to_live_specification(ttl).send().await.unwrap();
    let put = client.put_item().table_name("cache").item("id", AttributeValue::S("kept".into()));
    let put = put.item("cache_token", AttributeValue::N(u64::MAX.to_string()));
    let put = put.item("cache_bytes", AttributeValue::B(vec![0, 255].into()));
    put.item("cache_expires_at", AttributeValue::N("99999999999".into())).send().await.unwrap();

    let store = store(&moto);
    assert_eq!(get(&store, "kept").await, Some(Record::new(u64::MAX, vec![0, 255])));
    store.swap(&insert("new")).await.unwrap();
    let item = client
        .get_item()
        .table_name("cache")
        .key("id", AttributeValue::S("new".into()))
        .send()
        .await
        .unwrap()
        .item
        .unwrap();
    assert_eq!((item.len(), &item["ends"]), (5, &item["cache_expires_at"]));

    create(&client, "sorted", &[("id", "HASH", "S"), ("time", "RANGE", "S")]).await;
    create(&client, "numbered", &[("id", "HASH", "N")]).await;
    for name in ["sorted", "numbered"] {
        let error = Store::new(name).unwrap().client(client.clone()).read(&[]).await.unwrap_err();
        assert!(error.to_string().contains("a string, and no sort key"), "{error}");
    }
}

#[tokio::test]
async fn throttling_and_unprocessed_keys_are_retried() {
    let moto = Moto::start();
    let store = store(&moto);
    moto.plan(&["throttle", "throttle", "pass", "throttle"]);
    let keys = Vec::from_iter((0..30).map(|key| key.to_string()));
    for key in &keys {
        moto.plan(&["throttle", "throttle"]);
        assert_eq!(store.swap(&insert(key)).await.unwrap(), [true]);
    }
    moto.plan(&["halve", "throttle", "halve", "fail", "halve"]);
    let records = store.read(&keys).await.unwrap().records;
    assert!(records.iter().zip(&keys).all(|(record, key)| record.as_ref().unwrap().bytes == key.as_bytes()));
    assert_eq!(moto.plan(&[]), 0, "every fault was met");
}

#[tokio::test]
async fn a_write_whose_reply_is_lost_is_never_reported_wrongly_nor_made_twice() {
    let moto = Moto::start();
    let store = store(&moto);
    store.read(&[]).await.unwrap();
    moto.plan(&["lose"]);
    assert_eq!(store.swap(&insert("key")).await.unwrap(), [true]);
    for fault in ["lose", "fail"] {
        let token = get(&store, "key").await.unwrap().token;
        moto.plan(&[fault]);
        let replace = Swap::Replace { key: "key".into(), token, bytes: fault.into(), ttl: HOUR };
        assert_eq!(store.swap(&[replace]).await.unwrap(), [true]);
        assert_eq!(get(&store, "key").await.unwrap().bytes, fault.as_bytes());
    }

    // Another pod invalidates the version before its writer has learnt what became of it.
    moto.plan(&["lose and delete"]);
    assert!(store.swap(&insert("version")).await.is_err());
    assert_eq!(get(&store, "version").await, None);
}

#[tokio::test]
async fn pods_share_what_fits_and_keep_the_rest() {
    let moto = Moto::start();
    let pod = async || {
        let cache = Cache::builder().store(store(&moto)).store_timeout(Duration::from_secs(20)).build().unwrap();
        let deadline = Instant::now() + Duration::from_secs(30);
        while *cache.health().connection() != Connection::Connected {
            assert!(Instant::now() < deadline, "{:?}", cache.health());
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        cache.named::<u32, String>("text", Policy::new(HOUR).sync())
    };
    let (first, second) = (pod().await, pod().await);
    let mut random = fastrand::Rng::with_seed(0);
    let noise = String::from_iter((0..500_000).map(|_| random.alphanumeric()));
    for (key, text, is_shared) in [(1, "words ".repeat(500_000), true), (2, noise, false)] {
        first.get_or_load_borrowed(&key, async || anyhow::Ok(text.clone())).await.unwrap();
        assert!(first.peek(&key).await.unwrap().is_some());
        assert_eq!(second.peek(&key).await.unwrap() == Some(text), is_shared);
        second.invalidate(&key).await.unwrap();
        assert!(first.peek(&key).await.unwrap().is_none());
    }
}
