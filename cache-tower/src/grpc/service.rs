use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};

use bytes::Bytes;
use cache_core::Error;
use futures_util::TryFutureExt;
use http::{Request, Response};
use http_body::Body;
use tonic::server::NamedService;
use tower::{BoxError, Service, ServiceExt};

use super::future::{error_response, respond};
use super::settings::Settings;
use super::wire;
use crate::explain::NotCached;
use crate::future::ResponseFuture;
use crate::writes::ReadMark;

/// The service of a [`GrpcCacheLayer`](super::GrpcCacheLayer). It is always ready, and readies a
/// clone of the inner service only for a call that needs it.
#[derive(Clone, Debug)]
pub struct GrpcCacheService<S> {
    inner: S,
    settings: Arc<Settings>,
}

impl<S> GrpcCacheService<S> {
    pub(super) fn new(inner: S, settings: Settings) -> Self {
        Self { inner, settings: Arc::new(settings) }
    }
}

impl<S: NamedService> NamedService for GrpcCacheService<S> {
    const NAME: &'static str = S::NAME;
}

impl<S, In, Out> Service<Request<In>> for GrpcCacheService<S>
where
    S: Service<Request<tonic::body::Body>, Response = Response<Out>, Error: Send, Future: Send>
        + Clone
        + Send
        + 'static,
    In: Body<Data = Bytes, Error: Into<BoxError>> + Send + 'static,
    Out: Body<Data = Bytes, Error: Into<BoxError> + Send> + Send + 'static,
{
    type Response = Response<tonic::body::Body>;
    type Error = S::Error;
    type Future = ResponseFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let (head, body) = request.map(tonic::body::Body::new).into_parts();
        let inner = self.inner.clone();
        let policy = match self.settings.policy_for(&head) {
            Ok(policy) => policy.clone(),
            Err(NotCached { reason }) => {
                self.settings.common.entries.count_bypass(reason);
                let response = inner.oneshot(Request::from_parts(head, body));
                return ResponseFuture::boxed(response.map_ok(|response| response.map(tonic::body::Body::new)));
            }
        };
        if let Some(ReadMark(is_read)) = head.extensions.get() {
            is_read.store(true, Relaxed);
        }
        let deadline = wire::deadline(&head.headers);
        let response = respond(Arc::clone(&self.settings), policy, inner, head, body);
        ResponseFuture::boxed(async move {
            // A channel enforces the deadline further in. A call that waits for another's load never
            // gets that far, so the deadline is enforced here too.
            let result = match deadline {
                Some(deadline) => match tokio::time::timeout(deadline, response).await {
                    Ok(result) => result,
                    Err(_) => Ok(error_response(&Error::Timeout)),
                },
                None => response.await,
            };
            Ok(result?.map(tonic::body::Body::new))
        })
    }
}
