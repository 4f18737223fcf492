//! Variants, by RFC 9111 section 4.1.
//!
//! A URI has a fixed number of places, which bounds its variants in memory and in Redis with no
//! counting. The first place holds any variant, and so tells which fields matter. Their values
//! pick a few of the other places to try.

use std::sync::OnceLock;

use bytes::Bytes;
use http::header::{self, HeaderMap, HeaderName};
use sha2::{Digest, Sha256};

use crate::shared::fields::{lines, members};
use crate::shared::stored::{Selection, Stored};

const PLACE_BITS: u32 = 6;
const MOST_TRIES: u32 = 5;

/// The fields that select a response. `None` if no other request can match it.
pub(super) fn selecting_fields(response: &HeaderMap) -> Option<Vec<String>> {
    let name = |name| HeaderName::from_bytes(name).ok().filter(|name| name != "*").map(|name| name.to_string());
    let mut names: Vec<_> = members(response, header::VARY).map(name).collect::<Option<_>>()?;
    // Whatever it says, an encoded body is for the clients that can decode it.
    names.extend(response.contains_key(header::CONTENT_ENCODING).then(|| header::ACCEPT_ENCODING.to_string()));
    names.sort_unstable();
    names.dedup();
    Some(names)
}

/// No value holds a line break or a zero, so those can delimit.
fn values(names: &[String], request: &HeaderMap) -> Vec<u8> {
    let mut values = Vec::with_capacity(64);
    for name in names.iter().map(String::as_str) {
        values.extend(request.contains_key(name).then_some(0));
        let (start, is_token_list) = (values.len(), matches!(name, "accept-encoding" | "accept-language"));
        let mut append = |part: &[u8]| values.extend(part.iter().chain(b", "));
        if is_token_list || name == "accept" {
            members(request, name).for_each(&mut append);
        } else {
            lines(request, name).map(<[u8]>::trim_ascii).for_each(&mut append);
        }
        if is_token_list {
            values[start..].make_ascii_lowercase();
        }
        values.push(b'\n');
    }
    values
}

pub(super) fn select(names: Vec<String>, request: &HeaderMap) -> Option<Selection> {
    let values = (!names.is_empty()).then(|| values(&names, request))?;
    Some(Selection { names, digest: Bytes::copy_from_slice(&Sha256::digest(&values)), values: OnceLock::from(values) })
}

pub(super) fn matches(stored: &Stored, request: &HeaderMap) -> bool {
    let Some(selection) = &stored.reuse.selection else { return true };
    let presented = values(&selection.names, request);
    if let Some(known) = selection.values.get() {
        return *known == presented;
    }
    let is_match = *Sha256::digest(&presented) == *selection.digest;
    if is_match {
        _ = selection.values.set(presented);
    }
    is_match
}

/// How far a request has got in looking for its variant.
#[derive(Clone, Copy, Default)]
pub(super) struct Search {
    tries: u32,
    draw: u32,
}

impl Search {
    pub fn is_at_start(self) -> bool {
        self.tries == 0
    }

    pub fn place(self) -> u8 {
        if self.is_at_start() { 0 } else { 1 + (self.draw % (1 << PLACE_BITS)) as u8 }
    }

    /// Moves on from a place that holds another variant. False if there is none left to try.
    pub fn pass_over(&mut self, other: &Stored, request: &HeaderMap) -> bool {
        self.draw = match other.reuse.selection.as_ref().filter(|_| self.is_at_start()) {
            Some(selection) => crc32fast::hash(&values(&selection.names, request)),
            None => self.draw >> PLACE_BITS,
        };
        self.tries += 1;
        self.tries <= MOST_TRIES
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shared::control::tests::seeded;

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
