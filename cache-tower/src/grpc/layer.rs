use std::collections::HashMap;
use std::marker::PhantomData;
use std::sync::Arc;

use bytes::Bytes;
use cache_core::{Error, Explanation, Policy, Tag};
use http::Request;
use http::request::Parts;
use tower::Layer;

use super::future::PLACE;
use super::schema::InvalidDescriptors;
use super::service::GrpcCacheService;
use super::settings::Settings;
use super::wire;
use crate::explain::{NotCached, explain_entry};
use crate::rules::detail::Detail;
use crate::rules::sharing::Public;
use crate::rules::splitting;
use crate::settings::{CommonSettings, common_options};
use crate::target::{grpc_path, path_tag};

/// Caches the unary methods that are listed, on a tonic server or a client's channel, and merges
/// identical calls into one per fleet.
///
/// Only status 0 is stored, with its metadata and trailers. On a server, a hit reaches no
/// interceptor further in, so a `keyed` layer needs authentication outside it. On a channel, give
/// the layer a [`name`](Self::name) for its backend, or it passes every call through.
///
/// An answer goes when a cached call that it was built from is invalidated, unless the layer or the method's policy has
/// [`no_inherit`](Self::no_inherit).
///
/// ```
/// use std::time::Duration;
/// use cache_core::{Cache, Policy};
/// use cache_tower::GrpcCacheLayer;
///
/// let policy = Policy::new(Duration::from_secs(45));
/// let layer = GrpcCacheLayer::public(Cache::default()).method("/shop.Catalog/GetProduct", policy);
/// let server = tonic::transport::Server::builder().layer(layer);
/// ```
#[derive(Clone)]
#[must_use]
pub struct GrpcCacheLayer<A = Public> {
    settings: Settings,
    sharing: PhantomData<A>,
}

common_options!(GrpcCacheLayer, "grpc", super::check::is_same);

impl<A> GrpcCacheLayer<A> {
    fn new(mut common: CommonSettings) -> Self {
        common.sharing.split_on(splitting::GRPC);
        let settings = Settings {
            common,
            methods: HashMap::new(),
            tags: None,
            schema: Arc::default(),
            undescribed: Arc::default(),
        };
        Self { settings, sharing: PhantomData }
    }

    /// Caches a unary method, such as `/shop.Catalog/GetProduct`. It is always `sync`.
    pub fn method(mut self, method: &str, policy: Policy) -> Self {
        self.settings.methods.insert(grpc_path(method), policy);
        self
    }

    /// Tells the layer which fields of the requests are maps, so that equal requests share an entry in whatever order
    /// their maps are written. Without it, a request's key is its exact bytes.
    ///
    /// It takes an encoded `FileDescriptorSet`, as tonic's reflection does. `file_descriptor_set_path` of
    /// `tonic-prost-build` writes one. Call it once for each set.
    ///
    /// # Errors
    ///
    /// If the bytes are not such a set.
    pub fn descriptors(mut self, file_descriptor_set: &[u8]) -> Result<Self, InvalidDescriptors> {
        Arc::make_mut(&mut self.settings.schema).add(file_descriptor_set)?;
        Ok(self)
    }

    /// Gives each entry tags, from its request and the bytes of its message. They are the
    /// tags of `#[cached]`, so one [`invalidate_tag`](cache_core::Cache::invalidate_tag) clears both.
    ///
    /// A message that is compressed with anything but gzip or deflate then passes through.
    pub fn tags<I: IntoIterator<Item: Tag>>(
        mut self,
        tags: impl Fn(&Parts, &[u8]) -> I + Send + Sync + 'static,
    ) -> Self {
        self.settings.tags = Some(Arc::new(move |request, message| tags(request, message).into_iter().collect()));
        self
    }

    /// Removes a method's answers from every pod, for all messages, keys and layers.
    ///
    /// # Errors
    ///
    /// As [`Cache::invalidate_tag`](cache_core::Cache::invalidate_tag).
    pub fn purge(&self, method: &str) -> impl Future<Output = Result<(), Error>> + Send + use<'_, A> {
        self.settings.common.cache.invalidate_tag(path_tag(&grpc_path(method)))
    }

    /// Says where the answer to this call is and what last happened to it. It sends nothing.
    ///
    /// The request must be as the layer would get it: a `POST` with its authority, its `content-type` and the
    /// metadata that is in its key. Its body is the encoded message, without gRPC's framing.
    ///
    /// # Errors
    ///
    /// If the layer passes such a call through.
    pub async fn explain(&self, request: Request<Bytes>) -> Result<Explanation, NotCached> {
        let settings = &self.settings;
        let (head, message) = request.into_parts();
        let policy = settings.policy_for(&head)?;
        let no_key = NotCached { reason: Detail::NoKey.as_str() };
        let body = wire::body_of(&message).ok_or(no_key)?;
        let key = settings.key(&head, &body).ok_or(no_key)?;
        let tags = settings.tags_of(&head, &body).ok_or(no_key)?;
        Ok(explain_entry(&settings.common.engine_call((&key.full, PLACE), &head, policy, tags, None)).await)
    }
}

impl<A, S> Layer<S> for GrpcCacheLayer<A> {
    type Service = GrpcCacheService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        self.settings.common.declare();
        GrpcCacheService::new(inner, self.settings.clone())
    }
}
