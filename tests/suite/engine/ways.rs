//! One face for all the ways into the cache, so that a test is written once.

use std::convert::Infallible;
use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use axum::body::Body;
use cache_core::{CacheBuilder, Counts, Error, Named, cached, depends_on, warm};
use cache_tower::CacheLayer;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::{Request, Response};
use http_body_util::BodyExt;
use parking_lot::Mutex;
use tokio::task::JoinHandle;
use tokio::time::timeout;
use tower::{Layer, ServiceExt, service_fn};

use super::*;

pub const LEASE: Duration = Duration::from_secs(1);

/// The one value that every way's `store_if` rejects.
pub const REJECTED: u64 = u64::MAX;

/// The code behind the cache.
#[derive(Clone)]
pub struct Load(Arc<dyn Fn() -> BoxFuture<'static, io::Result<u64>> + Send + Sync>);

impl Load {
    pub fn new<F>(load: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = io::Result<u64>> + Send + 'static,
    {
        Self(Arc::new(move || load().boxed()))
    }

    pub fn of(origin: &Origin) -> Self {
        let origin = origin.clone();
        Self::new(move || origin.clone().load())
    }

    pub fn giving(value: u64) -> Self {
        Self::new(move || async move { Ok(value) })
    }

    /// The same, naming this tag at its very end, even after an error.
    pub fn tagged(self, tag: &'static str) -> Self {
        Self::new(move || self.clone().run().inspect(move |_| depends_on(tag)))
    }

    /// The same, with its result this much later.
    pub fn slowed(self, delay: Duration) -> Self {
        Self::new(move || {
            let load = self.clone();
            async move {
                let result = load.run().await;
                sleep(delay).await;
                result
            }
        })
    }

    pub async fn run(self) -> io::Result<u64> {
        (self.0)().await
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Way {
    Attribute,
    Owned,
    Borrowed,
    Batch,
    Warm,
    Http,
}

impl Way {
    pub const ALL: [Self; 6] = [Self::Attribute, Self::Owned, Self::Borrowed, Self::Batch, Self::Warm, Self::Http];
}

/// One way in on one kind of fleet. `stale` is varied too, since it lets a load outlive its caller.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub fleet: &'a Fleet,
    pub way: Way,
    pub has_stale: bool,
}

impl<'a> Setup<'a> {
    pub fn all(fleet: &'a Fleet) -> Vec<Self> {
        let with_and_without_stale = |way| [false, true].map(|has_stale| Self { fleet, way, has_stale });
        Way::ALL.into_iter().flat_map(with_and_without_stale).collect()
    }

    /// Runs the test for all setups at once, so that those in real time wait side by side.
    pub async fn run_all(fleet: &'a Fleet, test: impl AsyncFn(Self)) {
        let run = async |setup| AssertUnwindSafe(test(setup)).catch_unwind().await.is_err().then_some(setup);
        let outcomes = join_all(Self::all(fleet).into_iter().map(run)).await;
        let failed = Vec::from_iter(outcomes.into_iter().flatten());
        assert!(failed.is_empty(), "it fails for {failed:?}");
    }

    /// Pods that share a namespace with no others. With no store they are all the same cache.
    pub async fn pods<const N: usize>(self) -> [Pod; N] {
        self.pods_with(|builder| builder).await
    }

    pub async fn pods_with<const N: usize>(self, configure: impl Fn(CacheBuilder) -> CacheBuilder) -> [Pod; N] {
        let caches = caches(self.fleet, configure).await;
        caches.map(|cache| Pod { cache, way: self.way, has_stale: self.has_stale })
    }

    pub async fn within<T>(self, limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
        within(self.fleet, limit, what, future).await
    }
}

impl fmt::Debug for Setup<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}{}", self.way, if self.has_stale { " with stale" } else { "" })
    }
}

/// Connected caches in a new namespace. A round trip to the store in memory takes 4 ms, so that a
/// call has to wait for each reply, as it does with Redis.
pub async fn caches<const N: usize>(fleet: &Fleet, configure: impl Fn(CacheBuilder) -> CacheBuilder) -> [Cache; N] {
    static NAMESPACES: AtomicUsize = AtomicUsize::new(0);
    let namespace = format!("test-{}", NAMESPACES.fetch_add(1, Relaxed));
    let build = || {
        let mut builder = fleet.builder().namespace(&namespace);
        if let Fleet::Memory(store) = fleet {
            let link = store.link();
            link.set_latency(ms(2));
            builder = builder.memory(&link);
        }
        configure(builder).build().unwrap()
    };
    let caches: [Cache; N] = if let Fleet::Alone(_) = fleet {
        let only = build();
        std::array::from_fn(|_| only.clone())
    } else {
        std::array::from_fn(|_| build())
    };
    for cache in &caches {
        connected(cache).await;
    }
    caches
}

/// Fails if the future takes longer than `limit`. With a real server the clock is real too, and the
/// machine may be busy, so the limit is then only well short of the default `load_limit`.
pub async fn within<T>(fleet: &Fleet, limit: Duration, what: &str, future: impl Future<Output = T>) -> T {
    let has_server = !matches!(fleet, Fleet::Alone(_) | Fleet::Memory(_));
    let limit = if has_server { limit + secs(10) } else { limit };
    timeout(limit, future).await.unwrap_or_else(|_| panic!("{what} took more than {limit:?}"))
}

/// A cache and a way into it. Entries are `sync`, live for an hour and carry the tag `all`.
#[derive(Clone)]
pub struct Pod {
    pub cache: Cache,
    pub way: Way,
    pub has_stale: bool,
}

impl Pod {
    pub fn get(&self, key: u64, load: &Load) -> BoxFuture<'static, io::Result<u64>> {
        self.clone().call(key, load.clone()).boxed()
    }

    pub fn spawn_get(&self, key: u64, load: &Load) -> JoinHandle<io::Result<u64>> {
        tokio::spawn(self.get(key, load))
    }

    pub async fn invalidate(&self, key: u64) -> Result<(), Error> {
        match self.way {
            Way::Attribute if self.has_stale => self.with_stale_entry(key).invalidate().await,
            Way::Attribute => self.without_stale_entry(key).invalidate().await,
            Way::Owned | Way::Borrowed | Way::Warm => self.named().invalidate(&key).await,
            Way::Batch => self.batched().invalidate(&key).await,
            Way::Http => self.layer().purge(&format!("/{key}").parse().unwrap()).await,
        }
    }

    /// A layer cannot mark one key, so for it this marks the tag `all`.
    pub async fn mark_stale(&self, key: u64) -> Result<(), Error> {
        match self.way {
            Way::Attribute if self.has_stale => self.with_stale_entry(key).mark_stale().await,
            Way::Attribute => self.without_stale_entry(key).mark_stale().await,
            Way::Owned | Way::Borrowed | Way::Warm => self.named().mark_stale(&key).await,
            Way::Batch => self.batched().mark_stale(&key).await,
            Way::Http => self.cache.mark_tag_stale("all").await,
        }
    }

    /// Whether a call is given a stale value while a new one loads.
    pub fn serves_stale(&self) -> bool {
        self.has_stale && !matches!(self.way, Way::Borrowed | Way::Warm)
    }

    pub async fn value(&self, key: u64, load: &Load) -> u64 {
        soon(self.get(key, load)).await.unwrap()
    }

    /// A layer has no `set`, so for it this is an invalidation and a request.
    pub async fn set(&self, key: u64, value: u64) -> Result<(), Error> {
        match self.way {
            Way::Attribute if self.has_stale => self.with_stale_entry(key).set(value).await,
            Way::Attribute => self.without_stale_entry(key).set(value).await,
            Way::Owned | Way::Borrowed | Way::Warm => self.named().set(&key, value).await,
            Way::Batch => self.batched().set(&key, Some(value)).await,
            Way::Http => {
                self.refresh(key, &Load::giving(value)).await.unwrap();
                Ok(())
            }
        }
    }

    /// A layer has no `refresh`, so for it this is an invalidation and a request.
    pub async fn refresh(&self, key: u64, load: &Load) -> io::Result<u64> {
        match self.way {
            Way::Attribute if self.has_stale => self.with_stale_entry(key).refresh(load).await?,
            Way::Attribute => self.without_stale_entry(key).refresh(load).await?,
            Way::Owned | Way::Borrowed | Way::Warm => self.named().refresh(&key, || load.clone().run()).await,
            Way::Batch => {
                let load = async || load.clone().run().await.map(Some);
                self.batched().refresh(&key, load).await.map(Option::unwrap)
            }
            Way::Http => {
                self.invalidate(key).await?;
                self.get(key, load).await
            }
        }
    }

    pub fn name(&self) -> &'static str {
        match self.way {
            Way::Attribute if self.has_stale => "attribute with stale",
            Way::Attribute => "attribute",
            Way::Owned | Way::Borrowed | Way::Warm => "named",
            Way::Batch => "batch",
            Way::Http => "layer",
        }
    }

    pub fn counts(&self) -> Counts {
        self.cache.stats().of(self.name())
    }

    async fn call(self, key: u64, load: Load) -> io::Result<u64> {
        match self.way {
            Way::Attribute if self.has_stale => self.with_stale(key, &load).await,
            Way::Attribute => self.without_stale(key, &load).await,
            Way::Owned => self.named().get_or_load(&key, || load.run()).await,
            Way::Borrowed => self.named().get_or_load_borrowed(&key, || load.run()).await,
            Way::Batch => self.call_in_batch(key, load).await,
            Way::Warm => self.call_in_warm(key, load).await,
            Way::Http => self.request(key, load).await,
        }
    }

    #[cached(
        sync, ttl = "1h", lease = LEASE, tags("all"), store_if = |value| *value != REJECTED,
        name = "attribute", cache = self.cache, skip(self, load), handle = without_stale_entry,
    )]
    async fn without_stale(&self, key: u64, load: &Load) -> io::Result<u64> {
        load.clone().run().await
    }

    #[cached(
        sync, ttl = "1h", stale = "1h", lease = LEASE, tags("all"), store_if = |value| *value != REJECTED,
        name = "attribute with stale", cache = self.cache, skip(self, load), handle = with_stale_entry,
    )]
    async fn with_stale(&self, key: u64, load: &Load) -> io::Result<u64> {
        load.clone().run().await
    }

    fn policy(&self) -> Policy {
        let policy = sync_for(HOUR).lease(LEASE);
        if self.has_stale { policy.stale(HOUR) } else { policy }
    }

    fn named(&self) -> Named<u64, u64> {
        self.cache.named("named", self.policy()).tags(|_| ["all"]).store_if(|value| *value != REJECTED)
    }

    fn batched(&self) -> Named<u64, Option<u64>> {
        self.cache.named("batch", self.policy()).tags(|_| ["all"]).store_if(|value| *value != Some(REJECTED))
    }

    fn layer(&self) -> CacheLayer<cache_tower::Public> {
        let layer = CacheLayer::public(self.cache.clone()).name("layer").policy(self.policy());
        layer.tags(|_| ["all"]).store_if(|response| response.headers["x-value"] != REJECTED.to_string())
    }

    async fn call_in_batch(&self, key: u64, load: Load) -> io::Result<u64> {
        let load_all = move |keys: Vec<u64>| load.clone().run().map(move |value| io::Result::Ok([(keys[0], value?)]));
        let values = self.batched().get_many([key], load_all).await?;
        Ok(values[0].unwrap())
    }

    /// `warm` keeps only a report, so the call's result is taken on its way there.
    async fn call_in_warm(&self, key: u64, load: Load) -> io::Result<u64> {
        let named = self.named();
        let taken = Mutex::new(Err(io::Error::other("`warm` gave up on the call")));
        let call = async |key: u64| {
            let load = load.clone();
            let result = named.get_or_load(&key, || load.run()).await;
            let outcome = if result.is_ok() { Ok(()) } else { Err(()) };
            *taken.lock() = result;
            outcome
        };
        _ = warm([key], 1, &call).await;
        taken.into_inner()
    }

    async fn request(&self, key: u64, load: Load) -> io::Result<u64> {
        let handler = service_fn(move |_: Request<Body>| {
            load.clone().run().map(|result| {
                let response = match result {
                    Ok(value) => Response::builder().header("x-value", value).body(Body::from(value.to_string())),
                    Err(_) => Response::builder().status(500).header("x-value", "none").body(Body::empty()),
                };
                Ok::<_, Infallible>(response.unwrap())
            })
        });
        let request = Request::get(format!("/{key}")).header("host", "shop.test").body(Body::empty()).unwrap();
        let service = self.layer().layer(handler);
        let Ok(response) = service.oneshot(request).await;
        if response.status() != 200 {
            return Err(io::Error::other(format!("the status is {}", response.status())));
        }
        let body = response.into_body().collect().await.unwrap().to_bytes();
        Ok(str::from_utf8(&body).unwrap().parse().unwrap())
    }
}
