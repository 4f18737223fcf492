//! What an error response means for the other callers.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use http::header::{self, HeaderMap};

use super::cache_control::delta_seconds;
use super::date::{date, since_epoch};

/// Whether the service is in trouble, so that other callers should not add to its work.
pub(crate) fn blames_service(status: StatusCode) -> bool {
    status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS
}

/// Whether it is about how one request was sent. Another request for the same URI may well succeed.
pub(crate) fn blames_request(status: StatusCode) -> bool {
    matches!(status.as_u16(), 400 | 406..=408 | 411..=413 | 415..=417 | 421 | 425 | 426 | 428 | 431)
}

/// Whether it refuses this caller, as for its address or its `Origin`. Others may well be let in.
pub(crate) fn refuses_caller(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 451)
}

/// Whether something gave up waiting for the answer, so that the work may have been done all the same.
pub(crate) fn leaves_outcome_open(status: StatusCode) -> bool {
    matches!(status.as_u16(), 408 | 502 | 504)
}

/// Whether it says that the resource is gone, or is no longer for these callers.
pub(crate) fn is_withdrawal(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401 | 403 | 404 | 410 | 451)
}

/// `Retry-After`, in seconds or as a date.
pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let until_date = || {
        let sent = date(headers, header::DATE).unwrap_or_else(|| since_epoch(SystemTime::now()));
        Some(date(headers, header::RETRY_AFTER)? - sent)
    };
    let millis = delta_seconds(headers.get(header::RETRY_AFTER)?.as_bytes().trim_ascii()).or_else(until_date)?;
    millis.try_into().ok().map(Duration::from_millis)
}
