//! Another pod gets exactly what the loading pod got, or the value stays where it is and the log says why.

use std::collections::HashMap;
use std::fmt::Debug;

use cache_core::{Cache, Value, cached};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::support::*;

/// What a second pod finds in the store after the first has loaded `value`.
async fn through_the_store<V: Value + Serialize + DeserializeOwned>(fleet: &Fleet, value: V) -> Option<V> {
    let [first, second] =
        [fleet.cache().await, fleet.cache().await].map(|pod| pod.named::<u64, V>("item", sync_for(HOUR)));
    first.invalidate(&7).await.unwrap();
    first.get_or_load(&7, async || anyhow::Ok(value)).await.unwrap();
    second.peek(&7).await.unwrap()
}

async fn assert_shared<V: Value + Debug + Serialize + DeserializeOwned>(fleet: &Fleet, value: V) {
    assert_eq!(format!("{:?}", through_the_store(fleet, value.clone()).await), format!("{:?}", Some(value)));
}

on_each! {
    [redis, sqlite]

    async fn a_null_inside_some_stays_there(fleet) {
        assert_shared(&fleet, Some(serde_json::Value::Null)).await;
        assert_shared(&fleet, None::<serde_json::Value>).await;
        assert_shared(&fleet, vec![Some(Some(None)), Some(None), None, Some(Some(Some(())))]).await;
    }

    async fn a_row_whose_column_is_null_is_not_a_missing_row(fleet) {
        for found in [vec![(1, None), (2, Some(5))], vec![]] {
            let column = fleet.cache().await.named::<u64, Option<Option<u8>>>("column", sync_for(HOUR));
            let rows = column.get_many([1, 2, 3], move |_| std::future::ready(anyhow::Ok(found.clone()))).await;
            assert_eq!(rows.unwrap(), [Some(None), Some(Some(5)), None]);
        }
    }

    async fn raw_json_is_shared_as_it_was_written(fleet) {
        assert_shared(&fleet, vec![RawValue::from_string(r#"{"a":  [1e400]}"#.to_owned()).unwrap()]).await;
    }
}

#[tokio::test]
async fn a_large_list_of_bytes_is_stored_at_its_own_size() {
    let fleet = Fleet::redis();
    let bytes = Vec::from_iter(noise(9 << 20).bytes().map(|byte| byte | 0x80));
    assert!(through_the_store(&fleet, bytes.clone()).await == Some(bytes));
    let keys: Vec<String> = fleet.server().run("KEYS *item*");
    let size = |key: &String| fleet.server().run::<usize>(&format!("MEMORY USAGE {key} SAMPLES 0"));
    assert!((9 << 20..11 << 20).contains(&keys.iter().map(size).sum::<usize>()));
}

#[tokio::test]
async fn a_value_that_does_not_read_back_stays_in_its_pod_and_the_log_says_why() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Account {
        #[serde(flatten)]
        balance: Balance,
    }

    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct Balance {
        wei: u128,
    }

    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    assert!(through_the_store(&fleet, Account { balance: Balance { wei: 1 } }).await.is_none());
    assert_eq!(logs.count("does not read back from its own encoding: u128 is not supported"), 1, "{}", logs.text());
    assert_eq!(logs.count("raise `version`"), 0);

    let account = fleet.cache().await.named::<u64, Account>("item", sync_for(HOUR));
    account.get_or_load(&7, async || anyhow::Ok(Account { balance: Balance { wei: 2 } })).await.unwrap();
    assert_eq!(account.peek(&7).await.unwrap().unwrap().balance.wei, 2);
}

/// Declares a function that returns a type with a skipped field, and these further derives.
macro_rules! with_skipped_field {
    ($function:ident, $id:ty, $($derive:ident),* $(; $($option:tt)*)?) => {
        mod $function {
            use super::*;

            #[derive(Clone, Serialize, Deserialize, $($derive),*)]
            pub struct User {
                scores: HashMap<u32, u8>,
                id: $id,
                #[serde(skip)]
                pub is_suspended: bool,
            }

            #[cached(ttl = "1h", cache = pod, skip(pod), $($($option)*)?)]
            pub async fn user(pod: &Cache, is_suspended: bool) -> Vec<User> {
                vec![User { scores: (0..50).map(|id| (id, 1)).collect(), id: 7, is_suspended }]
            }
        }

        #[tokio::test]
        async fn $function() {
            let (fleet, logs) = (Fleet::redis(), Logs::capture());
            let mut loads = Vec::new();
            for pod in [fleet.cache().await, fleet.cache().await] {
                for is_suspended in [false, true, true] {
                    assert_eq!($function::user(&pod, is_suspended).await[0].is_suspended, is_suspended);
                }
                loads.push(pod.stats().total().loads_started);
            }
            assert_eq!(loads, [2, 1], "only the value that would change stays in its pod");
            assert_ne!(logs.count("a value stays in this pod"), 0, "{}", logs.text());
        }
    };
}

// With a `u8` beside it, the field takes room that would otherwise be padding.
with_skipped_field!(a_skipped_field_is_found_by_debug_whatever_the_order_of_a_map, u8, Debug);
with_skipped_field!(a_skipped_field_is_found_by_equality, u8, PartialEq);
with_skipped_field!(a_skipped_field_is_found_with_a_codec_too, u8, Debug; codec = cache_core::MessagePack);
with_skipped_field!(a_skipped_field_is_found_by_compare, u64,; compare = |a, b| a[0].is_suspended == b[0].is_suspended);

#[tokio::test]
async fn with_nothing_to_compare_by_a_type_that_hides_a_field_stays_in_its_pod() {
    #[derive(Clone, Serialize, Deserialize)]
    struct User {
        id: u64,
        #[serde(skip)]
        is_suspended: bool,
    }

    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    let shared = through_the_store(&fleet, User { id: 7, is_suspended: true }).await;
    assert_eq!(shared.map(|user| user.is_suspended), None);
    assert_eq!(logs.count("`User` has a field that serde skips"), 1, "{}", logs.text());
}

#[tokio::test]
async fn a_skipped_field_that_debug_hides_too_keeps_its_value_in_the_pod() {
    #[derive(Clone, Serialize, Deserialize)]
    struct Login {
        id: u64,
        #[serde(skip)]
        secret: String,
    }

    impl std::fmt::Debug for Login {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            f.debug_struct("Login").field("id", &self.id).finish_non_exhaustive()
        }
    }

    #[cached(ttl = "1h", cache = pod, skip(pod))]
    async fn login(pod: &Cache) -> Login {
        Login { id: 7, secret: "hunter2".to_owned() }
    }

    let fleet = Fleet::redis();
    for pod in [fleet.cache().await, fleet.cache().await] {
        assert_eq!(login(&pod).await.secret, "hunter2");
    }
}

#[tokio::test]
async fn a_field_that_is_written_and_not_read_keeps_its_value_in_the_pod() {
    #[derive(Clone, Serialize, Deserialize)]
    struct User {
        id: u64,
        is_admin: bool,
        #[serde(skip_deserializing)]
        is_suspended: bool,
    }

    let fleet = Fleet::redis();
    for is_suspended in [false, true] {
        let shared = through_the_store(&fleet, User { id: 7, is_admin: true, is_suspended }).await;
        assert_eq!(shared.is_none(), is_suspended);
    }
}

#[tokio::test]
async fn an_untagged_variant_that_reads_as_another_stays_in_its_pod_and_a_nan_does_not() {
    #[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
    #[serde(untagged)]
    enum Reading {
        Celsius(f64),
        Fahrenheit(f64),
    }

    #[cached(ttl = "1h", cache = pod, skip(pod))]
    async fn reading(pod: &Cache, is_metric: bool) -> Reading {
        if is_metric { Reading::Celsius(f64::NAN) } else { Reading::Fahrenheit(70.0) }
    }

    let fleet = Fleet::redis();
    for (pod, loads) in [(fleet.cache().await, 2), (fleet.cache().await, 1)] {
        reading(&pod, true).await;
        assert_eq!((reading(&pod, false).await, pod.stats().total().loads_started), (Reading::Fahrenheit(70.0), loads));
    }
}
