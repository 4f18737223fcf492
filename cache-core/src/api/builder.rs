use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::cache::Cache;
use super::declared::Declaration;
use crate::control::agent::Introduction;
use crate::engine::{Engine, OnOutage, Permits, Settings};
use crate::error::Error;
use crate::invalidation::{Confirm, Trust};
use crate::local::{Removal, RemovalListener, Size};
#[cfg(feature = "test-util")]
use crate::remote::memory::MemoryLink;
use crate::remote::polled::{self, AnyStore};
use crate::remote::records::MAX_NAMESPACE_BYTES;
#[cfg(feature = "redis")]
use crate::remote::redis::{self, Target, Urls};
use crate::remote::store::Store;
#[cfg(feature = "redis")]
use crate::remote::{Credentials, credentials};
use crate::remote::{Host, Remote};
use crate::runtime::Driver;
use crate::time::{Millis, duration, millis};

/// A load with late tags may go unstored if more than this many invalidations come while it runs.
const LOG_REACH: u64 = 65_536;

const DEFAULT_MAX_ENTRIES: u64 = 100_000;
const DEFAULT_MAX_BYTES: u64 = 256 << 20;
const MAX_POD_NAME_BYTES: usize = 200;
const HEARTBEAT: Millis = 1_000;
const DEFAULT_REDIS_TIMEOUT: Duration = Duration::from_millis(250);

/// Such a store's call may include opening a connection, or waiting for another process's write.
const DEFAULT_STORE_TIMEOUT: Duration = Duration::from_secs(2);

/// Three heartbeats of the shortest interval.
const LEAST_MAX_DISCONNECTED: Millis = 300;

#[derive(Clone)]
enum Sharing {
    None,
    Store(Arc<dyn AnyStore>),
    #[cfg(feature = "redis")]
    Redis(Urls),
    #[cfg(feature = "test-util")]
    Memory(MemoryLink),
}

/// The settings of a [`Cache`], from [`Cache::builder`].
#[derive(Clone)]
#[must_use]
pub struct CacheBuilder {
    store: Sharing,
    #[cfg(feature = "redis")]
    redis: redis::Options,
    namespace: String,
    timeout: Option<Duration>,
    on_outage: OnOutage,
    confirm: Confirm,
    inherits: Option<bool>,
    release: Option<String>,
    is_shadow: bool,
    pod_name: Option<String>,
    is_operator: bool,
    max_disconnected: Option<Millis>,
    log_reach: u64,
    max_entries: Option<u64>,
    max_bytes: Option<u64>,
    max_concurrent_loads: Option<usize>,
    max_queued_loads: usize,
    adaptive_limit: bool,
    max_background_loads: usize,
    on_removal: Option<RemovalListener>,
}

impl Default for CacheBuilder {
    fn default() -> Self {
        Self {
            store: Sharing::None,
            #[cfg(feature = "redis")]
            redis: redis::Options::default(),
            namespace: "cache".to_owned(),
            timeout: None,
            on_outage: OnOutage::default(),
            confirm: Confirm::default(),
            inherits: None,
            release: None,
            is_shadow: false,
            pod_name: None,
            is_operator: false,
            max_disconnected: None,
            log_reach: LOG_REACH,
            max_entries: None,
            max_bytes: None,
            max_concurrent_loads: None,
            max_queued_loads: 1024,
            adaptive_limit: true,
            max_background_loads: 64,
            on_removal: None,
        }
    }
}

#[cfg(feature = "redis")]
impl CacheBuilder {
    /// Shares the cache through one Redis server: `redis[s]://[[user]:password@]host[:port][/database]`.
    ///
    /// The parameters `db`, `user`, `password` and `ssl` are followed. Those that only tune other clients are
    /// ignored, and [`build`](Self::build) refuses any other.
    pub fn redis(self, url: impl Into<String>) -> Self {
        Self { store: Sharing::Redis(Urls::Single(url.into())), ..self }
    }

    /// Shares the cache through one endpoint that hides several shards, as ElastiCache Serverless, Redis
    /// Enterprise and Azure Managed Redis can. The URL is as for [`redis`](Self::redis).
    ///
    /// Each script then keeps to one slot and publishes nothing. An invalidation takes three round trips,
    /// and reading an entry with tags two. While pods use the namespace in another way, this one is refused.
    pub fn redis_proxy(self, url: impl Into<String>) -> Self {
        Self { store: Sharing::Redis(Urls::Proxy(url.into())), ..self }
    }

    /// Shares the cache through a Redis Cluster, given the URLs of some of its nodes.
    pub fn redis_cluster(self, urls: impl IntoIterator<Item: Into<String>>) -> Self {
        Self { store: Sharing::Redis(Urls::Cluster(urls.into_iter().map(Into::into).collect())), ..self }
    }

    /// Shares the cache through the primary that these sentinels name.
    ///
    /// `primary` is the name that they know it by. If it needs a password, TLS or a database
    /// number, write a URL with that name as its host: `redis://:password@mymaster/2`.
    pub fn redis_sentinel(self, sentinels: impl IntoIterator<Item: Into<String>>, primary: impl Into<String>) -> Self {
        let sentinels = sentinels.into_iter().map(Into::into).collect();
        Self { store: Sharing::Redis(Urls::Sentinel { sentinels, primary: primary.into() }), ..self }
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
        self.redis.credentials = Some(credentials::erase(provider));
        self
    }

    /// How often a pod opens a connection to learn whether its one address now leads to another server: every
    /// 2 s by default. A longer time spares a large fleet TLS handshakes. If the old server goes on as a
    /// primary, a pod may miss invalidations for this long.
    pub fn redis_address_check_interval(mut self, interval: Duration) -> Self {
        self.redis.address_check = interval;
        self
    }
}

impl CacheBuilder {
    /// Shares the cache through a store other than Redis, such as that of `cache-postgres` or `cache-sqlite`.
    pub fn store(self, store: impl Store) -> Self {
        Self { store: Sharing::Store(Arc::new(store)), ..self }
    }

    /// How long the store may make no progress while calls wait for it. Past that the breaker opens. By default
    /// 250 ms for Redis, and 2 s for another store.
    pub fn store_timeout(self, timeout: Duration) -> Self {
        Self { timeout: Some(timeout), ..self }
    }

    /// Shares the cache through a [`MemoryStore`](crate::testing::MemoryStore), in place of Redis.
    #[cfg(feature = "test-util")]
    pub fn memory(self, link: &MemoryLink) -> Self {
        Self { store: Sharing::Memory(link.clone()), ..self }
    }

    /// What every key and channel in the store starts with: `cache` by default. Pods share entries and
    /// invalidations only within a namespace.
    pub fn namespace(self, namespace: impl Into<String>) -> Self {
        Self { namespace: namespace.into(), ..self }
    }

    /// What a miss does while the store cannot be used. By default it bypasses the store.
    pub fn on_outage(self, on_outage: OnOutage) -> Self {
        Self { on_outage, ..self }
    }

    /// When this pod's writes return. By default they wait until no pod would serve the older value. The pod answers
    /// other pods' writes whatever this says.
    pub fn confirm(self, confirm: Confirm) -> Self {
        Self { confirm, ..self }
    }

    /// Says whether entries [inherit](crate::Policy::inherit) where their policy does not say, those of layers too.
    /// By default they do. Pods that differ in this share invalidations and leases, but no values.
    pub fn inherit(self, inherits: bool) -> Self {
        Self { inherits: Some(inherits), ..self }
    }

    /// Keeps all values to the pods that have this `id`, such as the commit that they were built from. Each deploy
    /// then starts cold. Invalidations still reach every release.
    ///
    /// Without this, a deploy keeps the values of each cached function whose own code and value type have not changed.
    /// It keeps them even if something else has, such as a function that it calls or a layer's handler.
    pub fn release(self, id: impl fmt::Display) -> Self {
        Self { release: Some(id.to_string().trim().to_owned()), ..self }
    }

    /// Gives [`Policy::shadow`](crate::Policy::shadow) to every entry, those of layers too.
    pub fn shadow(self, is_shadow: bool) -> Self {
        Self { is_shadow, ..self }
    }

    /// What [operators](crate::fleet) see this pod as, in at most 200 bytes. By default it is the variable
    /// `HOSTNAME` and the id of the process.
    pub fn pod_name(self, name: impl Into<String>) -> Self {
        Self { pod_name: Some(name.into()), ..self }
    }

    /// For a program that only steers or invalidates, and serves no calls. The fleet does not count it as a pod, and no
    /// write waits for it. So if it does read, each call asks the store, or the origin for a `local` value.
    pub fn operator(self) -> Self {
        Self { is_operator: true, ..self }
    }

    /// How long a pod that cannot reach the store serves from memory, where it may have missed an
    /// invalidation. At least 300 ms.
    ///
    /// Without this it loads an entry again after 10 s, but still gives the old value if that load fails or takes over 1 s.
    pub fn max_disconnected(self, limit: Duration) -> Self {
        Self { max_disconnected: Some(millis(limit).max(LEAST_MAX_DISCONNECTED)), ..self }
    }

    /// Makes the pod's log of invalidations forget this soon, so that a short test meets that.
    #[cfg(feature = "test-util")]
    #[doc(hidden)]
    pub fn log_reach(self, invalidations: u64) -> Self {
        Self { log_reach: invalidations, ..self }
    }

    /// The most entries in memory: 100,000 by default, and no limit if only
    /// [`max_bytes`](Self::max_bytes) is set.
    pub fn max_entries(self, entries: u64) -> Self {
        Self { max_entries: Some(entries), ..self }
    }

    /// The most bytes in memory: 256 MiB by default. An entry counts as its key, its value,
    /// 240 bytes, and 128 for each late tag or inherited key. A value is weighed through serde or its codec. One with
    /// neither counts as its `size_of`, unless it has a [`weigh`](crate::Named::weigh).
    pub fn max_bytes(self, bytes: u64) -> Self {
        Self { max_bytes: Some(bytes), ..self }
    }

    /// Calls `listener` for each value that leaves this pod's memory while the cache lives.
    ///
    /// It runs outside every lock of the cache, so it may use the cache. It may run on a caller's task, so keep
    /// it short. A value that has expired, gone idle or been invalidated is no longer served from that moment, and
    /// leaves within 30 s.
    ///
    /// ```
    /// use cache_core::{Cache, RemovalCause};
    ///
    /// let cache = Cache::builder()
    ///     .on_removal(|removal| {
    ///         if removal.cause() == RemovalCause::Evicted {
    ///             println!("{} had no room for {:?}", removal.name(), removal.value::<String>());
    ///         }
    ///     })
    ///     .build();
    /// ```
    pub fn on_removal(self, listener: impl Fn(&Removal) + Send + Sync + 'static) -> Self {
        Self { on_removal: Some(RemovalListener::new(listener)), ..self }
    }

    /// Whether a name's loads queue once its origin slows down under them. It is on by default.
    pub fn adaptive_limit(self, adaptive_limit: bool) -> Self {
        Self { adaptive_limit, ..self }
    }

    /// The most loads that run at once in this pod, over all names, whatever [their own limits](Self::adaptive_limit) allow.
    /// There is no such ceiling by default.
    pub fn max_concurrent_loads(self, loads: usize) -> Self {
        Self { max_concurrent_loads: Some(loads), ..self }
    }

    /// The most loads that wait behind [`max_concurrent_loads`](Self::max_concurrent_loads):
    /// 1,024 by default. Others fail with [`Error::Overloaded`].
    pub fn max_queued_loads(self, max_queued_loads: usize) -> Self {
        Self { max_queued_loads, ..self }
    }

    /// The most background refreshes and checks of `verify` at once: 64 by default.
    /// Other stale keys wait for a later call.
    pub fn max_background_loads(self, max_background_loads: usize) -> Self {
        Self { max_background_loads, ..self }
    }

    /// Builds the cache. It succeeds while the store is down, and connects in the background.
    ///
    /// # Errors
    ///
    /// [`Error::Config`], which names the setting that cannot be used.
    pub fn build(self) -> Result<Cache, Error> {
        self.validate()?;
        let (driver, connect) = self.connector()?;
        let default_max_entries = if self.max_bytes.is_some() { u64::MAX } else { DEFAULT_MAX_ENTRIES };
        let settings = Settings {
            driver,
            log_reach: self.log_reach,
            limits: Size {
                entries: self.max_entries.unwrap_or(default_max_entries),
                bytes: self.max_bytes.unwrap_or(DEFAULT_MAX_BYTES),
            },
            on_removal: self.on_removal,
            trust: if connect.is_some() { Trust::new(self.max_disconnected) } else { Trust::complete() },
            permits: Permits::new(self.max_concurrent_loads, self.max_queued_loads, self.adaptive_limit),
            max_background_loads: self.max_background_loads,
            on_outage: self.on_outage,
            confirm: self.confirm,
            inherits: self.inherits,
            release: self.release,
            declared_code: Declaration::fingerprints,
            introduction: Introduction {
                namespace: self.namespace,
                pod_name: self.pod_name.unwrap_or_else(default_pod_name),
                is_operator: self.is_operator,
                declared_names: || Declaration::all().map(Declaration::name).collect(),
                declared_tags: || Declaration::all().map(Declaration::sample_tags).collect(),
                declared_templates: || Declaration::all().flat_map(Declaration::templates).collect(),
            },
        };
        let engine = Engine::new(settings, |host| connect.map(|connect| connect(host)));
        engine.names.control(|controls| controls.is_shadow = self.is_shadow);
        Ok(Cache { engine })
    }

    fn validate(&self) -> Result<(), Error> {
        let is_plain = |c: char| c.is_alphanumeric() || "-_.:/@".contains(c);
        if self.namespace.is_empty() || !self.namespace.chars().all(is_plain) {
            return Err(Error::config(
                "namespace",
                format!("{:?} must be letters, digits or any of -_.:/@", self.namespace),
            ));
        }
        if matches!(self.store, Sharing::Store(_)) && self.namespace.len() > MAX_NAMESPACE_BYTES {
            return Err(Error::config("namespace", format!("with this store it may have {MAX_NAMESPACE_BYTES} bytes")));
        }
        if self.pod_name.as_ref().is_some_and(|name| name.len() > MAX_POD_NAME_BYTES) {
            return Err(Error::config("pod_name", format!("it may have {MAX_POD_NAME_BYTES} bytes")));
        }
        if self.release.as_ref().is_some_and(String::is_empty) {
            return Err(Error::config("release", "it is empty, so it would not tell one build from another"));
        }
        let zeros = [
            ("max_entries", self.max_entries == Some(0)),
            ("max_bytes", self.max_bytes == Some(0)),
            ("max_concurrent_loads", self.max_concurrent_loads == Some(0)),
            #[cfg(feature = "redis")]
            ("redis_address_check_interval", self.redis.address_check.is_zero()),
            ("store_timeout", self.timeout == Some(Duration::ZERO)),
        ];
        zeros
            .iter()
            .find(|(_, is_zero)| *is_zero)
            .map_or(Ok(()), |(setting, _)| Err(Error::config(setting, "it must be above zero")))
    }

    #[allow(unused_variables, reason = "used only behind features")]
    fn connector(&self) -> Result<(Driver, Option<Connect>), Error> {
        let heartbeat = duration(self.max_disconnected.map_or(HEARTBEAT, |limit| HEARTBEAT.min(limit / 3)));
        let namespace = self.namespace.clone();
        let default_timeout =
            if matches!(self.store, Sharing::Store(_)) { DEFAULT_STORE_TIMEOUT } else { DEFAULT_REDIS_TIMEOUT };
        let deadline = self.timeout.map_or(default_timeout, |timeout| duration(millis(timeout)));
        Ok(match &self.store {
            Sharing::None => (Driver::Caller, None),
            Sharing::Store(store) => {
                let store = Arc::clone(store);
                let driver = Driver::thread()?;
                let own = driver.clone();
                let connect =
                    move |host| Arc::new(polled::Client::new(store, &namespace, deadline, heartbeat, host, own)) as _;
                (driver, Some(Box::new(connect)))
            }
            #[cfg(feature = "redis")]
            Sharing::Redis(urls) => {
                let target = Target::new(urls, &self.redis)?;
                let driver = Driver::thread()?;
                let own = driver.clone();
                let connect = move |host| Arc::new(target.open(namespace, deadline, heartbeat, host, own)) as _;
                (driver, Some(Box::new(connect)))
            }
            #[cfg(feature = "test-util")]
            Sharing::Memory(link) => {
                let link = link.clone();
                (Driver::Caller, Some(Box::new(move |host| Arc::new(link.open(namespace, heartbeat, host.listener)))))
            }
        })
    }
}

fn default_pod_name() -> String {
    let host = std::env::var("HOSTNAME").unwrap_or_else(|_| "pod".to_owned());
    format!("{host:.40}/{}", std::process::id())
}

type Connect = Box<dyn FnOnce(Host) -> Arc<dyn Remote>>;

/// Shows no URL, since one may hold a password.
impl fmt::Debug for CacheBuilder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CacheBuilder").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}
