//! What the layer needs of gRPC's wire format.

use std::borrow::Cow;
use std::io::Read;
use std::time::Duration;

use flate2::read::{GzDecoder, ZlibDecoder};
use http::HeaderMap;
use tonic::Code;

pub(super) const TIMEOUT: &str = "grpc-timeout";

/// tonic's default limit on a message, and the engine's on a key.
pub(super) const MAX_REQUEST_BYTES: usize = 4 << 20;

/// Whether it is compressed, and its bytes, if the body is exactly one message.
pub(super) fn only_message(body: &[u8]) -> Option<(bool, &[u8])> {
    let (&[flag, length @ ..], message) = body.split_first_chunk::<5>()?;
    (u32::from_be_bytes(length) as usize == message.len()).then_some((flag != 0, message))
}

/// `None` for an unknown compression, and for a message that is damaged or too large.
pub(super) fn plain_message<'a>(headers: &HeaderMap, body: &'a [u8]) -> Option<Cow<'a, [u8]>> {
    let inflate = |reader: &mut dyn Read| {
        let mut plain = Vec::new();
        let length = reader.take(MAX_REQUEST_BYTES as u64 + 1).read_to_end(&mut plain).ok()?;
        (length <= MAX_REQUEST_BYTES).then_some(plain.into())
    };
    match (only_message(body)?, headers.get("grpc-encoding").map(|name| name.as_bytes())) {
        ((false, message), _) => Some(message.into()),
        ((true, message), Some(b"gzip")) => inflate(&mut GzDecoder::new(message)),
        ((true, message), Some(b"deflate")) => inflate(&mut ZlibDecoder::new(message)),
        _ => None,
    }
}

pub(super) fn code(fields: &HeaderMap) -> Option<Code> {
    fields.get("grpc-status").map(|code| Code::from_bytes(code.as_bytes()))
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
    unit.checked_mul(str::from_utf8(digits).ok()?.parse().ok()?)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shared::control::tests::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_deadline_reads_as_tonic_wrote_it(micros in 0..10_000_000_000_000_u64, shift in 0..44) {
            let (mut request, sent) = (tonic::Request::new(()), Duration::from_micros(micros >> shift));
            request.set_timeout(sent);
            let read = deadline(&request.metadata().clone().into_headers()).unwrap();
            prop_assert!(read <= sent && sent - read <= sent / 100_000);
        }

        #[test]
        fn only_a_whole_single_message_is_one(message: Vec<u8>, cut in 1..6_usize) {
            let body = [&[0][..], &(message.len() as u32).to_be_bytes(), &message].concat();
            prop_assert_eq!(only_message(&body), Some((false, &message[..])));
            prop_assert_eq!(only_message(&body[..body.len() - cut]), None);
            prop_assert!(only_message(&body.repeat(2)).is_none());
        }
    }
}
