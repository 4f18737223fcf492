use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use cache_core::__private::{Encoding, Fault, Hooks, Loader, Miss, Served, Sharing, Source, Tags};
use cache_core::Error;
use http::{Request, Response};
use http_body::Body;
use parking_lot::Mutex;
use tower::{Service, ServiceExt};

use super::layer::Settings;
use super::request::{is_plain_get, write_key};
use super::response::{may_share, refusal};
use super::stored::{Entry, ResponseCodec, Stored};
use super::{Audience, ResponseBody, ResponseFuture};

/// The service of a [`CacheLayer`](super::CacheLayer).
///
/// It is always ready, and readies a clone of the inner service only for a request that needs it,
/// so a hit holds no permit of an inner concurrency limit.
#[derive(Clone, Debug)]
pub struct CacheService<A, S> {
    pub(super) inner: S,
    pub(super) audience: A,
    pub(super) settings: Arc<Settings>,
}

impl<A, S, In, Out> Service<Request<In>> for CacheService<A, S>
where
    A: Audience,
    S: Service<Request<In>, Response = Response<Out>, Error: Send, Future: Send> + Clone + Send + 'static,
    In: Body + Send + 'static,
    Out: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    type Response = Response<ResponseBody<Out>>;
    type Error = S::Error;
    type Future = ResponseFuture<Result<Self::Response, S::Error>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), S::Error>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: Request<In>) -> Self::Future {
        let ((parts, body), settings) = (request.into_parts(), &self.settings);
        let may_use_cache = settings.has_ttl && is_plain_get(&parts) && body.is_end_stream();
        let found = may_use_cache.then(|| self.audience.key(&parts)).flatten().map(|audience| {
            settings.cache.__lookup::<Entry>(&settings.identity, |key| {
                key.group(|key| key.push(&audience));
                write_key(&parts, key);
            })
        });
        let call = || (self.inner.clone(), Request::from_parts(parts, body));
        match found {
            Some(Ok(Served { value: Some(stored), age, .. })) => ResponseFuture::ready(Ok(stored.replay(age))),
            Some(Err(miss)) => ResponseFuture::boxed(through_cache(Arc::clone(settings), miss, call())),
            _ => ResponseFuture::boxed(pass_through(call())),
        }
    }
}

type Outcome<Out, E> = Result<Response<ResponseBody<Out>>, E>;

/// Shared by a caller and its load, which may never run, or run after the caller has gone.
struct Exchange<Call, Outcome> {
    unsent: Option<Call>,
    own: Option<Outcome>,
}

/// A 5xx or an error of the inner service. The response itself stays in the exchange.
struct Failed;

async fn pass_through<S, In, Out>((inner, request): (S, Request<In>)) -> Outcome<Out, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>>,
    Out: Body,
{
    Ok(inner.oneshot(request).await?.map(ResponseBody::streaming))
}

async fn through_cache<S, In, Out>(
    settings: Arc<Settings>,
    miss: Miss,
    call: (S, Request<In>),
) -> Outcome<Out, S::Error>
where
    S: Service<Request<In>, Response = Response<Out>, Error: Send, Future: Send> + Send + 'static,
    In: Send + 'static,
    Out: Body<Data = Bytes, Error: Send> + Send + 'static,
{
    let exchange = Arc::new(Mutex::new(Exchange { unsent: Some(call), own: None }));
    let shared = Arc::clone(&exchange);
    let load = || async move {
        let (inner, request) = shared.lock().unsent.take().ok_or(Failed)?;
        let (entry, own) = match inner.oneshot(request).await.map(Response::into_parts) {
            Ok((parts, body)) => sort(parts, body).await,
            Err(error) => (Err(Failed), Err(error)),
        };
        shared.lock().own = Some(own);
        entry
    };
    let hooks = Hooks::new(Some(Encoding::of::<ResponseCodec>()), Sharing::opaque());
    let job = miss.into_job(&settings.identity, settings.policy.clone(), Tags::default(), hooks);

    let error = match job.get(Loader::detachable(load)).await {
        Ok(Served { value: Some(stored), age, source, .. }) if !matches!(source, Source::Stored | Source::Unstored) => {
            return Ok(stored.replay(age));
        }
        Err(Fault::Cache(error)) => error,
        Ok(_) | Err(Fault::Origin(Failed)) => {
            let Exchange { unsent, own } =
                std::mem::replace(&mut *exchange.lock(), Exchange { unsent: None, own: None });
            match (own, unsent) {
                (Some(own), _) => return own,
                (None, Some(call)) => return pass_through(call).await,
                (None, None) => Error::Panicked,
            }
        }
    };
    Ok(refusal(&error))
}

/// Splits a response into what others may have, and what its own caller gets.
async fn sort<Out: Body<Data = Bytes>, E>(
    parts: http::response::Parts,
    body: Out,
) -> (Result<Entry, Failed>, Outcome<Out, E>) {
    let (entry, body) = if parts.status.is_server_error() {
        (Err(Failed), ResponseBody::streaming(body))
    } else if !may_share(&parts, body.size_hint().exact()) {
        (Ok(None), ResponseBody::streaming(body))
    } else {
        match ResponseBody::buffer(body).await {
            Ok(bytes) => (
                Ok(Some(Arc::new(Stored::new(parts.status, &parts.headers, bytes.clone())))),
                ResponseBody::whole(bytes),
            ),
            Err(interrupted) => (Ok(None), interrupted),
        }
    };
    (entry, Ok(Response::from_parts(parts, body)))
}
