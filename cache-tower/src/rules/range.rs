//! `Range` and `If-Range`, by RFC 9110 sections 13.1.5 and 14.

use std::ops::Range;

use http::header::{self, HeaderMap};

use super::date::date;
use super::fields::{content_length, lines, members};

/// A request for more gets the whole response.
const MAX_RANGES: usize = 16;

/// The ranges that a request asks for.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Ranges(Vec<Wanted>);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Wanted {
    /// Both are included. An open end is `u64::MAX`.
    Between {
        first: u64,
        last: u64,
    },
    Suffix(u64),
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Selected {
    Whole,
    Nothing,
    Parts(Vec<Range<u64>>),
}

impl Ranges {
    /// `None` if the field is malformed, or not about bytes.
    pub fn parse(request: &HeaderMap) -> Option<Self> {
        let [line] = Vec::from_iter(lines(request, header::RANGE))[..] else { return None };
        let (unit, list) = str::from_utf8(line).ok()?.split_once('=')?;
        let items = list.split(',').filter(|item| !item.trim().is_empty());
        let wanted: Vec<_> = items.take(MAX_RANGES + 1).map(Wanted::parse).collect::<Option<_>>()?;
        (unit.trim().eq_ignore_ascii_case("bytes") && !wanted.is_empty()).then_some(Self(wanted))
    }

    /// Where the one range begins, if that can be told without the length.
    pub fn single_start(&self) -> Option<u64> {
        if let [Wanted::Between { first, .. }] = self.0[..] { Some(first) } else { None }
    }

    pub fn select(&self, length: u64) -> Selected {
        let parts = Vec::from_iter(self.0.iter().map(|wanted| wanted.within(length)).filter(|part| !part.is_empty()));
        let total = parts.iter().fold(0, |total: u64, part| total.saturating_add(part.end - part.start));
        // Ranges that overlap must not make a small request cost many times the response.
        if length == 0 || self.0.len() > MAX_RANGES || total > length {
            Selected::Whole
        } else if parts.is_empty() {
            Selected::Nothing
        } else {
            Selected::Parts(parts)
        }
    }
}

impl Wanted {
    fn parse(text: &str) -> Option<Self> {
        let (first, last) = text.split_once('-')?;
        match (first.trim(), last.trim()) {
            ("", length) => Some(Self::Suffix(number(length)?)),
            (first, "") => Some(Self::Between { first: number(first)?, last: u64::MAX }),
            (first, last) => {
                let (first, last) = (number(first)?, number(last)?);
                (first <= last).then_some(Self::Between { first, last })
            }
        }
    }

    fn within(self, length: u64) -> Range<u64> {
        match self {
            Self::Between { first, last } => first..last.saturating_add(1).min(length),
            Self::Suffix(count) => length.saturating_sub(count)..length,
        }
    }
}

/// One that is too large for a `u64` is past the end of any response.
fn number(digits: &str) -> Option<u64> {
    let is_number = !digits.is_empty() && digits.bytes().all(|byte| byte.is_ascii_digit());
    is_number.then(|| digits.parse().unwrap_or(u64::MAX))
}

/// The length of the whole response, which a part states at the end of its `Content-Range`.
pub(crate) fn whole_length(response: &HeaderMap) -> Option<u64> {
    match response.get(header::CONTENT_RANGE) {
        Some(range) => number(range.to_str().ok()?.rsplit_once('/')?.1.trim()),
        None => content_length(response),
    }
}

/// Whether a part of this response may answer the request.
pub(crate) fn applies(request: &HeaderMap, response: &HeaderMap) -> bool {
    if members(response, header::ACCEPT_RANGES).any(|unit| unit.eq_ignore_ascii_case(b"none")) {
        return false;
    }
    let Some(condition) = request.get(header::IF_RANGE) else { return true };
    // A layer further out may have compressed the first part, and kept its validator.
    let is_coding = |coding: &[u8]| !coding.to_ascii_lowercase().starts_with(b"identity");
    if members(request, header::ACCEPT_ENCODING).any(is_coding) && !response.contains_key(header::CONTENT_ENCODING) {
        return false;
    }
    let condition = condition.as_bytes().trim_ascii();
    if condition.starts_with(b"\"") {
        return response.get(header::ETAG).is_some_and(|tag| tag.as_bytes().trim_ascii() == condition);
    }
    // A date proves that the bytes are the same only if they could not change again within its second.
    let modified = date(response, header::LAST_MODIFIED);
    let is_strong = date(response, header::DATE).is_none_or(|sent| modified < Some(sent));
    modified.is_some() && is_strong && date(request, header::IF_RANGE) == modified
}
