use std::time::{Duration, SystemTime};

use super::error::StoreError;

/// Records that all pods of a fleet see alike, for [`CacheBuilder::store`](crate::CacheBuilder::store).
///
/// - A read sees every swap that returned before it began. A replica that lags will not do.
/// - A record that has expired is absent, to reads and to swaps. It may last up to two seconds longer than asked.
/// - A store that is full may drop any record.
///
/// The methods run on the cache's own thread, in a tokio runtime, so they must not block. A call may be dropped
/// at any point. It has up to some thousands of keys, each of them once. A key is at most 250 bytes of UTF-8,
/// with no space or control character.
pub trait Store: Send + Sync + 'static {
    /// Returns the record under each key. They need not all be from the same moment.
    fn read(&self, keys: &[String]) -> impl Future<Output = Result<Snapshot, StoreError>> + Send;

    /// Tries each swap, and says for each whether it was made. Each is atomic by itself, and their order is free.
    fn swap(&self, swaps: &[Swap]) -> impl Future<Output = Result<Vec<bool>, StoreError>> + Send;

    /// Makes the swaps so far outlast a power failure. A pod calls it before it confirms an invalidation.
    ///
    /// Only a store that can lose its latest writes in a fault that also ends every pod needs it. After any other
    /// loss, the pods repeat their invalidations.
    fn persist(&self) -> impl Future<Output = Result<(), StoreError>> + Send {
        async { Ok(()) }
    }

    /// Ends when some pod may have written this key, at any time since the last such future ended.
    ///
    /// Each pod polls one record for invalidations. While these wake-ups keep coming, it polls far less often, and hears
    /// sooner. One that is lost only delays it. By default none comes.
    fn changed(&self, _key: &str) -> impl Future<Output = ()> + Send {
        std::future::pending()
    }

    /// The least time between a pod's polls of one record, for a store that limits or bills them. By default there is none.
    fn poll_interval(&self) -> Duration {
        Duration::ZERO
    }

    /// Frees the room of expired records, if the store does not do that itself. Each pod calls it about every 10 s.
    fn sweep(&self) -> impl Future<Output = Result<(), StoreError>> + Send {
        async { Ok(()) }
    }
}

/// The answer to [`Store::read`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The store's own time, to the millisecond. Every deadline is set by it, so that pods' clocks decide nothing.
    pub now: SystemTime,
    /// One for each key, in their order.
    pub records: Vec<Option<Record>>,
    /// False if `now` is from a [`PodClock`](super::PodClock), so that other pods may have another time.
    pub(crate) has_shared_clock: bool,
}

impl Snapshot {
    /// The records that were read, at the store's time `now`. A store that has no such clock takes a [`PodClock`](super::PodClock).
    pub fn new(now: SystemTime, records: Vec<Option<Record>>) -> Self {
        Self { now, records, has_shared_clock: true }
    }
}

/// What a store has under a key.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record {
    /// The store makes a new one for each write. No key gets the same twice, not even after an expiry or a
    /// crash. 64 random bits will do.
    pub token: u64,
    /// What was written.
    pub bytes: Vec<u8>,
}

impl Record {
    /// The bytes of the write that was given this token.
    pub fn new(token: u64, bytes: Vec<u8>) -> Self {
        Self { token, bytes }
    }
}

/// One write of [`Store::swap`]. A store must handle every kind, so no release adds one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Swap {
    /// Writes the record if the key has none.
    Insert {
        /// Where to write.
        key: String,
        /// What to write.
        bytes: Vec<u8>,
        /// How long from now the record lasts. It is above zero.
        ttl: Duration,
    },
    /// Writes the record if the key has one with this token.
    Replace {
        /// Where to write.
        key: String,
        /// The token of the record that was read.
        token: u64,
        /// What to write.
        bytes: Vec<u8>,
        /// How long from now the record lasts, whatever the old one had left. It is above zero.
        ttl: Duration,
    },
    /// Removes the key's record. It counts as made even if there was none.
    Delete {
        /// What to remove.
        key: String,
    },
}

impl Swap {
    /// The key that it writes.
    pub fn key(&self) -> &str {
        match self {
            Self::Insert { key, .. } | Self::Replace { key, .. } | Self::Delete { key } => key,
        }
    }
}
