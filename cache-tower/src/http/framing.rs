//! Whether a request has a body.

use http::request::Parts;
use http::{Version, header};
use http_body::Body;

/// A wrapper further out, such as a timeout, may hide that the body is empty. The request's framing then tells.
#[inline]
pub(super) fn has_body<B: Body + 'static>(head: &Parts, body: &mut B) -> bool {
    !body.is_end_stream() && body.size_hint().exact() != Some(0) && is_framed_with_body(head, body)
}

fn is_framed_with_body<B: Body + 'static>(head: &Parts, body: &mut B) -> bool {
    if body.size_hint().lower() > 0 || head.headers.contains_key(header::TRANSFER_ENCODING) {
        return true;
    }
    if let Some(length) = head.headers.get(header::CONTENT_LENGTH) {
        return length.as_bytes().trim_ascii().iter().any(|digit| *digit != b'0');
    }
    // HTTP/2 has no field that announces a body, so only the body itself can show that there is none.
    crate::router::has_frame(body).unwrap_or(head.version >= Version::HTTP_2)
}
