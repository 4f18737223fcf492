#[macro_use]
mod fleet;
mod logs;
mod origin;
mod pod;

use std::io;
use std::time::Duration;

use cache_core::{Cache, Connection, Counts, Error, Named, Policy};
use tokio::task::JoinHandle;

pub use self::fleet::{Fleet, hear};
pub use self::logs::Logs;
pub use self::origin::{Gate, Origin};
pub use self::pod::PodProcess;

pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Text that goes to a store at its full length. It repeats only further apart than compression looks back.
pub fn noise(length: usize) -> String {
    static BLOCK: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        let mut random = fastrand::Rng::with_seed(0);
        (0..70_000).map(|_| random.alphanumeric()).collect()
    });
    let mut text = BLOCK[..length.min(BLOCK.len())].repeat(length.div_ceil(BLOCK.len()));
    text.truncate(length);
    text
}

pub fn sync_for(ttl: Duration) -> Policy {
    Policy::new(ttl).sync()
}

/// Waits for a state that other tasks are bringing about.
pub async fn until(what: &str, mut holds: impl FnMut() -> bool) {
    eventually(what, async || holds()).await;
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let deadline = tokio::time::Instant::now() + secs(30);
    while !holds().await {
        assert!(tokio::time::Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(ms(1)).await;
    }
}

/// Fails in place of hanging.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(secs(30), future).await.expect("it never finished")
}

/// On a paused clock: lets every other task run until it waits.
pub async fn settle() {
    tokio::time::sleep(ms(1)).await;
}

pub async fn connected(cache: &Cache) {
    until("the cache connects", || {
        matches!(cache.health().connection(), Connection::Connected | Connection::NotConfigured)
    })
    .await;
}

pub fn cache_error(error: &io::Error) -> &Error {
    error.get_ref().and_then(|inner| inner.downcast_ref()).unwrap_or_else(|| panic!("not the cache's error: {error}"))
}

/// One pod's view of the name `item`, whose entry for key 7 carries the tags `all` and `item:7`.
#[derive(Clone)]
pub struct Items {
    pub cache: Cache,
    pub named: Named<u64, u64>,
    origin: Origin,
}

impl Items {
    pub fn new(cache: Cache, policy: Policy, origin: &Origin) -> Self {
        let named = cache.named("item", policy).tags(|key| ["all".to_owned(), format!("item:{key}")]);
        Self { cache, named, origin: origin.clone() }
    }

    pub fn with(self, configure: impl FnOnce(Named<u64, u64>) -> Named<u64, u64>) -> Self {
        Self { named: configure(self.named), ..self }
    }

    pub async fn try_get(&self, key: u64) -> io::Result<u64> {
        let origin = self.origin.clone();
        self.named.get_or_load(&key, move || origin.load()).await
    }

    pub async fn get(&self, key: u64) -> u64 {
        soon(self.try_get(key)).await.unwrap()
    }

    pub fn spawn_get(&self, key: u64) -> JoinHandle<io::Result<u64>> {
        let items = self.clone();
        tokio::spawn(async move { items.try_get(key).await })
    }

    /// Starts a call whose load has read the origin and then waits at the gate.
    pub async fn get_held(&self, key: u64) -> (JoinHandle<io::Result<u64>>, Gate) {
        let gate = self.origin.hold_next();
        let call = self.spawn_get(key);
        gate.reached().await;
        (call, gate)
    }

    /// Starts calls, and returns once they all wait for another's load.
    pub async fn spawn_waiters(&self, key: u64, count: u64) -> Vec<JoinHandle<io::Result<u64>>> {
        let before = self.counts().loads_coalesced;
        let waiters = (0..count).map(|_| self.spawn_get(key)).collect();
        until("all wait", || self.counts().loads_coalesced == before + count).await;
        waiters
    }

    pub fn counts(&self) -> Counts {
        self.cache.stats().of("item")
    }
}

pub async fn value_of(call: JoinHandle<io::Result<u64>>) -> u64 {
    soon(call).await.unwrap().unwrap()
}

pub async fn values_of(calls: Vec<JoinHandle<io::Result<u64>>>) -> Vec<u64> {
    futures_util::future::join_all(calls.into_iter().map(value_of)).await
}
