//! Whether a response may be stored, by RFC 9111 section 3.

use http::header::{self, HeaderMap};
use http::{StatusCode, response};

use super::cache_control::CacheControl;
use super::detail::Detail;
use super::failure::blames_request;
use super::fields::lines;

/// Whether a response with this status may be stored even if it gives no lifetime.
pub(super) fn is_cacheable_by_default(status: StatusCode) -> bool {
    matches!(status.as_u16(), 200 | 203 | 204 | 300 | 301 | 308 | 404 | 405 | 410 | 414 | 501)
}

pub(super) fn check_storable(head: &response::Parts, control: &CacheControl, is_per_user: bool) -> Result<(), Detail> {
    // These responses are partial, or are about one request's form, rate or network.
    if matches!(head.status.as_u16(), ..200 | 206 | 304 | 429 | 511) || blames_request(head.status) {
        return Err(Detail::Status);
    }
    if head.headers.contains_key(header::SET_COOKIE) {
        return Err(Detail::SetCookie);
    }
    if control.private && !is_per_user {
        return Err(Detail::Private);
    }
    // `must-understand` takes the place of `no-store`, and allows only a status that we know.
    let is_allowed = if control.must_understand { head.status.canonical_reason().is_some() } else { !control.no_store };
    if is_allowed { Ok(()) } else { Err(Detail::NoStore) }
}

/// Whether the response may be shared although its request had `Authorization`.
pub(crate) fn may_share_despite_authorization(control: &CacheControl) -> bool {
    control.public || control.s_maxage.is_some()
}

/// Whether the content type is one whose body never ends.
pub(crate) fn is_endless(headers: &HeaderMap) -> bool {
    lines(headers, header::CONTENT_TYPE).any(|line| {
        let media_type = line.trim_ascii().to_ascii_lowercase();
        media_type.starts_with(b"text/event-stream") || media_type.starts_with(b"multipart/x-mixed-replace")
    })
}
