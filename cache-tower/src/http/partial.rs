//! Turns a whole response into the answer to a `Range`. No byte of the body is copied.

use std::collections::VecDeque;
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;

use bytes::Bytes;
use http::header::{self, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body;

use crate::response::body::ResponseBody;
use crate::rules::fields::content_length;
use crate::rules::range::{Ranges, Selected};

type Reply<B> = Response<ResponseBody<B>>;

/// The response stays whole if its length is not known yet, which HTTP allows.
pub(super) fn select<B: Body>(response: &mut Reply<B>, ranges: &Ranges) {
    let Some(length) = length_of(response) else { return };
    match ranges.select(length) {
        Selected::Whole => {}
        Selected::Nothing => refuse(response, length),
        Selected::Parts(parts) => match &parts[..] {
            [part] => select_one(response, part, length),
            parts => select_several(response, parts, length),
        },
    }
}

fn length_of<B: Body>(response: &Reply<B>) -> Option<u64> {
    let body = response.body();
    body.data()
        .map(|data| data.len() as u64)
        .or(body.size_hint().exact())
        .or_else(|| content_length(response.headers()))
}

fn refuse<B: Body>(response: &mut Reply<B>, length: u64) {
    // These describe the body that is not sent, and would let a cache further out keep the refusal.
    for name in [
        header::CONTENT_TYPE,
        header::CONTENT_ENCODING,
        header::CACHE_CONTROL,
        header::CDN_CACHE_CONTROL,
        header::EXPIRES,
    ] {
        response.headers_mut().remove(name);
    }
    set_field(response, header::CONTENT_RANGE, format!("bytes */{length}"));
    set_body(response, StatusCode::RANGE_NOT_SATISFIABLE, ResponseBody::default());
}

fn select_one<B: Body>(response: &mut Reply<B>, part: &Range<u64>, length: u64) {
    set_field(response, header::CONTENT_RANGE, content_range(part, length));
    let body = std::mem::take(response.body_mut()).part(part.clone());
    set_body(response, StatusCode::PARTIAL_CONTENT, body);
}

fn select_several<B: Body>(response: &mut Reply<B>, parts: &[Range<u64>], length: u64) {
    // `Content-Encoding` would seem to be about the multipart body, and not about what the parts are cut from.
    let is_encoded = response.headers().contains_key(header::CONTENT_ENCODING);
    let Some(data) = response.body().data().filter(|_| !is_encoded) else { return };
    // It is random, so whoever wrote the body cannot have put it there.
    let boundary = format!("{:016x}", RandomState::new().hash_one(length));
    let content_type = response.headers().get(header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
    let type_line = content_type.map(|text| format!("Content-Type: {text}\r\n")).unwrap_or_default();
    let mut chunks = VecDeque::<Bytes>::new();
    for part in parts {
        let range = content_range(part, length);
        chunks.push_back(format!("\r\n--{boundary}\r\n{type_line}Content-Range: {range}\r\n\r\n").into());
        chunks.push_back(data.slice(part.start as usize..part.end as usize));
    }
    chunks.push_back(format!("\r\n--{boundary}--\r\n").into());
    set_field(response, header::CONTENT_TYPE, format!("multipart/byteranges; boundary={boundary}"));
    set_body(response, StatusCode::PARTIAL_CONTENT, ResponseBody::chunks(chunks));
}

fn content_range(part: &Range<u64>, length: u64) -> String {
    format!("bytes {}-{}/{length}", part.start, part.end - 1)
}

fn set_body<B: Body>(response: &mut Reply<B>, status: StatusCode, body: ResponseBody<B>) {
    set_field(response, header::CONTENT_LENGTH, body.size_hint().lower().to_string());
    // Unlike `Repr-Digest`, these are about the bytes of one message.
    for name in ["content-digest", "content-md5", "trailer"] {
        response.headers_mut().remove(name);
    }
    *response.status_mut() = status;
    *response.body_mut() = body;
}

fn set_field<B: Body>(response: &mut Reply<B>, name: HeaderName, text: String) {
    if let Ok(value) = HeaderValue::try_from(text) {
        // `insert` would panic if the map were full.
        _ = response.headers_mut().try_insert(name, value);
    }
}
