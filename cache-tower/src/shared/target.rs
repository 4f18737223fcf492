//! What a request is addressed to: its part of the key, and the tags that purge it.
//!
//! The key keeps a URI's spelling, since a router may tell two spellings apart. The tags do not,
//! since purging too much is safe.

use std::borrow::Cow;

use cache_core::KeyWriter;
use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;
use http::uri::{PathAndQuery, Uri};
use percent_encoding::percent_decode_str;

use super::fields::{lines, split};

/// Handlers build links from these, so one client's must not reach another.
const FORWARDING: [&str; 5] =
    ["x-forwarded-host", "x-forwarded-proto", "x-forwarded-port", "x-forwarded-prefix", "x-forwarded-scheme"];

/// A nested axum router sees only the end of the path.
#[cfg_attr(not(feature = "axum"), allow(unused_variables))]
pub(crate) fn original_uri(request: &Parts) -> Option<&Uri> {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get() {
        return Some(uri);
    }
    None
}

pub(crate) fn full_uri(request: &Parts) -> &Uri {
    original_uri(request).unwrap_or(&request.uri)
}

fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// The URI's authority and the `Host` field, which are nearly always one.
pub(crate) fn hosts(request: &Parts) -> impl Iterator<Item = &[u8]> {
    let authority = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    let differs = move |host: &&[u8]| !authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host));
    authority.into_iter().chain(lines(&request.headers, header::HOST).filter(differs))
}

fn lowercase(text: &[u8]) -> Cow<'_, [u8]> {
    if text.iter().any(u8::is_ascii_uppercase) { text.to_ascii_lowercase().into() } else { text.into() }
}

pub(crate) fn write_key(request: &Parts, key: &mut KeyWriter) {
    key.group(|key| hosts(request).for_each(|host| key.push(&*lowercase(host))));
    let (full, own) = (path_and_query(full_uri(request)), path_and_query(&request.uri));
    // Both, since a layer further out may have rewritten the path.
    key.push(&(full, (own != full).then_some(own)));

    let headers = &request.headers;
    let is_forwarding = |name: &HeaderName| name == header::FORWARDED || FORWARDING.contains(&name.as_str());
    key.group(|key| {
        if headers.keys().any(is_forwarding) {
            write_forwarding(headers, key);
        }
    });
}

/// Writes nothing for a `Forwarded` that only says who the client is.
fn write_forwarding(headers: &HeaderMap, key: &mut KeyWriter) {
    for name in FORWARDING {
        lines(headers, name).for_each(|value| key.push(&(name, value)));
    }
    for pair in lines(headers, header::FORWARDED).flat_map(|line| split(line, b",;")) {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
        if !matches!(&*lowercase(name.trim_ascii()), b"for" | b"by") {
            key.push(&(&*lowercase(name), &pair[name.len()..]));
        }
    }
}

/// With no host, the tag covers the path on every host.
pub(crate) fn uri_tag(host: &[u8], uri: &Uri) -> String {
    let host = String::from_utf8_lossy(host).to_ascii_lowercase();
    let host = [":80", ":443", ":"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(&host);
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let query = uri.query().filter(|query| !query.is_empty()).map(|query| format!("?{}", decoded(query)));
    path_tag(&format!("{host}{}{}", decoded(uri.path()), query.unwrap_or_default()))
}

pub(crate) fn path_tag(path: &str) -> String {
    format!("uri:{path}")
}

pub(crate) fn uri_tags(request: &Parts) -> impl Iterator<Item = String> {
    hosts(request).chain([&b""[..]]).map(|host| uri_tag(host, full_uri(request)))
}
