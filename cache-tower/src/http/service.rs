use std::sync::Arc;
use std::task::{Context, Poll};

use cache_core::raw::{Lookup, Served};
use http::{HeaderMap, Request, Response};
use http_body::Body;
use tower::Service;

use super::layer::Settings;
use super::miss::Visit;
use super::reply::Why;
use super::request::{Ask, Plan};
use super::vary::{self, Search};
use crate::shared::exchange::{Call, Outcome};
use crate::shared::stored::{Entry, Stored};
use crate::{ResponseBody, ResponseFuture};

/// The service of a [`CacheLayer`](super::CacheLayer).
///
/// It is always ready, and readies a clone of the inner service only for a request that needs it,
/// so a hit holds no permit of an inner concurrency limit.
#[derive(Clone, Debug)]
pub struct CacheService<S> {
    pub(super) inner: S,
    pub(super) settings: Arc<Settings>,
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
        let ((mut head, body), settings) = (request.into_parts(), &self.settings);
        let has_body = !body.is_end_stream() && body.size_hint().exact() != Some(0);
        let (why, purged) = match settings.plan(&mut head, has_body) {
            Plan::Pass(why) => (why, Vec::new()),
            Plan::Write(tags) => (Why::Method, tags),
            Plan::Read(ask) => {
                let mut search = Search::default();
                return match settings.look(&ask, &mut search, &head.headers) {
                    Found::Hit(hit) if ask.accepts(&hit) => {
                        ResponseFuture::ready(Ok(settings.replay(&hit, &ask, &head.headers)))
                    }
                    found => {
                        let visit = Visit::new(Arc::clone(settings), ask, search, &head.headers);
                        ResponseFuture::boxed(visit.answer(found, Call::new(self.inner.clone(), head, body)))
                    }
                };
            }
        };
        let call = Call::new(self.inner.clone(), head, body);
        ResponseFuture::boxed(pass_through(Arc::clone(settings), call, why, purged))
    }
}

async fn pass_through<B: Body + 'static, E: 'static>(
    settings: Arc<Settings>,
    call: Call<B, E>,
    why: Why,
    purged: Vec<String>,
) -> Outcome<B, E> {
    let response = call.send().await?;
    if response.status().is_success() || response.status().is_redirection() {
        // The write has happened, so an outage must not fail it. The cache keeps trying.
        futures_util::future::join_all(purged.into_iter().map(|tag| settings.common.cache.invalidate_tag(tag))).await;
    }
    Ok(settings.forwarded(response, why, false))
}

/// What memory has for a request.
pub(super) enum Found {
    Hit(Served<Arc<Stored>>),
    Miss,
    /// A marker, or only other variants.
    Nothing,
}

impl Settings {
    #[inline]
    pub fn look(&self, ask: &Ask, search: &mut Search, request: &HeaderMap) -> Found {
        let is_wanted =
            |entry: &Entry| entry.as_ref().is_some_and(|stored| ask.may_have(stored) && vary::matches(stored, request));
        loop {
            match self.common.look(&ask.key, search.place(), is_wanted) {
                Lookup::Hit(served) => return served.transpose().map_or(Found::Nothing, Found::Hit),
                Lookup::Miss => return Found::Miss,
                Lookup::Unwanted { value: Some(other), .. } if !vary::matches(&other, request) => {
                    if !search.pass_over(&other, request) {
                        return Found::Nothing;
                    }
                }
                Lookup::Unwanted { is_due, .. } if !ask.may_fill || !(is_due || ask.is_authorized) => {
                    return Found::Nothing;
                }
                Lookup::Unwanted { .. } => return Found::Miss,
            }
        }
    }
}

impl Ask {
    fn may_have(&self, stored: &Stored) -> bool {
        !self.is_authorized || stored.reuse.answers_authorization
    }

    /// Whether its own variant can be served as it is.
    pub fn accepts(&self, served: &Served<Arc<Stored>>) -> bool {
        served.value.reuse.validated.is_none() && self.younger_than.is_none_or(|limit| served.age < limit)
    }
}
