//! Conditional requests, by RFC 9111 section 4.3.
//!
//! The cache sends them to the inner service, to check a stored response. It also answers those
//! that clients send.

use http::header::{self, HeaderMap, HeaderName, HeaderValue};

use sha2::{Digest, Sha256};

use super::date::date;
use super::fields::{end_to_end_filter, lines};

/// The start of the entity tags that the cache makes.
const OWN_TAG: &str = "\"cache-";

/// What a 304 did to the stored response.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Revalidation {
    Confirmed,
    /// The 304 was about another representation, or its fields could not be added.
    Unconfirmed,
}

/// Replaces the client's conditions with the stored response's validators. Returns whether the
/// request is now conditional.
pub(crate) fn replace_conditions(request: &mut HeaderMap, stored: Option<&HeaderMap>) -> bool {
    let conditions = [(header::IF_NONE_MATCH, header::ETAG), (header::IF_MODIFIED_SINCE, header::LAST_MODIFIED)];
    let mut is_conditional = false;
    // The inner service does not know the cache's own tags, and one would keep it from looking at the date.
    let is_origins = |validator: &&HeaderValue| !is_own_entity_tag(validator);
    for (condition, validator) in conditions {
        request.remove(&condition);
        if let Some(value) = stored.and_then(|stored| stored.get(validator)).filter(is_origins) {
            is_conditional |= request.try_insert(condition, value.clone()).is_ok();
        }
    }
    is_conditional
}

/// A strong tag, which every pod makes alike for the same bytes.
pub(crate) fn entity_tag_for(body: &[u8]) -> Option<HeaderValue> {
    let start = u128::from_be_bytes(*Sha256::digest(body).first_chunk()?);
    HeaderValue::try_from(format!("{OWN_TAG}{start:032x}\"")).ok()
}

fn is_own_entity_tag(tag: &HeaderValue) -> bool {
    tag.as_bytes().strip_prefix(OWN_TAG.as_bytes()).is_some_and(|rest| rest.len() == 33)
}

/// Updates a stored response's fields with those of a 304, if the 304 is about that response.
pub(crate) fn apply_not_modified(stored: &mut HeaderMap, not_modified: &HeaderMap) -> Revalidation {
    if !is_same_representation(stored, not_modified) {
        return Revalidation::Unconfirmed;
    }
    // These fields describe the stored bytes, which have not changed.
    let body_fields = [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::CONTENT_RANGE];
    let is_end_to_end = end_to_end_filter(not_modified);
    let is_update = |name: &HeaderName| is_end_to_end(name) && !body_fields.contains(name);

    for name in not_modified.keys().filter(|name| is_update(name)) {
        stored.remove(name);
    }
    stored.remove(header::AGE);
    stored.remove(header::DATE);
    for (name, value) in not_modified.iter().filter(|(name, _)| is_update(name)) {
        if stored.try_append(name, value.clone()).is_err() {
            return Revalidation::Unconfirmed;
        }
    }
    Revalidation::Confirmed
}

fn is_same_representation(stored: &HeaderMap, not_modified: &HeaderMap) -> bool {
    if let Some(new) = not_modified.get(header::ETAG) {
        let Some(old) = stored.get(header::ETAG) else { return false };
        let is_weak = new.as_bytes().starts_with(b"W/");
        return if is_weak { opaque_tag(new.as_bytes()) == opaque_tag(old.as_bytes()) } else { new == old };
    }
    match date(not_modified, header::LAST_MODIFIED) {
        Some(new) => date(stored, header::LAST_MODIFIED) == Some(new),
        // A 304 with no validator can only be about the one response that we asked about.
        None => true,
    }
}

/// Whether the client already has the response with these fields.
pub(crate) fn is_not_modified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let current = response.get(header::ETAG).map(HeaderValue::as_bytes).map(opaque_tag);
        let mut listed = lines(request, header::IF_NONE_MATCH).flat_map(entity_tags);
        return listed.any(|tag| tag == b"*" || Some(tag) == current);
    }
    if lines(request, header::IF_MODIFIED_SINCE).count() != 1 {
        return false;
    }
    let Some(since) = date(request, header::IF_MODIFIED_SINCE) else { return false };
    let field = if response.contains_key(header::LAST_MODIFIED) { header::LAST_MODIFIED } else { header::DATE };
    date(response, field).is_some_and(|modified| modified <= since)
}

/// An entity tag without the `W/` that marks a weak one.
fn opaque_tag(tag: &[u8]) -> &[u8] {
    let tag = tag.trim_ascii();
    tag.strip_prefix(b"W/").unwrap_or(tag)
}

/// This cannot use `fields::split`, because an entity tag, unlike a quoted string, has no escapes.
fn entity_tags(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let ends_tag = move |byte: &u8| {
        if *byte == b'"' {
            is_quoted = !is_quoted;
        }
        *byte == b',' && !is_quoted
    };
    line.split(ends_tag).map(opaque_tag).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_list_of_entity_tags_matches_exactly_its_members(
            listed in prop::collection::vec(r#"(W/)?"[a,\\*]{0,2}""#, 1..4),
            current in r#"(W/)?"[a,\\*]{0,2}""#,
            gap in " ?, ?,?",
        ) {
            let request = HeaderMap::from_iter([(header::IF_NONE_MATCH, listed.join(&gap).parse().unwrap())]);
            let response = HeaderMap::from_iter([(header::ETAG, current.parse().unwrap())]);
            let is_listed = listed.iter().any(|tag| tag.trim_start_matches("W/") == current.trim_start_matches("W/"));
            prop_assert_eq!(is_not_modified(&request, &response), is_listed);
        }
    }
}
