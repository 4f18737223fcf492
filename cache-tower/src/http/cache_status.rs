//! The `Cache-Status` field, by RFC 9211.

use bytes::Bytes;
use cache_core::raw::{Millis, Source};
use http::header::{self, HeaderMap, HeaderValue};
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

use crate::rules::detail::Detail;

/// Why a request went to the inner service. These are the values of the `fwd` parameter.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum ForwardReason {
    Bypass,
    Method,
    Miss,
    VaryMiss,
    Stale,
    /// A stored response was stale, and the inner service answered 304.
    NotModified,
    /// The request's own directives ruled out the stored response.
    Request,
}

impl ForwardReason {
    fn as_str(self) -> &'static str {
        match self {
            Self::Bypass => "bypass",
            Self::Method => "method",
            Self::Miss => "miss",
            Self::VaryMiss => "vary-miss",
            Self::Stale => "stale",
            Self::NotModified => "stale; fwd-status=304",
            Self::Request => "request",
        }
    }
}

/// What became of a response from the inner service.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Storage {
    Stored,
    NotStored(Detail),
    /// The reason for forwarding says it all, or the body is still arriving.
    Unstated,
}

/// Adds one layer's line to a response's `Cache-Status`.
#[derive(Clone, Default)]
pub(super) struct CacheStatus {
    /// The layer's name, as a token if it is a valid one and otherwise as a quoted string.
    label: String,
}

impl CacheStatus {
    pub fn new(name: &str) -> Self {
        const ESCAPED: &AsciiSet = &CONTROLS.add(b'"').add(b'\\').add(b'%');
        let is_token = name.starts_with(|c: char| c.is_ascii_alphabetic())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_.:/".contains(c));
        let label = if is_token { name.to_owned() } else { format!("\"{}\"", utf8_percent_encode(name, ESCAPED)) };
        Self { label }
    }

    pub fn add_replayed(&self, response: &mut HeaderMap, source: Source, fresh_for: Millis) {
        let parameters = match source {
            Source::Coalesced => "; fwd=miss; collapsed; ttl=",
            Source::StandIn => "; fwd=stale; detail=stale-if-error; ttl=",
            _ => "; hit; ttl=",
        };
        let mut digits = itoa::Buffer::new();
        let ttl = digits.format(fresh_for.div_euclid(1000));
        self.add(response, &[parameters, ttl]);
    }

    pub fn add_forwarded(&self, response: &mut HeaderMap, reason: ForwardReason, storage: Storage) {
        let (parameter, value) = match storage {
            Storage::Stored => ("; stored", ""),
            Storage::NotStored(detail) => ("; detail=", detail.as_str()),
            Storage::Unstated => ("", ""),
        };
        self.add(response, &["; fwd=", reason.as_str(), parameter, value]);
    }

    fn add(&self, response: &mut HeaderMap, parts: &[&str]) {
        let parts_length: usize = parts.iter().map(|part| part.len()).sum();
        let mut text = String::with_capacity(self.label.len() + parts_length);
        text.push_str(&self.label);
        text.extend(parts.iter().copied());
        if let Ok(status) = HeaderValue::from_maybe_shared(Bytes::from(text)) {
            _ = response.try_append(header::CACHE_STATUS, status);
        }
    }
}
