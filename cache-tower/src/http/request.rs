//! Which requests may use the cache, and what their key is.

use cache_core::KeyWriter;
use http::header::{self, HeaderMap, HeaderName, HeaderValue};
use http::request::Parts;
use http::{Method, Uri};

static CREDENTIALS: [HeaderName; 5] = [
    header::AUTHORIZATION,
    header::PROXY_AUTHORIZATION,
    header::COOKIE,
    HeaderName::from_static("x-api-key"),
    HeaderName::from_static("x-auth-token"),
];

/// With one of these, the answer is not simply the resource.
static SPECIAL: [HeaderName; 7] = [
    header::RANGE,
    header::UPGRADE,
    header::IF_MATCH,
    header::IF_NONE_MATCH,
    header::IF_MODIFIED_SINCE,
    header::IF_UNMODIFIED_SINCE,
    header::IF_RANGE,
];

/// Handlers build links from these, so one client's must not reach another.
static FORWARDING: [HeaderName; 2] =
    [HeaderName::from_static("x-forwarded-host"), HeaderName::from_static("x-forwarded-proto")];

pub(super) fn has_credentials(headers: &HeaderMap) -> bool {
    CREDENTIALS.iter().any(|name| headers.contains_key(name))
}

pub(super) fn is_plain_get(request: &Parts) -> bool {
    request.method == Method::GET && !SPECIAL.iter().any(|name| request.headers.contains_key(name))
}

pub(super) fn write_key(request: &Parts, key: &mut KeyWriter) {
    let (uri, headers) = (full_uri(request), &request.headers);
    let lowercase = |host: &[u8]| host.to_ascii_lowercase();
    key.push(&uri.scheme_str());
    key.push(&uri.authority().map(|authority| lowercase(authority.as_str().as_bytes())));
    key.push(&Vec::from_iter(values(headers, &header::HOST).map(lowercase)));
    key.push(&(uri.path(), uri.query()));
    for name in &FORWARDING {
        key.push(&Vec::from_iter(values(headers, name)));
    }
    // Its `for=` differs with each client, so only the parts that name the target count.
    let pairs = values(headers, &header::FORWARDED).flat_map(|value| value.split(|byte| b";,".contains(byte)));
    let names_target = |pair: &Vec<u8>| pair.starts_with(b"host") || pair.starts_with(b"proto");
    key.push(&Vec::from_iter(pairs.map(|pair| lowercase(pair.trim_ascii())).filter(names_target)));
}

fn values<'a>(headers: &'a HeaderMap, name: &HeaderName) -> impl Iterator<Item = &'a [u8]> + use<'a> {
    headers.get_all(name).into_iter().map(HeaderValue::as_bytes)
}

/// A nested axum router sees only the end of the path.
fn full_uri(request: &Parts) -> &Uri {
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(uri)) = request.extensions.get() {
        return uri;
    }
    &request.uri
}
