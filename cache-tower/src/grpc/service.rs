use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use cache_core::raw::{Fault, Key, Lookup, Served, Source, Tags};
use cache_core::{Error, Policy};
use futures_util::TryFutureExt;
use http::request::Parts;
use http::{Method, Request, Response};
use http_body::Body;
use tonic::server::NamedService;
use tonic::{GrpcMethod, Status};
use tower::{BoxError, Service, ServiceExt};

use super::layer::Settings;
use super::load::load;
use super::wire::{self, MAX_REQUEST_BYTES};
use crate::shared::audience::Credentials;
use crate::shared::exchange::{Call, Failed, Loan, Outcome, Returned};
use crate::shared::fields::lines;
use crate::shared::record::{Limits, Recorder, STREAM_PATIENCE};
use crate::shared::target::hosts;
use crate::{ResponseBody, ResponseFuture};

/// The fields that decide how a message is written, in each direction.
const ENCODINGS: [&str; 3] = ["content-type", "grpc-encoding", "grpc-accept-encoding"];

/// The service of a [`GrpcCacheLayer`](super::GrpcCacheLayer). It is always ready, and readies a
/// clone of the inner service only for a call that needs it.
#[derive(Clone, Debug)]
pub struct GrpcCacheService<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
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
        let ((head, body), inner) = (request.map(tonic::body::Body::new).into_parts(), self.inner.clone());
        let Some(policy) = self.settings.policy_for(&head).cloned() else {
            let response = inner.oneshot(Request::from_parts(head, body));
            return ResponseFuture::boxed(response.map_ok(|response| response.map(tonic::body::Body::new)));
        };
        let deadline = wire::deadline(&head.headers);
        let answer = answer(Arc::clone(&self.settings), policy, inner, head, body);
        ResponseFuture::boxed(async move {
            // A channel enforces the deadline further in, where a waiter never gets.
            let outcome = match deadline {
                Some(deadline) => {
                    tokio::time::timeout(deadline, answer).await.unwrap_or_else(|_| refusal(&Error::Timeout))
                }
                None => answer.await,
            };
            Ok(outcome?.map(tonic::body::Body::new))
        })
    }
}

impl Settings {
    fn policy_for(&self, request: &Parts) -> Option<&Policy> {
        let policy = self.methods.get(request.uri.path()).filter(|_| request.method == Method::POST)?;
        // gRPC-Web has its status in the body, where a success would pass for a failure.
        const WEB: &[u8] = b"application/grpc-web";
        let content_type = lines(&request.headers, http::header::CONTENT_TYPE).next().unwrap_or_default();
        if content_type.get(..WEB.len()).is_some_and(|start| start.eq_ignore_ascii_case(WEB)) {
            return None;
        }
        let is_outgoing = request.extensions.get::<GrpcMethod<'_>>().is_some() || hosts(request).next().is_none();
        if is_outgoing && !self.common.is_named {
            self.common.unnamed_warning.call_once(|| {
                tracing::warn!("a GrpcCacheLayer on a client passes every call through until `.name(…)` tells its backend from others");
            });
            return None;
        }
        let is_anonymous = self.common.audience.credentials(&request.headers) == Credentials::None;
        (is_anonymous && self.common.is_on_for(request)).then_some(policy)
    }

    fn key(&self, request: &Parts, body: &[u8]) -> Option<Key> {
        wire::only_message(body)?;
        self.common.key(request, |key| {
            key.push(&(request.extensions.get::<GrpcMethod<'_>>().is_some(), body));
            ENCODINGS
                .iter()
                .for_each(|name| key.group(|key| lines(&request.headers, *name).for_each(|line| key.push(line))));
        })
    }

    /// `None` if they cannot be known, and so could not invalidate the entry.
    fn tags_of(&self, request: &Parts, body: &[u8]) -> Option<Tags> {
        let Some(tags) = &self.tags else { return Some(Tags::default()) };
        Some(tags(request, &wire::plain_message(&request.headers, body)?))
    }
}

async fn answer<S, B>(
    settings: Arc<Settings>,
    policy: Policy,
    inner: S,
    mut head: Parts,
    body: tonic::body::Body,
) -> Outcome<B, S::Error>
where
    S: Service<Request<tonic::body::Body>, Response = Response<B>, Error: Send, Future: Send> + Send + 'static,
    B: Body<Error: Send> + Send + 'static,
{
    let (common, mut body) = (&settings.common, ResponseBody::streaming(body));
    let limits = Limits { body: MAX_REQUEST_BYTES, ..common.limits.clone() };
    let request = Recorder::tap(&mut body, &limits).run(STREAM_PATIENCE).await;
    let keyed = request.and_then(|request| Some((settings.key(&head, &request.data)?, request.data)));
    let Some((key, message)) = keyed else { return Call::new(inner, head, tonic::body::Body::new(body)).send().await };
    common.audience.remove_ignored(&mut head.headers);

    let needs_call = match common.look(&key, 0, Option::is_some) {
        Lookup::Hit(Served { value: Some(stored), .. }) => return Ok(stored.to_response()),
        Lookup::Hit(_) => false,
        Lookup::Unwanted { is_due, .. } => is_due,
        Lookup::Miss => true,
    };
    let tags = if needs_call { settings.tags_of(&head, &message) } else { None };
    let job = tags.map(|tags| common.job(&key, 0, &head, &policy, tags));
    let call = Call::new(inner, head, tonic::body::Body::new(body));
    let Some(job) = job.filter(|job| !job.take_bypass()) else { return call.send().await };

    let lifetime = job.terms().lifetime;
    let (answer, loan) =
        Loan::to(&job, call, move |exchange, previous| load(settings, lifetime, exchange, previous)).await;
    let has_failed = match answer {
        Some(Ok(Served { value: Some(stored), source, .. }))
            if !matches!(source, Source::Stored | Source::Unstored) =>
        {
            return Ok(stored.to_response());
        }
        Some(Err(Fault::Cache(error))) => return refusal(&error),
        answer => matches!(answer, Some(Err(Fault::Origin(Failed::Unwell)))),
    };
    match loan.reclaim().await {
        Returned::Answered(outcome) => outcome,
        Returned::Unsent(_) if has_failed => refusal(&Error::origin_failed()),
        Returned::Unsent(call) => call.send().await,
        Returned::Lost => refusal(&Error::Panicked),
    }
}

/// In fixed words, since the error's own may name a server.
fn refusal<B: Body, E>(error: &Error) -> Outcome<B, E> {
    let status = match error {
        Error::Timeout => Status::deadline_exceeded("timed out waiting for a shared call"),
        Error::Overloaded => Status::resource_exhausted("too many calls are running and queued"),
        Error::Unavailable { .. } => Status::unavailable("the cache is unavailable"),
        _ => Status::unavailable("the shared call failed"),
    };
    Ok(status.into_http())
}
