//! What a request is addressed to: its part of the key, and the tags that purge it.
//!
//! The key keeps a URI's exact spelling, since a router may tell two spellings apart. A tag covers
//! several spellings, since purging too much is safe.

use std::borrow::Cow;

use cache_core::KeyWriter;
use http::header::{self, HeaderMap};
use http::request::Parts;
use http::uri::{PathAndQuery, Uri};
use percent_encoding::percent_decode_str;

use crate::router::original_uri;
use crate::rules::fields::{lines, split};
use crate::rules::roles::{Role, Roles};

/// Handlers build links from these fields. They are in the key, so that a response built from one
/// client's values does not reach another client.
const FORWARDING: [&str; 5] =
    ["x-forwarded-host", "x-forwarded-proto", "x-forwarded-port", "x-forwarded-prefix", "x-forwarded-scheme"];

pub(crate) fn full_uri(request: &Parts) -> &Uri {
    original_uri(request).unwrap_or(&request.uri)
}

pub(crate) fn path_and_query(uri: &Uri) -> &str {
    uri.path_and_query().map_or("/", PathAndQuery::as_str)
}

/// The URI's authority and the `Host` field, which are nearly always the same and then count once.
pub(crate) fn hosts(request: &Parts) -> impl Iterator<Item = &[u8]> {
    let authority = request.uri.authority().map(|authority| authority.as_str().as_bytes());
    let differs = move |host: &&[u8]| !authority.is_some_and(|authority| authority.eq_ignore_ascii_case(host));
    authority.into_iter().chain(lines(&request.headers, header::HOST).filter(differs))
}

fn lowercase(text: &[u8]) -> Cow<'_, [u8]> {
    if text.iter().any(u8::is_ascii_uppercase) { text.to_ascii_lowercase().into() } else { text.into() }
}

pub(crate) fn write_key(request: &Parts, roles: Roles, key: &mut KeyWriter) {
    key.group(|key| {
        for host in hosts(request) {
            key.push(&*lowercase(host));
        }
    });
    let full = path_and_query(full_uri(request));
    let own = path_and_query(&request.uri);
    // Both paths are in the key, since a layer further out may have rewritten the path.
    key.push(&(full, (own != full).then_some(own)));

    key.group(|key| {
        if roles.has(Role::Forwarding) {
            write_forwarding(&request.headers, key);
        }
    });
}

/// Writes nothing for a `Forwarded` that only says who the client is. Vercel signs that, with `sig` and `exp`.
fn write_forwarding(headers: &HeaderMap, key: &mut KeyWriter) {
    for name in FORWARDING {
        for value in lines(headers, name) {
            key.push(&(name, value));
        }
    }
    for pair in lines(headers, header::FORWARDED).flat_map(|line| split(line, b",;")) {
        let name = pair.split(|byte| *byte == b'=').next().unwrap_or_default();
        if !matches!(&*lowercase(name.trim_ascii()), b"for" | b"by" | b"sig" | b"exp") {
            key.push(&(&*lowercase(name), &pair[name.len()..]));
        }
    }
}

/// The tag that a [`CacheLayer`](crate::CacheLayer) gives every response to this URL. A URL with no host stands for
/// every host.
///
/// It is for a tool that has no layer to [`purge`](crate::CacheLayer::purge) with. Leave out the query parameters
/// that the layer ignores.
pub fn url_tag(url: &Uri) -> String {
    let host = url.authority().map_or("", |authority| authority.as_str());
    uri_tag(host.as_bytes(), url)
}

/// With no host, the tag covers the path on every host.
pub(crate) fn uri_tag(host: &[u8], uri: &Uri) -> String {
    let host = String::from_utf8_lossy(host).to_ascii_lowercase();
    let host = [":80", ":443", ":"].iter().find_map(|port| host.strip_suffix(port)).unwrap_or(&host);
    let decoded = |text| percent_decode_str(text).decode_utf8_lossy();
    let path = decoded(uri.path());
    match uri.query() {
        None | Some("") => path_tag(&format!("{host}{path}")),
        Some(query) => path_tag(&format!("{host}{path}?{}", decoded(query))),
    }
}

pub(crate) fn path_tag(path: &str) -> String {
    format!("uri:{path}")
}

/// The tags of a request's entry: one for each of its hosts, and one that covers every host.
pub(crate) fn uri_tags(request: &Parts) -> impl Iterator<Item = String> {
    hosts(request).chain([&b""[..]]).map(|host| uri_tag(host, full_uri(request)))
}

/// A method's path. It also accepts `shop.Catalog/GetProduct` and `shop.Catalog.GetProduct`, which
/// is how other tools spell a method.
pub(crate) fn grpc_path(method: &str) -> String {
    let method = method.trim().trim_matches('/');
    let (service, name) = method.rsplit_once(['/', '.']).unwrap_or_default();
    format!("/{service}/{name}")
}
