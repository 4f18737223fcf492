use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::join_all;
use http::{Request, Response};
use http_body::Body;
use tower::Service;

use super::cache_status::ForwardReason;
use super::future::PendingRead;
use super::lookup::{Found, SlotSearch};
use super::request::{Plan, plan};
use super::respond;
use super::settings::Settings;
use crate::future::ResponseFuture;
use crate::handoff::{InnerCall, ResponseResult};
use crate::response::body::ResponseBody;

/// The service of a [`CacheLayer`](super::CacheLayer).
///
/// It is always ready, and readies a clone of the inner service only for a request that needs it,
/// so a hit holds no permit of an inner concurrency limit.
#[derive(Clone, Debug)]
pub struct CacheService<S> {
    inner: S,
    settings: Arc<Settings>,
}

impl<S> CacheService<S> {
    pub(super) fn new(inner: S, settings: Settings) -> Self {
        Self { inner, settings: Arc::new(settings) }
    }
}

impl<S, In, Out> Service<Request<In>> for CacheService<S>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send, Future: Send> + Clone + Send + 'static,
    In: Body + Send + 'static,
    Out: Body<Error: Send> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let settings = &self.settings;
        let (mut head, body) = request.into_parts();
        let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        match plan(settings, &mut head, has_body) {
            Plan::PassThrough(reason) => {
                let call = InnerCall::new(self.inner.clone(), head, body);
                ResponseFuture::boxed(pass_through(Arc::clone(settings), call, reason, Vec::new()))
            }
            Plan::Write(tags) => {
                let call = InnerCall::new(self.inner.clone(), head, body);
                ResponseFuture::boxed(pass_through(Arc::clone(settings), call, ForwardReason::Method, tags))
            }
            Plan::Read(read) => {
                let mut search = SlotSearch::default();
                let found = search.find(&settings.common, &read, &head.headers);
                if let Found::Hit(hit) = &found
                    && read.accepts(hit)
                {
                    return ResponseFuture::ready(Ok(respond::from_cache(settings, hit, &read, &head.headers)));
                }
                let pending = PendingRead::new(Arc::clone(settings), read, search, &head.headers);
                let call = InnerCall::new(self.inner.clone(), head, body);
                ResponseFuture::boxed(pending.run(found, call))
            }
        }
    }
}

async fn pass_through<B: Body + 'static, E: 'static>(
    settings: Arc<Settings>,
    call: InnerCall<B, E>,
    reason: ForwardReason,
    tags_to_purge: Vec<String>,
) -> ResponseResult<B, E> {
    let response = call.send().await?;
    if response.status().is_success() || response.status().is_redirection() {
        // The write has already happened, so a Redis outage must not fail the request. The errors
        // are ignored, and the cache keeps retrying the invalidations.
        let purges = tags_to_purge.into_iter().map(|tag| settings.common.cache.invalidate_tag(tag));
        join_all(purges).await;
    }
    Ok(respond::forwarded(&settings, response, reason, false))
}
