//! Builds the responses that the layer gives to its callers.

use std::sync::{Arc, LazyLock};

use cache_core::Error;
use cache_core::raw::{Millis, Served, Source};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body;

use super::cache_status::{ForwardReason, Storage};
use super::partial;
use super::request::CacheRead;
use super::settings::Settings;
use super::tags::TAG_FIELDS;
use crate::response::body::ResponseBody;
use crate::response::stored::Stored;
use crate::rules::detail::Detail;
use crate::rules::range;
use crate::rules::validation::{Revalidation, is_not_modified};

type Reply<B> = Response<ResponseBody<B>>;

/// Replays a stored response.
pub(super) fn from_cache<B: Body>(
    settings: &Settings,
    served: &Served<Arc<Stored>>,
    read: &CacheRead,
    request: &HeaderMap,
) -> Reply<B> {
    let stored = &served.value;
    let build_fields = || {
        let mut fields = stored.replayed_fields(&settings.common.per_request);
        // `insert` would panic if the map were full.
        _ = fields.try_insert(header::AGE, age_value(served.age));
        settings.cache_status.add_replayed(&mut fields, served.source, served.fresh_for);
        fields
    };
    let seconds = (served.age / 1000, served.fresh_for.div_euclid(1000));
    let fields =
        if served.source == Source::Memory { stored.hit_fields.get(seconds, build_fields) } else { build_fields() };
    let mut response = stored.with_fields(fields);
    adapt_to_request(&mut response, read, request);
    response
}

/// Passes on the inner service's response to this caller's own request.
pub(super) fn forwarded<B: Body>(
    settings: &Settings,
    mut response: Reply<B>,
    reason: ForwardReason,
    storage: Storage,
) -> Reply<B> {
    let revalidation = response.extensions_mut().remove::<Revalidation>();
    let reason = if revalidation.is_some() { ForwardReason::NotModified } else { reason };
    // The load leaves its reason on a response that it does not store.
    let storage = response.extensions_mut().remove::<Detail>().map_or(storage, Storage::NotStored);
    if settings.hides_tag_headers {
        TAG_FIELDS.iter().for_each(|name| _ = response.headers_mut().remove(name));
    }
    settings.cache_status.add_forwarded(response.headers_mut(), reason, storage);
    response
}

/// Answers for an error of the cache's own: with the user's fallback, or else with a 503 or 504.
pub(super) fn for_error<B: Body>(settings: &Settings, error: &Error) -> Reply<B> {
    if let Some(fallback) = &settings.fallback {
        let mut response = fallback(error).map(|body| ResponseBody::whole(body, None));
        // A cache further out must not store the fallback as if it were the real response.
        if let Ok(entry) = response.headers_mut().try_entry(header::CACHE_CONTROL) {
            _ = entry.or_try_insert(HeaderValue::from_static("no-store"));
        }
        return response;
    }
    let status = if *error == Error::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::SERVICE_UNAVAILABLE };
    let mut response = empty(status);
    response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    response
}

pub(super) fn empty<B: Body>(status: StatusCode) -> Reply<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// Turns a full response into the answer to a `HEAD`, a conditional request or a `Range`.
pub(super) fn adapt_to_request<B: Body>(response: &mut Reply<B>, read: &CacheRead, request: &HeaderMap) {
    if read.is_conditional && response.status() == StatusCode::OK && is_not_modified(request, response.headers()) {
        *response.status_mut() = StatusCode::NOT_MODIFIED;
        *response.body_mut() = ResponseBody::default();
        for body_field in [header::CONTENT_LENGTH, header::CONTENT_TYPE, header::CONTENT_ENCODING, header::TRAILER] {
            response.headers_mut().remove(body_field);
        }
    } else if read.is_head {
        *response.body_mut() = ResponseBody::default();
    } else if let Some(ranges) = &read.ranges
        && response.status() == StatusCode::OK
        && range::applies(request, response.headers())
    {
        partial::select(response, ranges);
    }
}

/// Ages below an hour come from a static table, which saves a hit an atomic count.
fn age_value(age: Millis) -> HeaderValue {
    static SECONDS: LazyLock<Vec<String>> = LazyLock::new(|| (0..3600).map(|seconds| seconds.to_string()).collect());
    let seconds = age.max(0) / 1000;
    match SECONDS.get(seconds as usize) {
        Some(text) => HeaderValue::from_static(text),
        None => HeaderValue::from(seconds),
    }
}
