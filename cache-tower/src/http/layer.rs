use std::sync::Arc;
use std::time::Duration;

use cache_core::__private::Identity;
use cache_core::{Cache, CacheKey, Policy};
use http::request::Parts;
use tower::Layer;

use super::{CacheService, Keyed, Public};

/// How long a URI whose response may not be shared goes straight to the inner service.
const MARKER_TTL: Duration = Duration::from_secs(10);

/// Caches responses to `GET`, and merges identical requests into one per fleet.
///
/// It stores a 200 whose body has a known length of at most 8 MiB, and which has no `Set-Cookie`,
/// `Cache-Control`, `Expires`, `Pragma` or `Vary`. Every other response goes to its own caller
/// alone. Requests that are conditional, or have a body, a `Range` or an `Upgrade`, pass through.
///
/// Put authentication outside the layer: a hit does not reach the inner service.
///
/// ```
/// use std::time::Duration;
/// use axum::{Router, routing::get};
/// use cache_core::Cache;
/// use cache_tower::CacheLayer;
///
/// #[derive(Clone, cache_core::CacheKey)]
/// struct Tenant(String);
///
/// let (cache, ttl) = (Cache::default(), Duration::from_secs(45));
/// let catalog = Router::new()
///     .route("/products", get(async || "everyone's"))
///     .layer(CacheLayer::public(cache.clone()).ttl(ttl));
/// let orders = Router::new()
///     .route("/orders", get(async || "one tenant's"))
///     .layer(CacheLayer::keyed(cache, |parts| parts.extensions.get::<Tenant>().cloned()).ttl(ttl));
/// let app: Router = catalog.merge(orders);
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct CacheLayer<A> {
    audience: A,
    settings: Settings,
}

#[derive(Clone, Debug)]
pub(super) struct Settings {
    pub cache: Cache,
    pub identity: Identity,
    pub policy: Policy,
    pub has_ttl: bool,
}

impl CacheLayer<Public> {
    /// Shares each response with everyone. A request that has `Authorization`,
    /// `Proxy-Authorization`, `Cookie`, `X-API-Key` or `X-Auth-Token` passes through.
    pub fn public(cache: Cache) -> Self {
        Self::new(cache, Public)
    }
}

impl<K: CacheKey, F: Fn(&Parts) -> Option<K>> CacheLayer<Keyed<F>> {
    /// Shares each response with everyone who has the same key. `None` passes the request through.
    pub fn keyed(cache: Cache, key: F) -> Self {
        Self::new(cache, Keyed(Arc::new(key)))
    }
}

macro_rules! policy_options {
    ($($name:ident)*) => {$(
        #[doc = concat!("As [`Policy::", stringify!($name), "`].")]
        pub fn $name(mut self, length: Duration) -> Self {
            self.settings.policy = self.settings.policy.$name(length);
            self
        }
    )*};
}

impl<A> CacheLayer<A> {
    fn new(cache: Cache, audience: A) -> Self {
        let policy = Policy::new(Duration::ZERO).sync().negative_ttl(MARKER_TTL);
        Self {
            audience,
            settings: Settings { cache, identity: Identity::new("http", "", false), policy, has_ttl: false },
        }
    }

    /// How long a response is fresh. Without it, every request passes through.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.settings.policy = self.settings.policy.ttl(ttl);
        self.settings.has_ttl = true;
        self
    }

    /// The name in keys, stats and [`Cache::invalidate_name`]: `http` by default. Layers that can
    /// give different answers for one URI need different names.
    pub fn name(mut self, name: &str) -> Self {
        self.settings.identity = Identity::new(name, "", false);
        self
    }

    /// As [`Policy::local`].
    pub fn local(mut self) -> Self {
        self.settings.policy = self.settings.policy.local();
        self
    }

    policy_options!(jitter random_jitter refresh stale stale_if_error error_ttl timeout soft_timeout lease load_limit);
}

impl<A: Clone, S> Layer<S> for CacheLayer<A> {
    type Service = CacheService<A, S>;

    fn layer(&self, inner: S) -> Self::Service {
        CacheService { inner, audience: self.audience.clone(), settings: Arc::new(self.settings.clone()) }
    }
}
