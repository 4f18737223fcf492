use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use super::cache::Cache;
use crate::engine::{Engine, OnOutage, Permits, Settings};
use crate::error::Error;
use crate::invalidation::Trust;
use crate::local::Limits;
#[cfg(feature = "test-util")]
use crate::remote::memory::MemoryLink;
#[cfg(feature = "redis")]
use crate::remote::redis::{self, Credentials, Target, Urls};
use crate::remote::{Listener, Remote};
use crate::runtime::Driver;
use crate::time::{Millis, duration, millis};

const DEFAULT_MAX_ENTRIES: u64 = 100_000;
const DEFAULT_MAX_BYTES: u64 = 256 << 20;
const HEARTBEAT: Millis = 1_000;

/// Three heartbeats of the shortest interval.
const LEAST_MAX_DISCONNECTED: Millis = 300;

#[derive(Clone)]
enum Store {
    None,
    #[cfg(feature = "redis")]
    Redis(Urls),
    #[cfg(feature = "test-util")]
    Memory(MemoryLink),
}

/// The settings of a [`Cache`], from [`Cache::builder`].
#[derive(Clone)]
#[must_use]
pub struct CacheBuilder {
    store: Store,
    #[cfg(feature = "redis")]
    redis: redis::Options,
    namespace: String,
    redis_timeout: Duration,
    on_outage: OnOutage,
    inherits: bool,
    max_disconnected: Option<Millis>,
    max_entries: Option<u64>,
    max_bytes: Option<u64>,
    max_concurrent_loads: Option<usize>,
    max_queued_loads: usize,
    max_background_loads: usize,
}

impl Default for CacheBuilder {
    fn default() -> Self {
        Self {
            store: Store::None,
            #[cfg(feature = "redis")]
            redis: redis::Options::default(),
            namespace: "cache".to_owned(),
            redis_timeout: Duration::from_millis(250),
            on_outage: OnOutage::default(),
            inherits: false,
            max_disconnected: None,
            max_entries: None,
            max_bytes: None,
            max_concurrent_loads: None,
            max_queued_loads: 1024,
            max_background_loads: 64,
        }
    }
}

#[cfg(feature = "redis")]
impl CacheBuilder {
    /// Shares the cache through one Redis server: `redis[s]://[[user]:password@]host[:port][/database]`.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { store: Store::Redis(Urls::Single(url.into())), ..self }
    }

    /// Shares the cache through one endpoint that hides several shards, as ElastiCache Serverless, Redis
    /// Enterprise and Azure Managed Redis can. The URL is as for [`redis`](Self::redis).
    ///
    /// Each script then keeps to one slot and publishes nothing. An invalidation takes three round trips,
    /// and reading an entry with tags two. Every pod of the namespace must connect this way.
    pub fn redis_proxy(self, url: impl Into<String>) -> Self {
        Self { store: Store::Redis(Urls::Proxy(url.into())), ..self }
    }

    /// Shares the cache through a Redis Cluster, given the URLs of some of its nodes.
    pub fn redis_cluster(self, urls: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { store: Store::Redis(Urls::Cluster(urls.into_iter().map(Into::into).collect())), ..self }
    }

    /// Shares the cache through the primary that these sentinels name.
    ///
    /// `primary` is the name that they know it by. If it needs a password, TLS or a database
    /// number, write a URL with that name as its host: `redis://:password@mymaster/2`.
    pub fn redis_sentinel(self, sentinels: impl IntoIterator<Item: Into<String>>, primary: impl Into<String>) -> Self {
        let sentinels = sentinels.into_iter().map(Into::into).collect();
        Self { store: Store::Redis(Urls::Sentinel { sentinels, primary: primary.into() }), ..self }
    }

    /// Trusts these PEM certificates for `rediss://`, in place of the system's.
    #[cfg(feature = "tls-no-provider")]
    pub fn redis_root_certificates(mut self, pem: impl Into<Vec<u8>>) -> Self {
        self.redis.tls.root_certificates = Some(pem.into());
        self
    }

    /// Presents this PEM certificate chain and private key to a Redis that asks for one.
    #[cfg(feature = "tls-no-provider")]
    pub fn redis_client_certificate(mut self, chain: impl Into<Vec<u8>>, key: impl Into<Vec<u8>>) -> Self {
        self.redis.tls.identity = Some((chain.into(), key.into()));
        self
    }

    /// Checks the servers' certificates against this name, in place of the address that is dialled. It is
    /// for Cluster nodes and sentinels that announce IP addresses.
    #[cfg(feature = "tls-no-provider")]
    pub fn redis_server_name(mut self, name: impl Into<String>) -> Self {
        self.redis.tls.server_name = Some(name.into());
        self
    }

    /// Accepts any certificate. Whoever can intercept the connection can then read the password and the
    /// values, and change them. It is for services with self-signed certificates that change, such as Heroku's.
    #[cfg(feature = "tls-no-provider")]
    pub fn redis_dangerously_skip_verification(mut self) -> Self {
        self.redis.tls.skips_verification = true;
        self
    }

    /// Takes the user and password from a provider, in place of the URL's. It is for tokens that expire and
    /// passwords that are rotated.
    ///
    /// The provider runs on a thread and runtime of its own. It is called at once, then halfway through each
    /// result's validity, and whenever Redis denies access. Its error is logged, and it is called again.
    ///
    /// ```no_run
    /// use std::time::Duration;
    /// use cache_core::{Cache, Credentials};
    /// # async fn sign_token() -> std::io::Result<String> { todo!() }
    ///
    /// let cache = Cache::builder()
    ///     .redis("redis://cache.internal")
    ///     .redis_credentials(|| async {
    ///         let token = sign_token().await?;
    ///         std::io::Result::Ok(Credentials::new("shop", token).valid_for(Duration::from_secs(900)))
    ///     })
    ///     .build();
    /// ```
    pub fn redis_credentials<F, E>(mut self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        self.redis.credentials = Some(Arc::new(move || {
            let credentials = provider();
            Box::pin(async { credentials.await.map_err(|error| format!("{error:#}")) })
        }));
        self
    }

    /// Lets one notice name up to 256 tags, which spares Redis and every pod work when writes name many. It has
    /// no effect on a Cluster, where each tag is deleted in one step with its own notice.
    ///
    /// Turn it on only once no pod runs release 0.1.0. Such a pod takes each of these notices for a gap,
    /// and checks all its entries against Redis again.
    pub fn redis_batch_notices(mut self, batches: bool) -> Self {
        self.redis.batches_notices = batches;
        self
    }

    /// How often a pod opens a connection to learn whether its one address now leads to another server: every
    /// 2 s by default. A longer time spares a large fleet TLS handshakes. If the old server goes on as a
    /// primary, a pod may miss invalidations for this long.
    pub fn redis_address_check(mut self, interval: Duration) -> Self {
        self.redis.address_check = interval;
        self
    }

    /// How long a connection may make no progress while calls wait on it: 250 ms by default. Past that
    /// the breaker opens.
    pub fn redis_timeout(self, redis_timeout: Duration) -> Self {
        Self { redis_timeout: duration(millis(redis_timeout)), ..self }
    }
}

impl CacheBuilder {
    /// Shares the cache through a [`MemoryStore`](crate::testing::MemoryStore), in place of Redis.
    #[cfg(feature = "test-util")]
    pub fn memory(self, link: &MemoryLink) -> Self {
        Self { store: Store::Memory(link.clone()), ..self }
    }

    /// What every Redis key and channel starts with: `cache` by default. Pods share entries and
    /// invalidations only within a namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// What a miss does while Redis cannot be used. By default it bypasses Redis.
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        Self { on_outage, ..self }
    }

    /// Gives [`Policy::inherit`](crate::Policy::inherit) to every entry, those of layers too. It is off
    /// by default. Pods that differ in this share invalidations and leases, but no values.
    pub fn inherit(self, inherits: bool) -> Self {
        Self { inherits, ..self }
    }

    /// How long a pod that cannot reach Redis serves from memory, where it may have missed an
    /// invalidation. By default, to each entry's own deadline. At least 300 ms.
    pub fn max_disconnected(self, limit: Duration) -> Self {
        Self { max_disconnected: Some(millis(limit).max(LEAST_MAX_DISCONNECTED)), ..self }
    }

    /// The most entries in memory: 100,000 by default, and no limit if only
    /// [`max_bytes`](Self::max_bytes) is set.
    pub fn max_entries(self, entries: u64) -> Self {
        Self { max_entries: Some(entries), ..self }
    }

    /// The most bytes in memory: 256 MiB by default. An entry counts as its key, its value,
    /// 400 bytes, and 256 for each tag or inherited key, or 112 for a lone tag. A value is weighed through serde or its codec. One with neither
    /// counts as its `size_of`, unless it has a [`weigh`](crate::Named::weigh).
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// The most loads that run at once in this pod, over all keys. No limit by default.
    pub fn max_concurrent_loads(self, loads: usize) -> Self {
        Self { max_concurrent_loads: Some(loads), ..self }
    }

    /// The most loads that wait behind [`max_concurrent_loads`](Self::max_concurrent_loads):
    /// 1,024 by default. Others fail with [`Error::Overloaded`].
    pub fn max_queued_loads(self, max_queued_loads: usize) -> Self {
        Self { max_queued_loads, ..self }
    }

    /// The most background refreshes at once: 64 by default. Other stale keys wait for a later call.
    pub fn max_background_loads(self, max_background_loads: usize) -> Self {
        Self { max_background_loads, ..self }
    }

    /// Builds the cache. It succeeds while Redis is down, and connects in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], which names the setting that cannot be used.
    pub fn build(self) -> Result<Cache, Error> {
        self.validate()?;
        let (driver, connect) = self.store()?;
        let default_max_entries = if self.max_bytes.is_some() { u64::MAX } else { DEFAULT_MAX_ENTRIES };
        let settings = Settings {
            driver,
            limits: Limits {
                entries: self.max_entries.unwrap_or(default_max_entries),
                bytes: self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            },
            trust: if connect.is_some() { Trust::new(self.max_disconnected) } else { Trust::complete() },
            permits: Permits::new(self.max_concurrent_loads, self.max_queued_loads),
            max_background_loads: self.max_background_loads,
            on_outage: self.on_outage,
            inherits: self.inherits,
        };
        Ok(Cache { engine: Engine::new(settings, |listener| connect.map(|connect| connect(listener))) })
    }

    fn validate(&self) -> Result<(), Error> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.:/@".contains(c);
        if self.namespace.is_empty() || !self.namespace.chars().all(is_plain) {
            return Err(Error::config(
                "namespace",
                format!("{:?} must be letters, digits or any of -_.:/@", self.namespace),
            ));
        }
        let zeros = [
            ("max_entries", self.max_entries == Some(0)),
            ("max_bytes", self.max_bytes == Some(0)),
            ("max_concurrent_loads", self.max_concurrent_loads == Some(0)),
            ("redis_timeout", self.redis_timeout.is_zero()),
        ];
        zeros
            .iter()
            .find(|(_, is_zero)| *is_zero)
            .map_or(Ok(()), |(setting, _)| Err(Error::config(setting, "it must be above zero")))
    }

    #[allow(unused_variables, reason = "used only behind features")]
    fn store(&self) -> Result<(Driver, Option<Connect>), Error> {
        let heartbeat = duration(self.max_disconnected.map_or(HEARTBEAT, |limit| HEARTBEAT.min(limit / 3)));
        let namespace = self.namespace.clone();
        let deadline = self.redis_timeout;
        Ok(match &self.store {
            Store::None => (Driver::Caller, None),
            #[cfg(feature = "redis")]
            Store::Redis(urls) => {
                let target = Target::new(urls, &self.redis)?;
                let no_thread = |error| Error::unavailable(format!("the cache's thread did not start: {error}"));
                let driver = Driver::thread().map_err(no_thread)?;
                let own = driver.clone();
                let connect = move |listener| Arc::new(target.open(namespace, deadline, heartbeat, listener, own)) as _;
                (driver, Some(Box::new(connect)))
            }
            #[cfg(feature = "test-util")]
            Store::Memory(link) => {
                let link = link.clone();
                (Driver::Caller, Some(Box::new(move |listener| Arc::new(link.open(namespace, heartbeat, listener)))))
            }
        })
    }
}

type Connect = Box<dyn FnOnce(Weak<dyn Listener>) -> Arc<dyn Remote>>;

/// Shows no URL, since one may hold a password.
impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
