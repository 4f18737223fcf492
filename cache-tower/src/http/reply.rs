//! The responses that the layer gives, with their `Age` and `Cache-Status` (RFC 9211).

use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use cache_core::Error;
use cache_core::raw::{Millis, Served, Source};
use http::header::{self, HeaderMap, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use super::layer::Settings;
use super::request::Ask;
use super::validation::{Validated, is_not_modified};
use crate::shared::body::ResponseBody;
use crate::shared::stored::Stored;

type Reply<B> = Response<ResponseBody<B>>;

/// Why a request went to the inner service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Why {
    Bypass,
    Method,
    Miss,
    VaryMiss,
    Stale,
    Request,
}

impl Why {
    fn token(self) -> &'static str {
        match self {
            Self::Bypass => "bypass",
            Self::Method => "method",
            Self::Miss => "miss",
            Self::VaryMiss => "vary-miss",
            Self::Stale => "stale",
            Self::Request => "request",
        }
    }
}

/// The layer's name as a token, or else as a string.
pub(super) fn label(name: &str) -> String {
    const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');
    let is_token = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
    if is_token { name.to_owned() } else { format!("\"{}\"", utf8_percent_encode(name, ESCAPED)) }
}

impl Settings {
    pub fn replay<B: Body>(&self, served: &Served<Arc<Stored>>, ask: &Ask, request: &HeaderMap) -> Reply<B> {
        let mut response = served.value.to_response();
        fit(&mut response, ask, request);
        // A full map has no room for it, and `insert` would panic.
        _ = response.headers_mut().try_insert(header::AGE, age(served.age));
        let how = match served.source {
            Source::Coalesced => "; fwd=miss; collapsed; ttl=",
            Source::StandIn => "; fwd=stale; detail=stale-if-error; ttl=",
            _ => "; hit; ttl=",
        };
        self.report(&mut response, &[how, itoa::Buffer::new().format::<Millis>(served.fresh_for.div_euclid(1000))]);
        response
    }

    /// The inner service's answer to this very request.
    pub fn forwarded<B: Body>(&self, mut response: Reply<B>, why: Why, is_stored: bool) -> Reply<B> {
        let why = match response.extensions_mut().remove::<Validated>() {
            Some(_) => "stale; fwd-status=304",
            None => why.token(),
        };
        self.report(&mut response, &["; fwd=", why, if is_stored { "; stored" } else { "" }]);
        response
    }

    pub fn refusal<B: Body>(&self, error: &Error) -> Reply<B> {
        if let Some(fallback) = &self.fallback {
            let mut response = fallback(error).map(|body| ResponseBody::whole(body, None));
            // A cache further out must not keep a stand-in.
            if let Ok(entry) = response.headers_mut().try_entry(header::CACHE_CONTROL) {
                _ = entry.or_try_insert(HeaderValue::from_static("no-store"));
            }
            return response;
        }
        let mut response =
            empty(if *error == Error::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::SERVICE_UNAVAILABLE });
        response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        response
    }

    fn report<B: Body>(&self, response: &mut Reply<B>, parameters: &[&str]) {
        let mut text =
            String::with_capacity(self.label.len() + parameters.iter().map(|part| part.len()).sum::<usize>());
        text.push_str(&self.label);
        text.extend(parameters.iter().copied());
        if let Ok(status) = HeaderValue::from_maybe_shared(Bytes::from(text)) {
            _ = response.headers_mut().try_append(header::CACHE_STATUS, status);
        }
    }
}

/// The usual ones are static, which spares a hit an allocation.
fn age(age: Millis) -> HeaderValue {
    static SECONDS: LazyLock<Vec<String>> = LazyLock::new(|| (0..3600).map(|seconds| seconds.to_string()).collect());
    let seconds = age.max(0) / 1000;
    SECONDS.get(seconds as usize).map_or_else(|| seconds.into(), |text| HeaderValue::from_static(text))
}

pub(super) fn empty<B: Body>(status: StatusCode) -> Reply<B> {
    let mut response = Response::default();
    *response.status_mut() = status;
    response
}

/// Makes a full response the answer to a `HEAD` or to a conditional request.
pub(super) fn fit<B: Body>(response: &mut Reply<B>, ask: &Ask, request: &HeaderMap) {
    if ask.is_conditional && response.status() == StatusCode::OK && is_not_modified(request, response.headers()) {
        (*response.status_mut(), *response.body_mut()) = (StatusCode::NOT_MODIFIED, ResponseBody::default());
        for of_the_body in [header::CONTENT_LENGTH, header::CONTENT_TYPE, header::CONTENT_ENCODING, header::TRAILER] {
            response.headers_mut().remove(of_the_body);
        }
    } else if ask.is_head {
        *response.body_mut() = ResponseBody::default();
    }
}
