use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use http::{Request, Response};
use http_body::Body;
use tower::{Service, ServiceExt};

use super::cache_status::{ForwardReason, Storage};
use super::explain::{self, Explain};
use super::framing::has_body;
use super::future::PendingRead;
use super::lookup::{Found, SlotSearch};
use super::request::{Plan, plan};
use super::respond;
use super::settings::Settings;
use super::write::Write;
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
        let (mut head, mut body) = request.into_parts();
        if head.extensions.get::<Explain>().is_some() {
            return ResponseFuture::boxed(explain::respond(Arc::clone(settings), head).map(Ok));
        }
        let entries = &settings.common.entries;
        let has_body = head.method.is_safe() && has_body(&head, &mut body);
        let (reason, storage) = match plan(settings, &mut head, has_body) {
            Plan::Read(read) => {
                let mut search = SlotSearch::default();
                let found = search.find(settings, &read, &head.headers);
                if let Found::Hit(hit) = &found
                    && read.accepts(hit)
                    && read.obstacle(settings, &hit.value).is_none()
                {
                    entries.count_hit(hit);
                    return ResponseFuture::ready(Ok(respond::from_cache(settings, hit, &read, &head.headers)));
                }
                let mut call = InnerCall::new(self.inner.clone(), head, body);
                if let Some(uris) = read.as_sent.clone() {
                    call = call.changed_on_sending(|head| uris.set_on(head));
                }
                let pending = PendingRead::new(Arc::clone(settings), read, search, &call.head.headers);
                return ResponseFuture::boxed(pending.run(found, call));
            }
            Plan::Write(tags) => {
                entries.count_bypass("method");
                let request = Request::from_parts(head, body);
                return ResponseFuture::boxed(write(Arc::clone(settings), self.inner.clone(), request, tags));
            }
            Plan::OtherMethod => {
                entries.count_bypass("method");
                (ForwardReason::Method, Storage::Unstated)
            }
            Plan::Bypass(detail) => {
                entries.count_bypass(detail.as_str());
                (ForwardReason::Bypass, Storage::NotStored(detail))
            }
        };
        let settings = Arc::clone(settings);
        let response = InnerCall::new(self.inner.clone(), head, body).send();
        ResponseFuture::boxed(async move { Ok(respond::forwarded(&settings, response.await?, reason, storage)) })
    }
}

async fn write<S, In, Out>(
    settings: Arc<Settings>,
    inner: S,
    request: Request<In>,
    tags: Vec<String>,
) -> ResponseResult<Out, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send + 'static, Future: Send + 'static>,
    Out: Body + Send + 'static,
{
    // A write whose client leaves while it still waits here has not begun, and is simply dropped.
    let pending = Box::pin(inner.ready_oneshot().await?.call(request));
    let write = Write::new(settings.common.cache.clone(), tags, Arc::clone(&settings.detached_writes), pending);
    let response = write.run().await?.map(ResponseBody::streaming);
    Ok(respond::forwarded(&settings, response, ForwardReason::Method, Storage::Unstated))
}
