//! Validators in both directions, by RFC 9111 section 4.3.

use std::sync::Arc;

use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::{Response, StatusCode};
use http_body::Body;

use super::date::date;
use crate::shared::body::ResponseBody;
use crate::shared::exchange::{Call, Sent};
use crate::shared::fields::{is_end_to_end, lines};
use crate::shared::stored::Stored;

/// In the extensions of a response that was built from a stored one and a 304.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Validated {
    Updated,
    /// The 304 named another representation, so it updated nothing.
    Unconfirmed,
}

/// Sends the request with the stored response's validators in place of the client's.
pub(super) fn send<B, E>(mut call: Call<B, E>, stored: Option<Arc<Stored>>) -> Sent<B, E>
where
    B: Body<Error: Send> + Send + 'static,
    E: 'static,
{
    let (stored, headers) = (stored.filter(|stored| stored.status.is_success()), &mut call.head.headers);
    let mut is_conditional = false;
    for (condition, validator) in
        [(header::IF_NONE_MATCH, header::ETAG), (header::IF_MODIFIED_SINCE, header::LAST_MODIFIED)]
    {
        headers.remove(&condition);
        if let Some(validator) = stored.as_ref().and_then(|stored| stored.headers.get(validator)) {
            is_conditional |= headers.try_insert(condition, validator.clone()).is_ok();
        }
    }
    let sent = call.send();
    let Some(stored) = stored.filter(|_| is_conditional) else { return sent };
    Box::pin(async move {
        let response = sent.await?;
        Ok(if response.status() == StatusCode::NOT_MODIFIED { freshen(&stored, response.headers()) } else { response })
    })
}

fn freshen<B: Body>(stored: &Stored, news: &HeaderMap) -> Response<ResponseBody<B>> {
    let mut response = stored.to_response();
    let is_updated = is_about(news, &stored.headers) && update(response.headers_mut(), news).is_some();
    response.extensions_mut().insert(if is_updated { Validated::Updated } else { Validated::Unconfirmed });
    response
}

/// A 304 with no validator can only be about the one response that was asked about.
fn is_about(news: &HeaderMap, stored: &HeaderMap) -> bool {
    match (news.get(header::ETAG), stored.get(header::ETAG)) {
        (Some(new), Some(old)) if new.as_bytes().starts_with(b"W/") => opaque(new.as_bytes()) == opaque(old.as_bytes()),
        (Some(new), old) => Some(new) == old,
        (None, _) => {
            date(news, header::LAST_MODIFIED).is_none_or(|new| Some(new) == date(stored, header::LAST_MODIFIED))
        }
    }
}

fn update(stored: &mut HeaderMap, news: &HeaderMap) -> Option<()> {
    // These describe the stored bytes, which have not changed.
    let of_the_bytes = [header::CONTENT_LENGTH, header::CONTENT_ENCODING, header::CONTENT_RANGE];
    let is_end_to_end = is_end_to_end(news);
    let is_news = |name: &HeaderName| is_end_to_end(name) && !of_the_bytes.contains(name);
    for outdated in news.keys().filter(|name| is_news(name)).chain(&[header::AGE, header::DATE]) {
        stored.remove(outdated);
    }
    news.iter()
        .filter(|(name, _)| is_news(name))
        .try_for_each(|(name, value)| stored.try_append(name, value.clone()).ok().map(drop))
}

/// Whether the client already has the response with these fields.
pub(super) fn is_not_modified(request: &HeaderMap, response: &HeaderMap) -> bool {
    if request.contains_key(header::IF_NONE_MATCH) {
        let current = response.get(header::ETAG).map(HeaderValue::as_bytes).map(opaque);
        return lines(request, header::IF_NONE_MATCH)
            .flat_map(entity_tags)
            .any(|tag| tag == b"*" || Some(tag) == current);
    }
    let since =
        date(request, header::IF_MODIFIED_SINCE).filter(|_| lines(request, header::IF_MODIFIED_SINCE).count() == 1);
    let changed = if response.contains_key(header::LAST_MODIFIED) { header::LAST_MODIFIED } else { header::DATE };
    since.zip(date(response, changed)).is_some_and(|(since, changed)| changed <= since)
}

fn opaque(tag: &[u8]) -> &[u8] {
    tag.trim_ascii().strip_prefix(b"W/").unwrap_or(tag.trim_ascii())
}

/// Unlike a quoted string, an entity tag has no escapes.
fn entity_tags(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut is_quoted = false;
    let ends_tag = move |byte: &u8| {
        is_quoted ^= *byte == b'"';
        *byte == b',' && !is_quoted
    };
    line.split(ends_tag).map(opaque).filter(|tag| !tag.is_empty())
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::shared::control::tests::seeded;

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
