//! Which request headers split a URI's entries in a public layer.
//!
//! A service that gives a response a lifetime has also said, with `Vary` and `private`, who may share it. When the
//! layer supplies the lifetime, the service has said nothing, and may have read any header. No list of the headers that
//! name a caller is ever complete. So such a layer keys on every header that it does not know to be harmless.

use http::request::Parts;
use http::{HeaderName, HeaderValue};

use super::fields::split;
use super::roles::{Role, Roles};

/// For a layer that leaves lifetimes to its responses. To treat a mesh's header as a credential would pass every request
/// through.
pub(crate) const WITHOUT_LIFETIME: Roles = Roles::NONE.and(Role::Peer);

pub(crate) const WITH_LIFETIME: Roles = WITHOUT_LIFETIME
    .and(Role::Unknown)
    .and(Role::Identity)
    .and(Role::Baggage)
    .and(Role::RequestedWith)
    .and(Role::Scheme)
    .and(Role::OriginalTarget);

/// The gRPC layer acts on none of HTTP's own headers, so they are metadata like any other.
#[cfg(feature = "tonic")]
pub(crate) const GRPC: Roles = WITH_LIFETIME
    .and(Role::Language)
    .and(Role::Origin)
    .and(Role::Range)
    .and(Role::Condition)
    .and(Role::Upgrade)
    .and(Role::ForOrigin);

/// The members of `baggage` that Sentry sends with every trace.
const TRACE_BAGGAGE: [&[u8]; 10] = [
    b"sentry-environment",
    b"sentry-org_id",
    b"sentry-public_key",
    b"sentry-release",
    b"sentry-replay_id",
    b"sentry-sample_rand",
    b"sentry-sample_rate",
    b"sentry-sampled",
    b"sentry-trace_id",
    b"sentry-transaction",
];

/// What tells a request from others for its URI. The names are sorted, and one name's values keep their order.
pub(crate) type Split<'a> = Vec<(&'a str, &'a [u8])>;

/// Adds what matters of one header line, which for some roles is nothing. `target` is the request's path and query.
pub(super) fn add_line<'a>(
    found: &mut Split<'a>,
    (name, value): (&'a HeaderName, &'a HeaderValue),
    role: Role,
    request: &Parts,
    target: &str,
) {
    let (name, value) = (name.as_str(), value.as_bytes().trim_ascii());
    let is_harmless = match role {
        Role::Baggage => {
            let members = split(value, b",").filter(|member| !is_trace_baggage(member));
            return found.extend(members.map(|member| (name, member)));
        }
        Role::RequestedWith => is_package_name(value),
        // A service may redirect plain HTTP, so that alone gets an entry of its own.
        Role::Scheme => matches!(value, b"https" | br#"{"scheme":"https"}"#),
        Role::OriginalTarget => value == target.as_bytes() || is_own_host(value, request),
        _ => false,
    };
    if !is_harmless {
        found.push((name, value));
    }
}

/// A quote could hide the comma before another member, and baggage has no use for one.
fn is_trace_baggage(member: &[u8]) -> bool {
    let key = member.split(|byte| *byte == b'=').next().unwrap_or_default();
    TRACE_BAGGAGE.contains(&key.trim_ascii()) && !member.contains(&b'"')
}

/// Such as `com.example.app`.
fn is_package_name(value: &[u8]) -> bool {
    value.contains(&b'.') && value.iter().all(|byte| byte.is_ascii_alphanumeric() || b"._".contains(byte))
}

fn is_own_host(value: &[u8], request: &Parts) -> bool {
    let authority = || request.uri.authority().map(|authority| authority.as_str().as_bytes());
    request.headers.get(http::header::HOST).map(HeaderValue::as_bytes).or_else(authority) == Some(value)
}
