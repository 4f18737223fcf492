//! Another pod gets exactly what the loading pod got, or the log says why not.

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
    let bytes = vec![0xfe_u8; 9 << 20];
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

#[cfg(debug_assertions)]
#[tokio::test]
async fn a_debug_build_reports_a_skipped_field_and_not_the_order_of_a_map() {
    #[derive(Clone, Debug, Serialize, Deserialize)]
    struct User {
        scores: HashMap<u32, f64>,
        #[serde(skip)]
        is_admin: bool,
    }

    #[cached(ttl = "1h", cache = pod, skip(pod), name = "user")]
    async fn user(pod: &Cache, is_admin: bool) -> User {
        User { scores: (0..50).map(|id| (id, f64::NAN)).collect(), is_admin }
    }

    let (fleet, logs) = (Fleet::redis(), Logs::capture());
    let pod = fleet.cache().await;
    assert!(!user(&pod, false).await.is_admin);
    assert_eq!(logs.count("a different value"), 0);
    assert!(user(&pod, true).await.is_admin);
    assert_eq!(logs.count("the field `is_admin` differs name=\"user\""), 1, "{}", logs.text());
}
