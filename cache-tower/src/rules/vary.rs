//! Which requests a response with `Vary` may answer, by RFC 9111 section 4.1.

use std::sync::OnceLock;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::fields::{lines, members};
use super::normal_form;

/// A client chooses the length of its values, and an entry's weight does not count them.
const MAX_KNOWN_BYTES: usize = 512;

/// The request fields that `Vary` names, and the digest of their values.
///
/// Its field names are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Selection {
    names: Vec<String>,
    digest: Bytes,
    /// The values are kept once this pod has seen them, so that a hit computes no digest.
    #[serde(skip)]
    known: OnceLock<Known>,
}

#[derive(Clone)]
struct Known {
    /// As the first request that matched wrote them. Most others write them alike, which is quicker to find out.
    written: Vec<u8>,
    normal: Vec<u8>,
}

impl Selection {
    /// Returns `None` if there are no names, since the response then suits every request.
    pub fn new(names: Vec<String>, request: &HeaderMap) -> Option<Self> {
        let digest = Bytes::copy_from_slice(&Sha256::digest(values(&names, request, normal_form::write)));
        (!names.is_empty()).then(|| Self { names, digest, known: OnceLock::new() })
    }

    pub fn matches(&self, request: &HeaderMap) -> bool {
        let written = values(&self.names, request, write_as_sent);
        let normal = || values(&self.names, request, normal_form::write);
        if let Some(known) = self.known.get() {
            return known.written == written || known.normal == normal();
        }
        let normal = normal();
        // A response in the first stored format has the digest of the written form.
        let is_match = [&normal, &written].into_iter().any(|form| *Sha256::digest(form) == *self.digest);
        if is_match && written.len() <= MAX_KNOWN_BYTES {
            _ = self.known.set(Known { written, normal });
        }
        is_match
    }

    pub fn has_origin(&self) -> bool {
        self.names.iter().any(|name| name == header::ORIGIN.as_str())
    }
}

/// Tells a request's variant from the others of its URI, given another variant's selection. Every pod computes the same.
pub(crate) fn variant_of(request: &HeaderMap, other: Option<&Selection>) -> Vec<u8> {
    let mut variant = values(other.map_or(&[], |other| &other.names), request, normal_form::write);
    if !other.is_some_and(Selection::has_origin) {
        variant.extend(lines(request, header::ORIGIN).flatten());
    }
    variant
}

/// Whether the response gives every site the same CORS grant.
///
/// Any other may have been made for the request's `Origin`, whatever its `Vary` says. That includes one with no
/// grant, which may be how that site is refused.
pub(crate) fn is_for_any_origin(response: &HeaderMap) -> bool {
    response.get(header::ACCESS_CONTROL_ALLOW_ORIGIN).is_some_and(|grant| grant == "*")
}

/// The request fields that `Vary` names. Returns `None` if no other request can match it.
pub(crate) fn varying_fields(response: &HeaderMap) -> Option<Vec<String>> {
    let name_of = |member| HeaderName::from_bytes(member).ok().filter(|name| name != "*").map(|name| name.to_string());
    members(response, header::VARY).map(name_of).collect()
}

/// As [`varying_fields`], with those that select an HTTP response whether it says so or not.
pub(crate) fn selecting_fields(request: &HeaderMap, response: &HeaderMap) -> Option<Vec<String>> {
    let mut names = varying_fields(response)?;
    // An encoded body is only for clients that can decode it, even if `Vary` does not say so.
    if response.contains_key(header::CONTENT_ENCODING) {
        names.push(header::ACCEPT_ENCODING.to_string());
    }
    if request.contains_key(header::ORIGIN) && !is_for_any_origin(response) {
        names.push(header::ORIGIN.to_string());
    }
    names.sort_unstable();
    names.dedup();
    Some(names)
}

/// Joins the request's values for these fields.
///
/// A zero byte shows that a field is present, and a line break ends it. No value can contain either.
fn values(names: &[String], request: &HeaderMap, write: impl Fn(&HeaderMap, &str, &mut Vec<u8>)) -> Vec<u8> {
    let mut values = Vec::with_capacity(64);
    for name in names.iter().map(String::as_str) {
        if request.contains_key(name) {
            values.push(0);
        }
        write(request, name, &mut values);
        values.push(b'\n');
    }
    values
}

/// Keeps the order of items. What it writes is part of the first stored format.
fn write_as_sent(request: &HeaderMap, name: &str, values: &mut Vec<u8>) {
    let start = values.len();
    let is_token_list = matches!(name, "accept-encoding" | "accept-language");
    let add = |item: &[u8]| {
        values.extend_from_slice(item.trim_ascii());
        values.extend_from_slice(b", ");
    };
    if is_token_list || name == "accept" {
        members(request, name).for_each(add);
    } else {
        lines(request, name).for_each(add);
    }
    if is_token_list {
        values[start..].make_ascii_lowercase();
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    #[test]
    fn a_selection_with_the_digest_of_the_written_form_still_matches() {
        let digest = Bytes::copy_from_slice(&Sha256::digest(b"\0gzip, br, \n"));
        let stored =
            || Selection { names: vec!["accept-encoding".to_owned()], digest: digest.clone(), known: OnceLock::new() };
        let asking = |codings: &str| HeaderMap::from_iter([(header::ACCEPT_ENCODING, codings.parse().unwrap())]);
        assert!(stored().matches(&asking("GZIP,br")) && !stored().matches(&asking("gzip")));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn requests_select_alike_exactly_when_their_fields_are_equal(
            requests in [[prop::option::of("[ab,]{0,2}"), prop::option::of("[ab,]{0,2}")], [prop::option::of("[ab,]{0,2}"), prop::option::of("[ab,]{0,2}")]],
        ) {
            let names = ["x-a".to_owned(), "x-b".to_owned()];
            let [first, second] = requests.clone().map(|fields| {
                let present = names.iter().zip(fields).filter_map(|(name, value)| Some((name.parse().ok()?, value?.parse().ok()?)));
                values(&names, &present.collect(), normal_form::write)
            });
            prop_assert_eq!(first == second, requests[0] == requests[1]);
        }
    }
}
