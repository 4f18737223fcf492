//! What the layer needs of gRPC's wire format.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

use flate2::read::{GzDecoder, ZlibDecoder};
use http::{HeaderMap, StatusCode};
use tonic::Code;

pub(super) const TIMEOUT: &str = "grpc-timeout";

/// This is tonic's default limit on a message, and also the engine's limit on a key.
pub(super) const MAX_REQUEST_BYTES: usize = 4 << 20;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Message<'a> {
    is_compressed: bool,
    bytes: &'a [u8],
}

/// Returns `None` unless the body is exactly one message.
pub(super) fn single_message(body: &[u8]) -> Option<Message<'_>> {
    let (&[flag, length @ ..], bytes) = body.split_first_chunk::<5>()?;
    if u32::from_be_bytes(length) as usize != bytes.len() {
        return None;
    }
    Some(Message { is_compressed: flag != 0, bytes })
}

/// The body that has this one message, uncompressed. Returns `None` if it is too long to frame.
pub(super) fn body_of(message: &[u8]) -> Option<Vec<u8>> {
    let length = u32::try_from(message.len()).ok()?;
    Some([&[0][..], &length.to_be_bytes(), message].concat())
}

/// Returns `None` for an unknown compression, and for a message that is damaged or too large.
pub(super) fn decompressed_message<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let message = single_message(body)?;
    if !message.is_compressed {
        return Some(Cow::Borrowed(message.bytes));
    }
    let decompressed = match headers.get("grpc-encoding")?.as_bytes() {
        b"gzip" => read_within_limit(GzDecoder::new(message.bytes))?,
        b"deflate" => read_within_limit(ZlibDecoder::new(message.bytes))?,
        _ => return None,
    };
    Some(Cow::Owned(decompressed))
}

fn read_within_limit(reader: impl Read) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    let length = reader.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut bytes).ok()?;
    (length <= MAX_REQUEST_BYTES).then_some(bytes)
}

pub(super) fn is_grpc_web(headers: &HeaderMap) -> bool {
    const PREFIX: &[u8] = b"application/grpc-web";
    let Some(content_type) = headers.get(http::header::CONTENT_TYPE) else { return false };
    content_type.as_bytes().get(..PREFIX.len()).is_some_and(|start| start.eq_ignore_ascii_case(PREFIX))
}

/// gRPC can also carry JSON and other encodings.
pub(super) fn is_protobuf(headers: &HeaderMap) -> bool {
    let Some(content_type) = headers.get(http::header::CONTENT_TYPE) else { return false };
    ["application/grpc", "application/grpc+proto"]
        .iter()
        .any(|own| own.as_bytes().eq_ignore_ascii_case(content_type.as_bytes()))
}

pub(super) fn status_code(fields: &HeaderMap) -> Option<Code> {
    fields.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
}

/// The status of a response that has no message, or `None` if one follows. The response may be a proxy's, and then
/// only its HTTP status tells.
pub(super) fn code_of_head(status: StatusCode, headers: &HeaderMap) -> Option<Code> {
    match status.as_u16() {
        200 => status_code(headers),
        // A gateway redirects a caller to its login page.
        300..=399 | 401 => Some(Code::Unauthenticated),
        403 | 451 => Some(Code::PermissionDenied),
        404 | 410 => Some(Code::NotFound),
        429 | 500.. => status_code(headers).or(Some(Code::Unavailable)),
        _ => status_code(headers).or(Some(Code::Unimplemented)),
    }
}

/// How long the server asks its clients to wait before they try again.
pub(super) fn pushback(fields: &HeaderMap) -> Option<Duration> {
    fields.get("grpc-retry-pushback-ms")?.to_str().ok()?.trim().parse().ok().map(Duration::from_millis)
}

pub(super) fn deadline(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    let unit = match unit {
        b'H' => Duration::from_secs(3600),
        b'M' => Duration::from_secs(60),
        b'S' => Duration::from_secs(1),
        b'm' => Duration::from_millis(1),
        b'u' => Duration::from_micros(1),
        b'n' => Duration::from_nanos(1),
        _ => return None,
    };
    let count = str::from_utf8(digits).ok()?.parse().ok()?;
    unit.checked_mul(count)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_deadline_reads_as_tonic_wrote_it(micros in 0..10_000_000_000_000_u64, shift in 0..44) {
            let sent = Duration::from_micros(micros >> shift);
            let mut request = tonic::Request::new(());
            request.set_timeout(sent);
            let read = deadline(&request.metadata().clone().into_headers()).unwrap();
            prop_assert!(read <= sent && sent - read <= sent / 100_000);
        }

        #[test]
        fn only_a_whole_single_message_is_one(message: Vec<u8>, cut in 1..6_usize) {
            let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            prop_assert_eq!(single_message(&body), Some(Message { is_compressed: false, bytes: &message }));
            prop_assert_eq!(single_message(&body[..body.len() - cut]), None);
            prop_assert!(single_message(&body.repeat(2)).is_none());
        }
    }
}
