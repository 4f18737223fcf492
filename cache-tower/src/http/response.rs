//! Which responses may be shared, and the responses that the cache makes itself.

use cache_core::Error;
use http::header::{self, HeaderName, HeaderValue};
use http::response::Parts;
use http::{Response, StatusCode};

use super::ResponseBody;

pub(super) const MAX_BODY_BYTES: usize = 8 << 20;

/// Each says something about who may have the response, or for how long.
static RESTRICTING: [HeaderName; 5] =
    [header::SET_COOKIE, header::CACHE_CONTROL, header::EXPIRES, header::PRAGMA, header::VARY];

pub(super) fn may_share(response: &Parts, body_length: Option<u64>) -> bool {
    response.status == StatusCode::OK
        && body_length.is_some_and(|length| length <= MAX_BODY_BYTES as u64)
        && !RESTRICTING.iter().any(|name| response.headers.contains_key(name))
        // Without `Vary`, nothing says which clients can decode it.
        && !response.headers.contains_key(header::CONTENT_ENCODING)
}

pub(super) fn refusal<B>(error: &Error) -> Response<ResponseBody<B>>
where
    B: http_body::Body,
{
    let mut response = Response::new(ResponseBody::whole(bytes::Bytes::new()));
    *response.status_mut() =
        if *error == Error::Timeout { StatusCode::GATEWAY_TIMEOUT } else { StatusCode::SERVICE_UNAVAILABLE };
    response.headers_mut().insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
    response
}
