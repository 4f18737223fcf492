//! Which requests a response with `Vary` may answer, by RFC 9111 section 4.1.

use std::sync::OnceLock;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::fields::{lines, members};

/// The request fields that `Vary` names, and the digest of their values.
///
/// Its field names are part of the stored format.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Selection {
    names: Vec<String>,
    digest: Bytes,
    /// The values are kept once this pod has seen them, so that a hit computes no digest.
    #[serde(skip)]
    values: OnceLock<Vec<u8>>,
}

impl Selection {
    /// Returns `None` if there are no names, since the response then suits every request.
    pub fn new(names: Vec<String>, request: &HeaderMap) -> Option<Self> {
        if names.is_empty() {
            return None;
        }
        let values = values(&names, request);
        let digest = Bytes::copy_from_slice(&Sha256::digest(&values));
        Some(Self { names, digest, values: OnceLock::from(values) })
    }

    pub fn matches(&self, request: &HeaderMap) -> bool {
        let presented = values(&self.names, request);
        if let Some(known) = self.values.get() {
            return *known == presented;
        }
        let is_match = *Sha256::digest(&presented) == *self.digest;
        if is_match {
            _ = self.values.set(presented);
        }
        is_match
    }

    /// A hash of what another request has in the same fields. Every pod computes the same one.
    pub fn hash_of(&self, request: &HeaderMap) -> u32 {
        crc32fast::hash(&values(&self.names, request))
    }
}

/// The request fields that select this response. Returns `None` if no other request can match it.
pub(crate) fn selecting_fields(response: &HeaderMap) -> Option<Vec<String>> {
    let mut names = Vec::new();
    for member in members(response, header::VARY) {
        let name = HeaderName::from_bytes(member).ok()?;
        if name == "*" {
            return None;
        }
        names.push(name.to_string());
    }
    // An encoded body is only for clients that can decode it, even if `Vary` does not say so.
    if response.contains_key(header::CONTENT_ENCODING) {
        names.push(header::ACCEPT_ENCODING.to_string());
    }
    names.sort_unstable();
    names.dedup();
    Some(names)
}

/// Joins the request's values for these fields, in a normal form.
///
/// A zero byte shows that a field is present, and a line break ends it. No value can contain either.
fn values(names: &[String], request: &HeaderMap) -> Vec<u8> {
    let mut values = Vec::with_capacity(64);
    for name in names.iter().map(String::as_str) {
        if request.contains_key(name) {
            values.push(0);
        }
        let start = values.len();
        let is_token_list = matches!(name, "accept-encoding" | "accept-language");
        if is_token_list || name == "accept" {
            for member in members(request, name) {
                values.extend_from_slice(member);
                values.extend_from_slice(b", ");
            }
        } else {
            for line in lines(request, name) {
                values.extend_from_slice(line.trim_ascii());
                values.extend_from_slice(b", ");
            }
        }
        if is_token_list {
            values[start..].make_ascii_lowercase();
        }
        values.push(b'\n');
    }
    values
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn requests_select_alike_exactly_when_their_fields_are_equal(
            requests in [[prop::option::of("[ab,]{0,2}"), prop::option::of("[ab,]{0,2}")], [prop::option::of("[ab,]{0,2}"), prop::option::of("[ab,]{0,2}")]],
        ) {
            let names = ["x-a".to_owned(), "x-b".to_owned()];
            let [first, second] = requests.clone().map(|fields| {
                let present = names.iter().zip(fields).filter_map(|(name, value)| Some((name.parse().ok()?, value?.parse().ok()?)));
                values(&names, &present.collect())
            });
            prop_assert_eq!(first == second, requests[0] == requests[1]);
        }
    }
}
