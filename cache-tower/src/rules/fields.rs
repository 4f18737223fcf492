//! The syntax that header fields share, by RFC 9110 section 5.

use http::header::{self, AsHeaderName, HeaderMap, HeaderName, HeaderValue};

/// These fields are meant for one connection or one proxy, so they are never stored.
const HOP_BY_HOP: [&str; 9] = [
    "connection",
    "keep-alive",
    "proxy-connection",
    "te",
    "transfer-encoding",
    "upgrade",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
];

pub(crate) fn lines(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
}

pub(crate) fn content_length(headers: &HeaderMap) -> Option<u64> {
    headers.get(header::CONTENT_LENGTH)?.to_str().ok()?.trim().parse().ok()
}

/// The members of a list field, over all its lines.
pub(crate) fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    lines(headers, name).flat_map(|line| split(line, b","))
}

/// Splits at the separators that are outside quoted strings. It trims each piece, and drops empty ones.
pub(crate) fn split<'a>(mut text: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut may_quote = true;
    let pieces = std::iter::from_fn(move || {
        if text.is_empty() {
            return None;
        }
        let mut end = 0;
        while end < text.len() && !separators.contains(&text[end]) {
            if may_quote && text[end] == b'"' {
                if let Some(length) = quoted_length(&text[end..]) {
                    end += length;
                    continue;
                }
                // This quote is never closed, so no later one is either. Searching again from each
                // of them would take quadratic time.
                may_quote = false;
            }
            end += 1;
        }
        let piece = text[..end].trim_ascii();
        text = text.get(end + 1..).unwrap_or_default();
        Some(piece)
    });
    pieces.filter(|piece| !piece.is_empty())
}

/// The length of the quoted string that starts `text`, if it is closed.
fn quoted_length(text: &[u8]) -> Option<usize> {
    let mut index = 1;
    loop {
        match text.get(index)? {
            b'"' => return Some(index + 1),
            b'\\' => index += 2,
            _ => index += 1,
        }
    }
}

/// Returns a test for the fields that may be stored: all but the hop-by-hop ones and those that
/// `Connection` names.
pub(crate) fn end_to_end_filter(headers: &HeaderMap) -> impl Fn(&HeaderName) -> bool + use<> {
    let named: Vec<_> =
        members(headers, header::CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    move |name| !HOP_BY_HOP.contains(&name.as_str()) && !named.contains(name)
}

/// Copies the fields that `is_kept` accepts. It copies their bytes too, because a parsed value
/// keeps its connection's whole read buffer alive.
pub(crate) fn copy(headers: &HeaderMap, is_kept: impl Fn(&HeaderName) -> bool) -> Option<HeaderMap> {
    let mut kept = HeaderMap::new();
    for (name, value) in headers.iter().filter(|(name, _)| is_kept(name)) {
        let mut copy = HeaderValue::from_bytes(value.as_bytes()).ok()?;
        copy.set_sensitive(value.is_sensitive());
        kept.try_append(name, copy).ok()?;
    }
    Some(kept)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_splits_into_its_members_whatever_their_spacing(
            members in prop::collection::vec(r#"[a-z=/]{1,4}("([a-z, ;]|\\"){0,6}")?"#, 0..6),
            gap in "[ \t]{0,2},[ \t,]{0,3}",
        ) {
            let text = format!("{gap}{}", members.join(&gap));
            let expected: Vec<_> = members.iter().map(String::as_bytes).collect();
            prop_assert_eq!(Vec::from_iter(split(text.as_bytes(), b",")), expected);
        }

        #[test]
        fn splitting_loses_only_separators_and_space(text in r#"[a,"\\ é]{0,24}"#) {
            let substance = |text: &[u8]| Vec::from_iter(text.iter().copied().filter(|byte| !b", ".contains(byte)));
            prop_assert_eq!(substance(&Vec::from_iter(split(text.as_bytes(), b",")).concat()), substance(text.as_bytes()));
        }
    }
}
