//! The future of a call to a listed method.

use std::sync::Arc;

use cache_core::raw::{Lookup, Served, Source, Tally};
use cache_core::{Error, Policy};
use http::request::Parts;
use http::{HeaderMap, Request, Response};
use http_body::Body;
use tonic::Status;
use tower::Service;

use super::load::Load;
use super::settings::Settings;
use super::wire::MAX_REQUEST_BYTES;
use crate::handoff::{EngineAnswer, InnerCall, LentRequest, LoadFailure, PendingResponse, Reclaimed, ResponseResult};
use crate::response::body::ResponseBody;
use crate::response::entry::Entry;
use crate::response::limits::Limits;
use crate::response::recorder::{Recorder, UNKNOWN_LENGTH_TIMEOUT};
use crate::rules::detail::Detail;
use crate::settings::{CommonSettings, Place};

/// `Vary` is rare in gRPC, so a key has only one variant. A call that wants another passes through.
pub(super) const PLACE: Place = Place::Slot(0);

pub(super) async fn respond<S, B>(
    settings: Arc<Settings>,
    policy: Policy,
    inner: S,
    head: Parts,
    body: tonic::body::Body,
) -> ResponseResult<B, S::Error>
where
    S: Service<Request<tonic::body::Body>, Response = Response<B>, Error: Send, Future: Send> + Send + 'static,
    B: Body<Error: Send> + Send + 'static,
{
    let common = &settings.common;
    let tally = common.entries.tally();
    let mut body = ResponseBody::streaming(body);
    let limits = Limits { max_body_bytes: MAX_REQUEST_BYTES, ..common.limits.clone() };
    let recording = Recorder::attach_to_request(&mut body, &limits).run(UNKNOWN_LENGTH_TIMEOUT).await;
    let mut call = InnerCall::new(inner, head, tonic::body::Body::new(body));

    let Ok(recording) = recording else { return forward(call, &tally, Detail::RequestBody).await };
    let Some(key) = settings.key(&call.head, &recording.data) else {
        return forward(call, &tally, Detail::NoKey).await;
    };
    common.sharing.remove_ignored_cookies(&mut call.head.headers);

    let obstacle = match common.lookup(&key.full, PLACE, Option::is_some) {
        Lookup::Hit(served) => match replay(common, &served, &call.head.headers, &tally) {
            Ok(response) => return Ok(response),
            Err(detail) => Some(detail),
        },
        // This is a pass marker. When it is due, one call checks whether the response can be shared now.
        Lookup::Unwanted { is_due, .. } => (!is_due).then_some(Detail::Uncacheable),
        _ => None,
    };
    if let Some(detail) = obstacle {
        return forward(call, &tally, detail).await;
    }
    let Some(tags) = settings.tags_of(&call.head, &recording.data) else {
        return forward(call, &tally, Detail::RequestBody).await;
    };
    let engine = common.engine_call((&key.full, PLACE), &call.head, &policy, tags, Some(&tally));
    if engine.count_if_bypassed() {
        return call.send().await;
    }
    settings.look_for_undeclared_map(&call.head, &recording.data);
    let seat = match common.take_seat(&key, &call.head) {
        Ok(seat) => seat,
        Err(detail) => {
            engine.note_unstored(detail.as_str());
            return forward(call, &tally, detail).await;
        }
    };
    let request = Arc::new(call.head.headers.clone());
    let load = Load { seat, request, entry: common.hash_of(&key.full, PLACE), engine, settings };
    ask_engine(load, call, &tally).await
}

fn forward<B: Body + 'static, E: 'static>(
    call: InnerCall<B, E>,
    tally: &Tally,
    detail: Detail,
) -> PendingResponse<B, E> {
    tally.count_bypass(detail.as_str());
    call.send()
}

fn replay<B: Body>(
    common: &CommonSettings,
    served: &Served<Entry>,
    request: &HeaderMap,
    tally: &Tally,
) -> Result<Response<ResponseBody<B>>, Detail> {
    let stored = served.value.as_ref().ok_or(Detail::Uncacheable)?;
    if !stored.matches_vary(request) {
        return Err(Detail::Vary);
    }
    if !stored.content.admit(&common.limits.budget) {
        return Err(Detail::BuffersFull);
    }
    tally.count_served(served);
    Ok(stored.to_response(&common.per_request))
}

async fn ask_engine<B, E>(load: Load, call: InnerCall<B, E>, tally: &Tally) -> ResponseResult<B, E>
where
    B: Body<Error: Send> + Send + 'static,
    E: Send + 'static,
{
    let settings = Arc::clone(&load.settings);
    let (engine, request) = (load.engine.clone(), Arc::clone(&load.request));
    let (answer, lent) = LentRequest::get_or_load(&engine, call, |borrowed, info| load.run(borrowed, info)).await;
    let has_service_failed = match answer {
        EngineAnswer::Entry(served) => {
            // If this call's own load made the entry, the caller gets the inner service's response itself.
            let is_own = matches!(served.source, Source::Loaded | Source::LoadedUnstored);
            if !is_own && let Ok(response) = replay(&settings.common, &served, &request, tally) {
                return Ok(response);
            }
            false
        }
        EngineAnswer::CacheFailed(error) => return Ok(error_response(&error)),
        EngineAnswer::LoadFailed(failure) => matches!(failure, LoadFailure::ServiceFailed),
        EngineAnswer::Streaming => false,
    };
    match lent.reclaim().await {
        Reclaimed::Answered(result) => {
            tally.count_load(None);
            result
        }
        Reclaimed::Unsent(_) if has_service_failed => Ok(error_response(&Error::origin_failed())),
        Reclaimed::Unsent(call) => forward(call, tally, Detail::Uncacheable).await,
        Reclaimed::Lost => Ok(error_response(&Error::Panicked)),
    }
}

/// The messages are fixed, because the error's own text may name a server.
pub(super) fn error_response<B: Body>(error: &Error) -> Response<ResponseBody<B>> {
    let status = match error {
        Error::Timeout => Status::deadline_exceeded("timed out waiting for a shared call"),
        Error::Overloaded => Status::resource_exhausted("too many calls are running and queued"),
        Error::Unavailable { .. } => Status::unavailable("the cache is unavailable"),
        _ => Status::unavailable("the shared call failed"),
    };
    status.into_http()
}
