use std::any::type_name;
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use cache_core::{Error, Explanation, Policy, Tag};
use http::{Request, Response, Uri, request, response};
use tower::Layer;

use super::cache_status::CacheStatus;
use super::explain::explain;
use super::service::CacheService;
use super::settings::Settings;
use super::tags::TAG_FIELDS;
use crate::explain::NotCached;
use crate::rules::duration::millis;
use crate::rules::sharing::Public;
use crate::rules::splitting;
use crate::settings::{CommonSettings, common_options};
use crate::target::url_tag;

/// A shared HTTP cache by RFC 9111, which merges identical requests into one per fleet.
///
/// A response's own `Cache-Control` and `Expires` decide how long it lives, and [`ttl`](Self::ttl)
/// applies where it says nothing. One with `Set-Cookie` is never stored or shared. A successful
/// `POST`, `PUT`, `PATCH` or `DELETE` invalidates its URI on every pod. A response also goes when a cached
/// call that it was built from is invalidated, unless the layer has [`no_inherit`](Self::no_inherit).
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
/// let cache = Cache::default();
/// let ttl = Duration::from_secs(45);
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
    sharing: PhantomData<A>,
}

common_options!(CacheLayer, "http", super::check::is_same);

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
    fn new(common: CommonSettings) -> Self {
        Self { settings: Settings::new(common), sharing: PhantomData }
    }

    /// The lifetime of a response that gives none, if its status is cacheable by default. Without
    /// it, such a response is not stored.
    ///
    /// A [`public`](Self::public) layer then keys on every request header that it does not know to be harmless. See
    /// [`ignore_header`](Self::ignore_header).
    pub fn ttl(self, ttl: Duration) -> Self {
        let policy = self.settings.policy.clone().ttl(ttl);
        self.policy(policy)
    }

    /// Like [`ttl`](Self::ttl), but it also replaces the lifetime that such a response gives.
    /// `no-store`, `no-cache` and `private` still hold.
    pub fn override_ttl(mut self, ttl: Duration) -> Self {
        self.settings.overrides_ttl = true;
        self.ttl(ttl)
    }

    /// Takes the `ttl` from each response. With zero, only the response's own lifetime counts.
    pub fn ttl_with(mut self, ttl: impl Fn(&response::Parts) -> Duration + Send + Sync + 'static) -> Self {
        self.settings.ttl_with = Some(Arc::new(ttl));
        self
    }

    /// Sets the `ttl` and every other option of a [`Policy`] at once. A layer is always `sync`.
    pub fn policy(mut self, policy: Policy) -> Self {
        self.settings.policy = policy;
        self.settings.has_ttl = true;
        self
    }

    /// The whole lifetime of a 404 or 410 that gives none.
    pub fn negative_ttl(mut self, ttl: Duration) -> Self {
        self.settings.policy = self.settings.policy.negative_ttl(ttl);
        self.settings.has_negative_ttl = true;
        self
    }

    /// As [`Policy::local`]. A later [`policy`](Self::policy) does not undo it.
    pub fn local(mut self) -> Self {
        self.settings.is_local = true;
        self
    }

    policy_options!(jitter random_jitter refresh stale stale_if_error error_ttl timeout soft_timeout lease load_limit idle);

    /// Stores only the responses that this accepts. Each of the others goes to its own caller alone.
    pub fn store_if(mut self, accepts: impl Fn(&response::Parts) -> bool + Send + Sync + 'static) -> Self {
        self.settings.store_if = Some(Arc::new(accepts));
        self
    }

    /// Gives each entry tags, from its request. They are the tags of `#[cached]`, so one
    /// [`invalidate_tag`](cache_core::Cache::invalidate_tag) clears both.
    pub fn tags<I: IntoIterator<Item: Tag>>(
        mut self,
        tags: impl Fn(&request::Parts) -> I + Send + Sync + 'static,
    ) -> Self {
        self.settings.tags = Some(Arc::new(move |request| tags(request).into_iter().collect()));
        self
    }

    /// Gives each entry tags from its route's path parameters, as in `"article:{slug}"`. It needs the layer
    /// to be inside an axum router. If the route lacks a parameter, the request passes through, with one warning.
    pub fn route_tags(mut self, templates: impl IntoIterator<Item: Into<String>>) -> Self {
        for template in templates {
            self.settings.route_tags.add(template.into());
        }
        self
    }

    /// Gives each entry the tags in its response's `Surrogate-Key` and `Cache-Tag`, as
    /// [`depends_on`](cache_core::depends_on) would.
    pub fn response_tags(mut self) -> Self {
        self.settings.takes_response_tags = true;
        self
    }

    /// Keeps `Surrogate-Key` and `Cache-Tag` from the client.
    pub fn hide_response_tags(mut self) -> Self {
        self.settings.hides_tag_headers = true;
        TAG_FIELDS.into_iter().fold(self, Self::per_request_header)
    }

    /// Declares the layer to be a CDN. A response's `CDN-Cache-Control` then takes the place of its
    /// `Cache-Control` and `Expires`, by RFC 9213.
    pub fn cdn(mut self) -> Self {
        self.settings.is_cdn = true;
        self
    }

    /// Gives a stored response that has no `ETag` one from its body, so that clients get 304.
    pub fn generate_etags(mut self) -> Self {
        self.settings.generates_etags = true;
        self
    }

    /// A response with `Last-Modified` and no lifetime is fresh for a tenth of the time since then, and at most this long.
    pub fn heuristic_ttl(mut self, limit: Duration) -> Self {
        self.settings.max_heuristic = Some(millis(limit));
        self
    }

    /// For this long after its lifetime, a response is served when the inner service returns an `Err`, unless
    /// it forbids that. Unlike [`stale_if_error`](Self::stale_if_error), it does not hide a 5xx.
    pub fn stale_if_unreachable(mut self, length: Duration) -> Self {
        self.settings.stale_if_unreachable = millis(length);
        self
    }

    /// Shares one response among all sites, and removes `Origin` before the inner service. Use it where CORS
    /// is handled further out. Otherwise each `Origin` gets a variant of its own.
    pub fn ignore_origin(mut self) -> Self {
        self.settings.ignores_origin = true;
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
        for name in names {
            self.settings.ignored_parameters.add(name.into());
        }
        self
    }

    /// Lets the inner service see the parameters of [`ignore_query`](Self::ignore_query). Whatever it builds from
    /// one caller's parameters is then shared with all, if its status is a success. A caller with such parameters
    /// always gets its own redirect.
    pub fn pass_ignored_query(mut self) -> Self {
        self.settings.passes_ignored_parameters = true;
        self
    }

    /// Treats requests that name no scheme as `https`. HTTP/1.1 requests name none, so a server
    /// that ends TLS itself needs this for them to share entries with HTTP/2.
    pub fn assume_https(mut self) -> Self {
        self.settings.assumes_https = true;
        self
    }

    /// Lets a request's `no-cache` or `max-age` replace the stored response. Any client can then
    /// make the inner service work, so it is off by default. The stored response stays if the reload fails.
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
        let uri = self.settings.ignored_parameters.remove_from(uri);
        self.settings.common.cache.invalidate_tag(url_tag(&uri))
    }

    /// Says where the response to this request is and what last happened to it. It sends nothing.
    ///
    /// The request must be as the layer would get it, with its `Host` and whatever makes its key, such as the headers
    /// that split its URI's entries. Inside a nested router, send a request with [`Explain`](crate::Explain)
    /// through the app instead.
    ///
    /// # Errors
    ///
    /// If the layer passes such a request through.
    pub fn explain<B>(
        &self,
        request: Request<B>,
    ) -> impl Future<Output = Result<Explanation, NotCached>> + Send + use<A, B> {
        let settings = self.settings_in_use();
        let (head, _) = request.into_parts();
        async move { explain(&settings, head).await }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn without_kind(self) -> CacheLayer<()> {
        CacheLayer { settings: self.settings, sharing: PhantomData }
    }

    #[cfg(feature = "reqwest")]
    pub(crate) fn common_mut(&mut self) -> &mut CommonSettings {
        &mut self.settings.common
    }

    /// With what follows from the options, whatever their order.
    fn settings_in_use(&self) -> Settings {
        let mut settings = self.settings.clone();
        settings.cache_status = CacheStatus::new(settings.common.entries.name());
        let roles = if settings.supplies_lifetime() { splitting::WITH_LIFETIME } else { splitting::WITHOUT_LIFETIME };
        settings.common.sharing.split_on(roles);
        if settings.is_local {
            settings.policy = settings.policy.local();
        }
        settings
    }
}

impl<A, S> Layer<S> for CacheLayer<A> {
    type Service = CacheService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.settings.common.declare();
        let mut settings = self.settings_in_use();
        // The router is recognized by its type's name, because this must also work with a version of
        // axum that this crate is not built with.
        settings.is_in_axum_router = type_name::<S>().contains("axum::routing::route::Route");
        CacheService::new(inner, settings)
    }
}
