//! Reads and writes the records, each of which is one item.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_sdk_dynamodb::Client;
use aws_sdk_dynamodb::primitives::Blob;
use aws_sdk_dynamodb::types::AttributeValue::{B, N, S};
use aws_sdk_dynamodb::types::{AttributeValue, KeysAndAttributes};
use cache_core::store::{PodClock, Record, Swap};

use crate::retry::{Backoff, Failure, repeating};

// With their prefix, these are unlikely to be in a table that other code uses too.
const TOKEN: &str = "cache_token";
const BYTES: &str = "cache_bytes";
/// In seconds since 1970. DynamoDB deletes an item up to days after that, so reads and conditions look at it too.
pub(crate) const EXPIRY: &str = "cache_expires_at";
pub(crate) const ATTRIBUTES: [&str; 3] = [TOKEN, BYTES, EXPIRY];

type Item = HashMap<String, AttributeValue>;

pub(crate) struct Items {
    pub client: Client,
    pub clock: Arc<PodClock>,
    pub table: String,
    /// The name of the partition key.
    pub key: String,
    /// The attribute by which DynamoDB deletes items. It gets the expiry too.
    pub ttl_attribute: Option<String>,
}

impl Items {
    /// For at most 100 keys.
    pub async fn read(&self, keys: &[String]) -> Result<Vec<Option<Record>>, Failure> {
        let mut open = Vec::from_iter(keys.iter().map(|key| Item::from([(self.key.clone(), S(key.clone()))])));
        let (mut found, mut backoff) = (HashMap::new(), Backoff::default());
        loop {
            let asked = open.len();
            let wanted =
                KeysAndAttributes::builder().set_keys(Some(open)).consistent_read(true).build().expect("it is whole");
            let answer =
                repeating(|| self.client.batch_get_item().request_items(&self.table, wanted.clone()).send()).await?;
            let items = answer.responses.into_iter().flat_map(HashMap::into_values).flatten();
            found.extend(items.filter_map(|item| self.record_in(item)));
            open =
                answer.unprocessed_keys.into_iter().flat_map(HashMap::into_values).flat_map(|left| left.keys).collect();
            if open.is_empty() {
                return Ok(keys.iter().map(|key| found.remove(key)).collect());
            }
            if open.len() < asked {
                backoff = Backoff::default();
            }
            backoff.after(Failure::throttled()).await?;
        }
    }

    pub async fn swap(&self, swap: &Swap) -> Result<bool, Failure> {
        match swap {
            Swap::Insert { key, bytes, ttl } => self.write(key, None, bytes, *ttl).await,
            Swap::Replace { key, token, bytes, ttl } => self.write(key, Some(*token), bytes, *ttl).await,
            Swap::Delete { key } => {
                let delete = self.client.delete_item().table_name(&self.table).key(&self.key, S(key.clone()));
                repeating(|| delete.clone().send()).await.map(|_| true)
            }
        }
    }

    /// When a reply is lost, the record's token tells whether the write was made. If another pod has written since, nothing
    /// does, and the call fails.
    async fn write(&self, key: &str, expected: Option<u64>, bytes: &[u8], ttl: Duration) -> Result<bool, Failure> {
        let (token, mut backoff, mut may_be_made) = (fastrand::u64(..), Backoff::default(), false);
        loop {
            let Err(failure) = self.put(key, expected, token, bytes, ttl).await else { return Ok(true) };
            let has_lost = failure.code == "ConditionalCheckFailedException";
            if has_lost && !may_be_made {
                return Ok(false);
            }
            may_be_made |= failure.is_unanswered;
            if may_be_made {
                match self.read(&[key.to_owned()]).await?.pop().flatten().map(|record| record.token) {
                    Some(found) if found == token => return Ok(true),
                    Some(found) if Some(found) == expected && !has_lost => {}
                    // An insert is not sent again. It may have been made and then deleted, and would bring that record back.
                    _ => return Err(Failure::unknown_outcome()),
                }
            }
            backoff.after(failure).await?;
        }
    }

    async fn put(
        &self,
        key: &str,
        expected: Option<u64>,
        token: u64,
        bytes: &[u8],
        ttl: Duration,
    ) -> Result<(), Failure> {
        let now = self.now();
        let expiry = N(now.saturating_add(ttl).as_millis().div_ceil(1_000).to_string());
        let mut item = Item::from_iter(self.ttl_attribute.iter().map(|name| (name.clone(), expiry.clone())));
        item.insert(self.key.clone(), S(key.to_owned()));
        item.extend(ATTRIBUTES.map(str::to_owned).into_iter().zip([N(token.to_string()), B(Blob::new(bytes)), expiry]));
        let put = self.client.put_item().table_name(&self.table).set_item(Some(item));
        let put = put.expression_attribute_values(":now", N(now.as_secs().to_string()));
        let put = match expected {
            None => put.condition_expression(format!("attribute_not_exists({EXPIRY}) OR {EXPIRY} <= :now")),
            Some(token) => put
                .condition_expression(format!("{TOKEN} = :token AND {EXPIRY} > :now"))
                .expression_attribute_values(":token", N(token.to_string())),
        };
        Ok(put.send().await.map(drop)?)
    }

    /// `None` if it has expired, or is not ours.
    fn record_in(&self, mut item: Item) -> Option<(String, Record)> {
        let number = |name| item.get(name)?.as_n().ok()?.parse::<u64>().ok();
        let (token, _) = number(TOKEN).zip(number(EXPIRY).filter(|expiry| *expiry > self.now().as_secs()))?;
        match (item.remove(&self.key)?, item.remove(BYTES)?) {
            (S(key), B(bytes)) => Some((key, Record::new(token, bytes.into_inner()))),
            _ => None,
        }
    }

    fn now(&self) -> Duration {
        self.clock.now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default()
    }
}
