//! Says what the cache has for a request, and does not send it.

use std::sync::Arc;

use cache_core::Explanation;
use http::request::Parts;
use http::{HeaderValue, Response, header};
use http_body::Body;

use super::lookup::SlotSearch;
use super::request::{Plan, plan};
use super::settings::Settings;
use crate::explain::{NotCached, explain_entry};
use crate::response::body::ResponseBody;

/// A request's extension, which has a [`CacheLayer`](super::CacheLayer) explain the request in place of answering it.
///
/// The response has the [`Explanation`] or [`NotCached`] as text, and in its extensions. The request takes its usual
/// way to the layer, so nested routers, path parameters and authentication all count. Set this only for operators.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Explain;

impl Explain {
    /// The extension to put in the request.
    pub fn new() -> Self {
        Self
    }
}

pub(super) async fn explain(settings: &Settings, mut request: Parts) -> Result<Explanation, NotCached> {
    let read = match plan(settings, &mut request, false) {
        Plan::Read(read) => read,
        Plan::Write(_) | Plan::OtherMethod => return Err(NotCached { reason: "method" }),
        Plan::Bypass(detail) => return Err(NotCached { reason: detail.as_str() }),
    };
    let mut search = SlotSearch::default();
    // Only the place at which the search stops is of interest.
    search.find(settings, &read, &request.headers);
    let tags = settings.route_tags.add_known_to(settings.own_tags(&request), &mut request);
    let engine = settings.common.engine_call((&read.key.full, search.place()), &request, &settings.policy, tags, None);
    Ok(explain_entry(&engine).await)
}

pub(super) async fn respond<B: Body>(settings: Arc<Settings>, request: Parts) -> Response<ResponseBody<B>> {
    let mut response = Response::new(());
    let text = match explain(&settings, request).await {
        Ok(explanation) => {
            response.extensions_mut().insert(explanation.clone());
            explanation.to_string()
        }
        Err(not_cached) => {
            response.extensions_mut().insert(not_cached);
            format!("{not_cached}\n")
        }
    };
    response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.map(|()| ResponseBody::whole(text.into(), None))
}
