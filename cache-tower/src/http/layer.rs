use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cache_core::raw::Tags;
use cache_core::{Error, Policy, Tag};
use http::{Response, Uri, request, response};
use tower::Layer;

use super::CacheService;
use super::reply::label;
use crate::Public;
use crate::shared::settings::{Common, Hook, common_options};
use crate::shared::target::uri_tag;

/// A shared HTTP cache by RFC 9111, which merges identical requests into one per fleet.
///
/// A response's own `Cache-Control` and `Expires` decide how long it lives, and [`ttl`](Self::ttl)
/// applies where it says nothing. One with `Set-Cookie` is never stored or shared. A successful
/// `POST`, `PUT`, `PATCH` or `DELETE` invalidates its URI on every pod.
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
#[derive(Clone)]
#[must_use]
pub struct CacheLayer<A = Public> {
    settings: Settings,
    audience: PhantomData<A>,
}

#[derive(Clone)]
pub(super) struct Settings {
    pub common: Common,
    /// The name as `Cache-Status` gives it.
    pub label: String,
    pub policy: Policy,
    pub has_ttl: bool,
    is_local: bool,
    /// Inside an axum router, which may be nested and see only the end of a path.
    pub is_routed: bool,
    pub overrides: bool,
    pub is_behind_tls: bool,
    pub honors_client_no_cache: bool,
    pub ignored_parameters: Vec<String>,
    pub tags: Hook<request::Parts, Tags>,
    pub ttl_with: Hook<response::Parts, Duration>,
    pub store_if: Hook<response::Parts, bool>,
    pub fallback: Hook<Error, Response<Bytes>>,
}

common_options!(CacheLayer, "http");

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
    fn new(common: Common) -> Self {
        let settings = Settings {
            common,
            label: String::new(),
            policy: Policy::new(Duration::ZERO),
            has_ttl: false,
            is_local: false,
            is_routed: false,
            overrides: false,
            is_behind_tls: false,
            honors_client_no_cache: false,
            ignored_parameters: Vec::new(),
            tags: None,
            ttl_with: None,
            store_if: None,
            fallback: None,
        };
        Self { settings, audience: PhantomData }
    }

    /// The lifetime of a response that gives none, if its status is cacheable by default. Without
    /// it, such a response is not stored.
    pub fn ttl(self, ttl: Duration) -> Self {
        let policy = self.settings.policy.clone().ttl(ttl);
        self.policy(policy)
    }

    /// Like [`ttl`](Self::ttl), but it also replaces the lifetime that such a response gives.
    /// `no-store`, `no-cache` and `private` still hold.
    pub fn override_ttl(mut self, ttl: Duration) -> Self {
        self.settings.overrides = true;
        self.ttl(ttl)
    }

    /// Takes the `ttl` from each response. With zero, only the response's own lifetime counts.
    pub fn ttl_with(mut self, ttl: impl Fn(&response::Parts) -> Duration + Send + Sync + 'static) -> Self {
        self.settings.ttl_with = Some(Arc::new(ttl));
        self
    }

    /// Sets the `ttl` and every other option of a [`Policy`] at once. A layer is always `sync`.
    pub fn policy(mut self, policy: Policy) -> Self {
        (self.settings.policy, self.settings.has_ttl) = (policy, true);
        self
    }

    /// The whole lifetime of a 404 or 410 that gives none.
    pub fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.settings.policy = self.settings.policy.negative_ttl(ttl);
        self
    }

    /// As [`Policy::local`]. A later [`policy`](Self::policy) does not undo it.
    pub fn local(mut self) -> Self {
        self.settings.is_local = true;
        self
    }

    policy_options!(jitter random_jitter refresh stale stale_if_error error_ttl timeout soft_timeout lease load_limit);

    /// Stores only the responses that this accepts. Each of the others goes to its own caller alone.
    pub fn store_if(mut self, accepts: impl Fn(&response::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.settings.store_if = Some(Arc::new(accepts));
        self
    }

    /// Gives each entry up to 60 tags, from its request. They are the tags of `#[cached]`, so one
    /// [`invalidate_tag`](cache_core::Cache::invalidate_tag) clears both.
    pub fn tags<I: IntoIterator<Item: Tag>>(
        mut self,
        tags: impl Fn(&request::Parts) -> I + Send + Sync + 'static,
    ) -> Self {
        self.settings.tags = Some(Arc::new(move |request| tags(request).into_iter().collect()));
        self
    }

    /// Gives the response in place of the layer's own 503 or 504. It is not stored.
    pub fn fallback<B: Into<Bytes>>(mut self, respond: impl Fn(&Error) -> Response<B> + Send + Sync + 'static) -> Self {
        self.settings.fallback = Some(Arc::new(move |error| respond(error).map(Into::into)));
        self
    }

    /// Leaves these query parameters out of the key, and removes them before the inner service.
    /// A name that ends in `*` is a prefix, as in `utm_*`.
    pub fn ignore_query(mut self, names: impl IntoIterator<Item: Into<String>>) -> Self {
        self.settings.ignored_parameters.extend(names.into_iter().map(Into::into));
        self
    }

    /// Takes requests that name no scheme for `https`. HTTP/1.1 requests name none, so a server
    /// that ends TLS itself needs this for them to share entries with HTTP/2.
    pub fn assume_https(mut self) -> Self {
        self.settings.is_behind_tls = true;
        self
    }

    /// Lets a request's `no-cache` or `max-age` replace the stored response. Any client can then
    /// make the inner service work, so it is off by default.
    pub fn honor_client_no_cache(mut self) -> Self {
        self.settings.honors_client_no_cache = true;
        self
    }

    /// Removes a URI's responses from every pod, for all variants, keys and layers. A URI with no
    /// host stands for every host.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](cache_core::Cache::invalidate_tag).
    pub fn purge(&self, uri: &Uri) -> impl Future<Output = Result<(), Error>> + Send + use<'_, A> {
        let host = uri.authority().map_or("", |authority| authority.as_str());
        self.settings.common.cache.invalidate_tag(uri_tag(host.as_bytes(), &self.settings.without_ignored(uri)))
    }
}

impl<A, S> Layer<S> for CacheLayer<A> {
    type Service = CacheService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.settings.common.declare();
        let mut settings = self.settings.clone();
        settings.label = label(settings.common.entries.name());
        // By its name, since this must also hold for an axum that this crate is not built with.
        settings.is_routed = type_name::<S>().contains("axum::routing::route::Route");
        if settings.is_local {
            settings.policy = settings.policy.local();
        }
        CacheService { inner, settings: Arc::new(settings) }
    }
}
