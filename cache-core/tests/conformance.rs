//! The conformance suite passes a sound store, and names the fault of each that is not.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::time::{Duration, SystemTime};

use cache_core::store::{Record, Snapshot, Store, StoreError, Swap, conformance};
use cache_core::testing::MemoryStore;
use futures_util::future::join_all;
use parking_lot::Mutex;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    None,
    /// It says that every 97th swap was made, and does not make it.
    DropsSwaps,
    /// It compares the token, and writes only later.
    ChecksThenWrites,
    IgnoresTokens,
    /// Each key counts from 1.
    CountsPerKey,
    /// Each key keeps its count through a delete, and not through an expiry.
    RestartsAfterExpiry,
    HashesContent,
    NeverExpires,
    /// Reads hide an expired record, and swaps still see it.
    ExpiresOnlyForReads,
    KeepsOldExpiry,
    FoldsCase,
    HasStoppedClock,
}

struct Faulty {
    fault: Fault,
    /// A deleted record stays, without its bytes.
    records: Mutex<HashMap<String, Kept>>,
    swaps: AtomicU64,
}

#[derive(Clone)]
struct Kept {
    token: u64,
    bytes: Option<Vec<u8>>,
    expires_at: SystemTime,
}

impl Faulty {
    fn key(&self, key: &str) -> String {
        if self.fault == Fault::FoldsCase { key.to_lowercase() } else { key.to_owned() }
    }

    fn get(&self, key: &str, ignores_expiry: bool) -> Option<Kept> {
        let is_live =
            |kept: &Kept| ignores_expiry || self.fault == Fault::NeverExpires || kept.expires_at > SystemTime::now();
        self.records.lock().get(&self.key(key)).cloned().filter(is_live)
    }

    async fn swap_one(&self, swap: &Swap) -> bool {
        let number = self.swaps.fetch_add(1, SeqCst) + 1;
        let kept = self.get(swap.key(), self.fault == Fault::ExpiresOnlyForReads);
        let present = kept.as_ref().filter(|kept| kept.bytes.is_some());
        let (is_allowed, bytes, ttl) = match swap {
            Swap::Insert { bytes, ttl, .. } => (present.is_none(), Some(bytes), *ttl),
            Swap::Replace { token, bytes, ttl, .. } => (
                present.is_some_and(|kept| kept.token == *token || self.fault == Fault::IgnoresTokens),
                Some(bytes),
                *ttl,
            ),
            Swap::Delete { .. } => (true, None, Duration::from_secs(600)),
        };
        if !is_allowed || (self.fault == Fault::DropsSwaps && number.is_multiple_of(97)) {
            return is_allowed;
        }
        if self.fault == Fault::ChecksThenWrites && present.is_some() {
            tokio::task::yield_now().await;
        }
        let token = match self.fault {
            Fault::CountsPerKey => present.map_or(1, |kept| kept.token + 1),
            Fault::RestartsAfterExpiry => kept.as_ref().map_or(1, |kept| kept.token + 1),
            Fault::HashesContent => bytes.map_or(0, |bytes| crc32fast::hash(bytes).into()),
            _ => number,
        };
        let old_expiry = present.filter(|_| self.fault == Fault::KeepsOldExpiry).map(|kept| kept.expires_at);
        let expires_at = old_expiry.unwrap_or(SystemTime::now() + ttl);
        self.records.lock().insert(self.key(swap.key()), Kept { token, bytes: bytes.cloned(), expires_at });
        true
    }
}

impl Store for Faulty {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let record = |key: &String| {
            let kept = self.get(key, false)?;
            Some(Record::new(kept.token, kept.bytes?))
        };
        let now = if self.fault == Fault::HasStoppedClock { SystemTime::UNIX_EPOCH } else { SystemTime::now() };
        Ok(Snapshot::new(now, keys.iter().map(record).collect()))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        Ok(join_all(swaps.iter().map(|swap| self.swap_one(swap))).await)
    }
}

async fn check(fault: Fault) -> Result<(), conformance::Violation> {
    conformance::check(Faulty { fault, records: Mutex::default(), swaps: AtomicU64::new(0) }).await
}

#[tokio::test]
async fn sound_stores_pass() {
    tokio::try_join!(conformance::check(MemoryStore::new()), check(Fault::None)).unwrap();
}

async fn assert_caught(faults: &[(Fault, &str)]) {
    let results = join_all(faults.iter().map(|(fault, _)| check(*fault))).await;
    for ((fault, rule), result) in faults.iter().zip(results) {
        assert!(result.as_ref().is_err_and(|violation| violation.to_string().contains(rule)), "{fault:?}: {result:?}");
    }
}

#[tokio::test]
async fn a_store_that_loses_a_swap_fails() {
    assert_caught(&[
        (Fault::DropsSwaps, "a read must answer for each key"),
        (Fault::ChecksThenWrites, "racing replaces both succeeded"),
        (Fault::IgnoresTokens, "must fail with another token"),
        (Fault::FoldsCase, "an insert must succeed"),
    ])
    .await;
}

#[tokio::test]
async fn a_store_that_repeats_a_token_fails() {
    assert_caught(&[
        (Fault::CountsPerKey, "repeated after a delete"),
        (Fault::RestartsAfterExpiry, "repeated after an expiry"),
        (Fault::HashesContent, "repeated by a replace"),
    ])
    .await;
}

#[tokio::test]
async fn a_store_that_ignores_an_expiry_fails() {
    assert_caught(&[
        (Fault::NeverExpires, "ignored by a read"),
        (Fault::ExpiresOnlyForReads, "ignored by a replace"),
        (Fault::KeepsOldExpiry, "a replace must set a new one"),
        (Fault::HasStoppedClock, "its clock must keep time"),
    ])
    .await;
}
