//! The syntax that header fields share, by RFC 9110 section 5.

use http::header::{self, AsHeaderName, HeaderMap, HeaderName, HeaderValue};

/// For one connection or one proxy, so never stored.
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

/// The members of a list field, over all its lines.
pub(crate) fn members(headers: &HeaderMap, name: impl AsHeaderName) -> impl Iterator<Item = &[u8]> {
    lines(headers, name).flat_map(|line| split(line, b","))
}

/// Splits outside quoted strings, trims, and drops empty pieces.
pub(crate) fn split<'a>(mut text: &'a [u8], separators: &'a [u8]) -> impl Iterator<Item = &'a [u8]> {
    let mut may_quote = true;
    let pieces = std::iter::from_fn(move || {
        let mut end = 0;
        while text.get(end).is_some_and(|byte| !separators.contains(byte)) {
            let quoted = (may_quote && text[end] == b'"').then(|| quoted_length(&text[end..]));
            // No later quote closes either, and looking again each time would be quadratic.
            may_quote &= quoted != Some(None);
            end += quoted.flatten().unwrap_or(1);
        }
        let piece = (!text.is_empty()).then(|| text[..end].trim_ascii());
        text = text.get(end + 1..).unwrap_or_default();
        piece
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

pub(crate) fn is_end_to_end(headers: &HeaderMap) -> impl Fn(&HeaderName) -> bool + use<> {
    let named: Vec<_> =
        members(headers, header::CONNECTION).filter_map(|name| HeaderName::from_bytes(name).ok()).collect();
    move |name| !HOP_BY_HOP.contains(&name.as_str()) && !named.contains(name)
}

/// Copies the bytes too, since a parsed value keeps its connection's whole read buffer alive.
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
    use crate::shared::control::tests::seeded;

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
