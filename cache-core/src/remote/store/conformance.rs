//! Checks that a [`Store`] keeps its contract.
//!
//! ```
//! use cache_core::store::conformance;
//! # use cache_core::testing::MemoryStore as MyStore;
//!
//! # #[tokio::main] async fn main() -> Result<(), conformance::Violation> {
//! conformance::check(MyStore::new()).await?;
//! # Ok(()) }
//! ```

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::try_join_all;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::{Record, Store, StoreError, Swap};
use crate::key::Token;

const LONG: Duration = Duration::from_secs(600);
const SHORT: Duration = Duration::from_secs(1);

/// A store may count in whole seconds.
const PAST_SHORT: Duration = Duration::from_millis(2_200);

const WRITERS: u64 = 8;
const INCREMENTS: u64 = 25;

/// The rule that a store has broken.
#[derive(Clone, Debug, thiserror::Error)]
#[error("the store does not conform: {0}")]
pub struct Violation(String);

impl From<StoreError> for Violation {
    fn from(error: StoreError) -> Self {
        Self(format!("a call failed: {error}"))
    }
}

type Checked<T = ()> = Result<T, Violation>;

/// Runs every check, in about three seconds. It writes only keys of its own, which expire within ten minutes.
///
/// # Errors
///
/// The first rule that the store breaks.
pub async fn check(store: impl Store) -> Result<(), Violation> {
    let subject = Arc::new(Subject { store, prefix: format!("conformance:{}:", Token::new()) });
    subject.swaps_are_conditional().await?;
    subject.keys_and_bytes_are_kept_exactly().await?;
    subject.calls_may_have_many_keys().await?;
    subject.tokens_never_repeat().await?;
    subject.racing_swaps_have_one_winner().await?;
    subject.records_expire().await
}

fn require(holds: bool, rule: &str) -> Checked {
    if holds { Ok(()) } else { Err(Violation(rule.to_owned())) }
}

struct Subject<S> {
    store: S,
    prefix: String,
}

impl<S: Store> Subject<S> {
    async fn swaps_are_conditional(&self) -> Checked {
        let key = self.key("conditional");
        require(self.get(&key).await?.is_none(), "a key that was never written must have no record")?;
        require(!self.replace(&key, 1, b"x", LONG).await?, "a replace must fail where there is no record")?;
        let first = self.create(&key, b"first", LONG).await?;
        require(!self.insert(&key, b"x", LONG).await?, "an insert must fail where there is a record")?;
        require(!self.replace(&key, first ^ 1, b"x", LONG).await?, "a replace must fail with another token")?;
        require(self.expect(&key, b"first").await? == first, "a swap that fails must leave the token alone")?;

        require(self.replace(&key, first, b"second", LONG).await?, "a replace must succeed with the record's token")?;
        let second = self.expect(&key, b"second").await?;
        for _ in 0..2 {
            require(self.delete(&key).await?, "a delete must always count as made")?;
            require(self.get(&key).await?.is_none(), "a swap was lost: a deleted record is still there")?;
        }
        require(!self.replace(&key, second, b"x", LONG).await?, "a replace must fail after a delete")
    }

    async fn keys_and_bytes_are_kept_exactly(&self) -> Checked {
        let longest = "x".repeat(250 - self.prefix.len());
        let keys = ["a", "A", "á", "a'\"\\%_{},", &longest].map(|name| self.key(name));
        let every_byte = (0..=u8::MAX).cycle();
        let contents = [0, 1, 256, 3_000, 300_000].map(|length| Vec::from_iter(every_byte.clone().take(length)));
        for (key, bytes) in keys.iter().zip(&contents) {
            self.create(key, bytes, LONG).await?;
        }
        for (key, bytes) in keys.iter().zip(&contents) {
            self.expect(key, bytes).await?;
        }
        Ok(())
    }

    async fn calls_may_have_many_keys(&self) -> Checked {
        // They are not in sorted order, so a store that sorts them must put the answers back.
        let keys = Vec::from_iter((0..3_000).rev().map(|number| self.key(&format!("many:{number}"))));
        let insert = |key: &String| Swap::Insert { key: key.clone(), bytes: key.clone().into(), ttl: LONG };
        let is_early = |place: usize| place.is_multiple_of(3);
        self.store.swap(&Vec::from_iter(keys.iter().step_by(3).map(insert))).await?;

        let records = self.store.read(&keys).await?.records;
        let found = records.iter().map(|record| record.as_ref().map(|record| &record.bytes[..]));
        let expected = keys.iter().enumerate().map(|(place, key)| is_early(place).then_some(key.as_bytes()));
        require(found.eq(expected), "a read must answer for each key, in their order")?;

        let made = self.store.swap(&Vec::from_iter(keys.iter().map(insert))).await?;
        let expected = (0..keys.len()).map(|place| !is_early(place));
        require(made.into_iter().eq(expected), "each swap must succeed or fail by itself, and answer in its place")?;
        let records = self.store.read(&keys).await?.records;
        require(records.iter().all(Option::is_some), "a swap was lost: one of many records is missing")
    }

    async fn tokens_never_repeat(&self) -> Checked {
        let key = self.key("tokens");
        let mut tokens = BTreeSet::new();
        for _ in 0..20 {
            let inserted = self.create(&key, b"same", LONG).await?;
            require(tokens.insert(inserted), "a token was repeated after a delete")?;
            self.replace(&key, inserted, b"same", LONG).await?;
            require(tokens.insert(self.expect(&key, b"same").await?), "a token was repeated by a replace")?;
            self.delete(&key).await?;
        }
        Ok(())
    }

    async fn racing_swaps_have_one_winner(self: &Arc<Self>) -> Checked {
        for round in 0..10 {
            let key = self.key(&format!("race:{round}"));
            let made = try_join_all((0..WRITERS).map(|_| self.insert(&key, b"x", LONG))).await?;
            require(made.into_iter().filter(|made| *made).count() == 1, "of racing inserts, exactly one must succeed")?;
        }
        let key = self.key("counter");
        self.create(&key, b"", LONG).await?;
        let writers = JoinSet::from_iter((0..WRITERS).map(|_| Arc::clone(self).lengthen(key.clone())));
        writers.join_all().await.into_iter().collect::<Checked>()?;
        let length = self.get(&key).await?.map_or(0, |record| record.bytes.len() as u64);
        require(length == WRITERS * INCREMENTS, "a swap was lost: racing replaces both succeeded with one token")
    }

    /// Adds one byte at a time to a record.
    async fn lengthen(self: Arc<Self>, key: String) -> Checked {
        let mut added = 0;
        // A replace fails only because another has succeeded, which bounds the attempts.
        for _ in 0..WRITERS * INCREMENTS {
            let Some(Record { token, mut bytes }) = self.get(&key).await? else { break };
            bytes.push(0);
            tokio::task::yield_now().await;
            added += u64::from(self.replace(&key, token, &bytes, LONG).await?);
            if added == INCREMENTS {
                return Ok(());
            }
        }
        require(false, "of racing replaces, one must succeed")
    }

    async fn records_expire(&self) -> Checked {
        let [expiring, shortened, lengthened] = ["expiring", "shortened", "lengthened"].map(|name| self.key(name));
        let expired_token = self.create(&expiring, b"x", SHORT).await?;
        self.replace(&shortened, self.create(&shortened, b"x", LONG).await?, b"x", SHORT).await?;
        self.replace(&lengthened, self.create(&lengthened, b"x", SHORT).await?, b"x", LONG).await?;

        let began = Instant::now();
        let before = self.store.read(&[]).await?.now;
        sleep(PAST_SHORT).await;
        let passed = self.store.read(&[]).await?.now.duration_since(before).unwrap_or_default();
        let margin = Duration::from_millis(100);
        let keeps_time = (PAST_SHORT - margin..began.elapsed() + margin).contains(&passed);
        require(keeps_time, "its clock must keep time, to the millisecond")?;

        require(self.get(&expiring).await?.is_none(), "an expiry was ignored by a read")?;
        require(self.get(&shortened).await?.is_none(), "an expiry was ignored: a replace must set a new one")?;
        require(!self.replace(&expiring, expired_token, b"x", LONG).await?, "an expiry was ignored by a replace")?;
        require(self.insert(&expiring, b"x", LONG).await?, "an expiry was ignored by an insert")?;
        require(self.expect(&expiring, b"x").await? != expired_token, "a token was repeated after an expiry")?;
        self.store.sweep().await?;
        require(
            self.get(&lengthened).await?.is_some(),
            "a record must last until its latest expiry, through a sweep too",
        )
    }

    fn key(&self, name: &str) -> String {
        format!("{}{name}", self.prefix)
    }

    async fn get(&self, key: &str) -> Checked<Option<Record>> {
        let mut records = self.store.read(&[key.to_owned()]).await?.records;
        require(records.len() == 1, "a read must answer for each key, in their order")?;
        Ok(records.remove(0))
    }

    /// Returns the token of a record that must be there.
    async fn expect(&self, key: &str, bytes: &[u8]) -> Checked<u64> {
        let record = self.get(key).await?.filter(|record| record.bytes == bytes);
        let lost = || Violation("a swap was lost: a read did not give exactly what was last written".to_owned());
        record.map(|record| record.token).ok_or_else(lost)
    }

    /// Returns the new record's token.
    async fn create(&self, key: &str, bytes: &[u8], ttl: Duration) -> Checked<u64> {
        require(self.insert(key, bytes, ttl).await?, "an insert must succeed where there is no record")?;
        self.expect(key, bytes).await
    }

    async fn insert(&self, key: &str, bytes: &[u8], ttl: Duration) -> Checked<bool> {
        self.swap(Swap::Insert { key: key.to_owned(), bytes: bytes.to_vec(), ttl }).await
    }

    async fn replace(&self, key: &str, token: u64, bytes: &[u8], ttl: Duration) -> Checked<bool> {
        self.swap(Swap::Replace { key: key.to_owned(), token, bytes: bytes.to_vec(), ttl }).await
    }

    async fn delete(&self, key: &str) -> Checked<bool> {
        self.swap(Swap::Delete { key: key.to_owned() }).await
    }

    async fn swap(&self, swap: Swap) -> Checked<bool> {
        let made = self.store.swap(&[swap]).await?;
        require(made.len() == 1, "a swap must answer for each write")?;
        Ok(made[0])
    }
}
