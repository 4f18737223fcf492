use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Once};
use std::task::{Context, Poll};

use cache_core::Cache;
use futures_util::TryFutureExt;
use http::{HeaderMap, Request, Response, header};
use tower::{Layer, Service};

use super::body::ReadYourWritesBody;
use crate::future::ResponseFuture;
use crate::target::grpc_path;

/// Answers a write only when every pod has applied what it changed in a followed database. So the client's next read
/// sees it, whichever pod that reaches.
///
/// A write is an HTTP request with an unsafe method, such as `POST`, or any gRPC call. The layer calls [`Cache::catch_up`]
/// after the handler, and passes on the handler's answer whether or not that succeeds. For gRPC it holds back the
/// call's status, and not the messages of a stream.
///
/// A [`CacheLayer`](crate::CacheLayer) does the same for the writes that pass through it.
///
/// ```
/// use axum::{Router, routing::post};
/// use cache_core::Cache;
/// use cache_tower::ReadYourWritesLayer;
///
/// let app: Router = Router::new()
///     .route("/articles", post(|| async { "saved" }))
///     .route("/search", post(|| async { "found" }))
///     .layer(ReadYourWritesLayer::new(Cache::global()).except("/search"));
/// ```
#[derive(Clone, Debug)]
#[must_use]
pub struct ReadYourWritesLayer {
    cache: Cache,
    /// Each as it was given, and as the path of a gRPC method.
    reads: Arc<Vec<(String, String)>>,
    warning: Arc<Once>,
}

/// In a gRPC request's extensions. A `GrpcCacheLayer` further in sets it for a method that it caches.
#[derive(Clone, Default)]
pub(crate) struct ReadMark(pub Arc<AtomicBool>);

impl ReadYourWritesLayer {
    /// Give it the cache that follows the database. Put it outside any layer that commits a request's transaction, and
    /// outside a `GrpcCacheLayer`, whose methods then count as reads.
    pub fn new(cache: Cache) -> Self {
        Self { cache, reads: Arc::default(), warning: Arc::new(Once::new()) }
    }

    /// Names a path or a gRPC method that writes nothing, such as `/search` or `shop.Catalog/Search`. Its answers do not wait.
    pub fn except(mut self, path: &str) -> Self {
        Arc::make_mut(&mut self.reads).push((path.trim().trim_matches('/').to_owned(), grpc_path(path)));
        self
    }

    fn is_write<B>(&self, request: &Request<B>) -> bool {
        let path = request.uri().path();
        let is_named = |(given, method): &(String, String)| {
            given == path.trim_matches('/') || (method == path && is_grpc(request.headers()))
        };
        !request.method().is_safe() && !self.reads.iter().any(is_named)
    }

    fn warn_if_useless(&self) {
        if self.cache.health().lag().is_none() {
            self.warning.call_once(|| {
                tracing::warn!(
                    "the cache of a `ReadYourWritesLayer` follows no database, so no write waits for anything"
                );
            });
        }
    }
}

impl<S> Layer<S> for ReadYourWritesLayer {
    type Service = ReadYourWritesService<S>;

    fn layer(&self, inner: S) -> Self::Service {
        ReadYourWritesService { inner, settings: self.clone() }
    }
}

/// The service of a [`ReadYourWritesLayer`].
#[derive(Clone, Debug)]
pub struct ReadYourWritesService<S> {
    inner: S,
    settings: ReadYourWritesLayer,
}

#[cfg(feature = "tonic")]
impl<S: tonic::server::NamedService> tonic::server::NamedService for ReadYourWritesService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, In, Out> Service<Request<In>> for ReadYourWritesService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send + 'static, Future: Send + 'static>,
    Out: Send + 'static,
{
    type Response = Response<ReadYourWritesBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, context: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        self.inner.poll_ready(context)
    }

    fn call(&mut self, mut request: Request<In>) -> Self::Future {
        let unchanged = |response: Response<Out>| response.map(|body| ReadYourWritesBody::new(body, None));
        if !self.settings.is_write(&request) {
            return ResponseFuture::boxed(self.inner.call(request).map_ok(unchanged));
        }
        self.settings.warn_if_useless();
        let read_mark = ReadMark::default();
        request.extensions_mut().insert(read_mark.clone());
        let (cache, pending) = (self.settings.cache.clone(), self.inner.call(request));
        ResponseFuture::boxed(async move {
            match pending.await {
                result if read_mark.0.load(Relaxed) => result.map(unchanged),
                Ok(response) if has_status_in_trailers(response.headers()) => {
                    Ok(response.map(|body| ReadYourWritesBody::new(body, Some(cache))))
                }
                // A request that has failed may still have committed something.
                result => {
                    cache.catch_up_after_write().await;
                    result.map(unchanged)
                }
            }
        })
    }
}

fn is_grpc(headers: &HeaderMap) -> bool {
    grpc_subtype(headers).is_some()
}

/// gRPC-Web has it in the body, and a call that fails at once has it in the head.
fn has_status_in_trailers(headers: &HeaderMap) -> bool {
    grpc_subtype(headers).is_some_and(|subtype| !subtype.starts_with(b"-")) && !headers.contains_key("grpc-status")
}

/// What follows `application/grpc` in the content type.
fn grpc_subtype(headers: &HeaderMap) -> Option<&[u8]> {
    const GRPC: &[u8] = b"application/grpc";
    let (start, rest) = headers.get(header::CONTENT_TYPE)?.as_bytes().split_at_checked(GRPC.len())?;
    start.eq_ignore_ascii_case(GRPC).then_some(rest)
}
