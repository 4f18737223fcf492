//! Decides what the cache may do with a request.

use std::sync::Arc;

use cache_core::raw::{Millis, Served};
use http::request::Parts;
use http::uri::Uri;
use http::{HeaderMap, Method, Version, header};

use super::settings::Settings;
use crate::response::stored::Stored;
use crate::router::{original_uri, set_original_uri};
use crate::rules::cache_control::CacheControl;
use crate::rules::detail::Detail;
use crate::rules::fields::{lines, members};
use crate::rules::range::Ranges;
use crate::rules::roles::{Role, Roles};
use crate::rules::sharing::Credentials;
use crate::settings::{Place, RequestKey};
use crate::target::{full_uri, hosts, uri_tag};

/// A range that begins within this many bytes may ask for the whole of a response whose length nobody knows yet.
const NEAR_START: u64 = 64 << 10;

pub(super) enum Plan {
    /// The request may be answered from the cache.
    Read(CacheRead),
    /// The request goes to the inner service. If it succeeds, these tags are purged.
    Write(Vec<String>),
    /// The cache takes no part in a request with this method.
    OtherMethod,
    /// The cache takes no part, for this reason.
    Bypass(Detail),
}

/// What a `GET` or `HEAD` asks of the cache.
pub(super) struct CacheRead {
    pub key: RequestKey,
    pub is_head: bool,
    pub has_origin: bool,
    /// Whether the layer is public and the request has `Authorization`.
    pub has_authorization: bool,
    pub is_conditional: bool,
    /// Whether a response to this request may be stored.
    pub may_store: bool,
    pub only_if_cached: bool,
    /// The client wants a response that is younger than this.
    pub younger_than: Option<Millis>,
    pub ranges: Option<Ranges>,
    /// The request's URIs with their ignored parameters, if it has any and the inner service is to get them.
    pub as_sent: Option<Box<Uris>>,
}

/// A request's URI as the layer sees it, and as the outermost router did.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Uris {
    own: Uri,
    full: Uri,
}

impl Uris {
    pub fn set_on(self, request: &mut Parts) {
        request.uri = self.own;
        set_original_uri(request, &self.full);
    }
}

impl CacheRead {
    /// A request with `Authorization` may only get a response that was stored for such a request.
    pub fn may_receive(&self, stored: &Stored) -> bool {
        !self.has_authorization || stored.reuse.answers_authorization
    }

    /// As [`Stored::is_variant_for`]. It spares most hits a search of their headers.
    #[inline]
    pub fn wants_variant(&self, stored: &Stored, request: &HeaderMap) -> bool {
        (!self.has_origin && stored.reuse.selection.is_none()) || stored.is_variant_for(request)
    }

    /// Why this request must go to the inner service, however fresh the stored response is.
    #[inline]
    pub fn obstacle(&self, settings: &Settings, stored: &Stored) -> Option<Detail> {
        if self.as_sent.is_some() && stored.status.is_redirection() {
            return Some(Detail::Redirect);
        }
        (!stored.content.admit(&settings.common.limits.budget)).then_some(Detail::BuffersFull)
    }

    /// Whether a response, which must be the right variant, can be served without the inner service.
    pub fn accepts(&self, served: &Served<Arc<Stored>>) -> bool {
        !served.value.needs_validation() && self.younger_than.is_none_or(|limit| served.age < limit)
    }
}

/// If the request is to use the cache, this also removes the cookies and query parameters that the
/// key ignores.
pub(super) fn plan(settings: &Settings, request: &mut Parts, has_body: bool) -> Plan {
    if request.method != Method::HEAD && request.method != Method::GET {
        if request.method.is_safe() {
            return Plan::OtherMethod;
        }
        return Plan::Write(tags_to_purge(settings, request));
    }

    plan_read(settings, request, has_body).map_or_else(Plan::Bypass, Plan::Read)
}

#[inline]
fn plan_read(settings: &Settings, request: &mut Parts, has_body: bool) -> Result<CacheRead, Detail> {
    let is_head = request.method == Method::HEAD;
    let roles = settings.common.sharing.roles(&request.headers);
    let (has_origin, has_range) = (roles.has(Role::Origin), roles.has(Role::Range));
    if roles.has(Role::ForOrigin) || (roles.has(Role::Upgrade) && needs_upgrade(request)) {
        return Err(Detail::RequestHeader);
    }
    // A service that echoes it would seem to give every site the same grant.
    if has_origin && lines(&request.headers, header::ORIGIN).any(|origin| origin.trim_ascii() == b"*") {
        return Err(Detail::RequestHeader);
    }
    let credentials = settings.common.sharing.credentials(roles);
    if credentials == Credentials::Other {
        return Err(Detail::Credentials);
    }
    if has_body {
        return Err(Detail::RequestBody);
    }
    let ranges = if has_range { Ranges::parse(&request.headers).filter(|_| !is_head) } else { None };
    if has_range && ranges.is_none() {
        return Err(Detail::RequestHeader);
    }
    if !settings.common.is_enabled_for(request) {
        return Err(Detail::When);
    }

    let (key, as_sent) = key_without_ignored_parameters(settings, request, roles)?;
    settings.common.sharing.remove_ignored_cookies(&mut request.headers);
    if settings.ignores_origin {
        request.headers.remove(header::ORIGIN);
    }

    let control =
        if roles.has(Role::Directive) { CacheControl::parse(&request.headers) } else { CacheControl::default() };
    let younger_than = if !settings.honors_client_no_cache {
        None
    } else if control.no_cache {
        Some(0)
    } else {
        control.max_age
    };
    let has_authorization = credentials == Credentials::OnlyAuthorization;
    // To fill the cache, a range request asks for the whole. Should that be too large, what comes before its range
    // is read in vain. So that must be little, or else an earlier answer must have shown that the whole will fit.
    let is_worth_it = |start| {
        start < settings.common.limits.max_body_bytes as u64
            && (start < NEAR_START || settings.short_enough.has(settings.common.hash_of(&key.full, Place::Slot(0))))
    };
    let may_ask_for_whole =
        ranges.as_ref().is_none_or(|ranges| !has_authorization && ranges.single_start().is_some_and(is_worth_it));
    Ok(CacheRead {
        key,
        is_head,
        has_authorization,
        has_origin,
        is_conditional: roles.has(Role::Condition),
        may_store: !is_head && may_ask_for_whole && !control.no_store && !control.only_if_cached,
        only_if_cached: control.only_if_cached,
        younger_than,
        ranges,
        as_sent,
    })
}

/// Java's HTTP clients offer HTTP/2 or TLS with ordinary requests, and take an ordinary response as well.
fn needs_upgrade(request: &Parts) -> bool {
    let is_offer = |protocol: &[u8]| {
        let name = protocol.split(|byte| *byte == b'/').next().unwrap_or_default();
        name.eq_ignore_ascii_case(b"h2c") || name.eq_ignore_ascii_case(b"tls")
    };
    !members(&request.headers, header::UPGRADE).all(is_offer)
}

/// Removes the ignored parameters from the request, and builds its key. A request that has no key
/// passes through, so it gets its parameters back.
fn key_without_ignored_parameters(
    settings: &Settings,
    request: &mut Parts,
    roles: Roles,
) -> Result<(RequestKey, Option<Box<Uris>>), Detail> {
    let ignored = &settings.ignored_parameters;
    if ignored.is_empty() {
        return Ok((key(settings, request, roles)?, None));
    }
    let as_sent = Uris { own: request.uri.clone(), full: full_uri(request).clone() };
    let without = Uris { own: ignored.remove_from(&as_sent.own), full: ignored.remove_from(&as_sent.full) };
    let is_passed_on = settings.passes_ignored_parameters && without != as_sent;
    without.set_on(request);
    match key(settings, request, roles) {
        Ok(key) => Ok((key, is_passed_on.then(|| Box::new(as_sent)))),
        Err(detail) => {
            as_sent.set_on(request);
            Err(detail)
        }
    }
}

fn key(settings: &Settings, request: &Parts, roles: Roles) -> Result<RequestKey, Detail> {
    let common = &settings.common;
    // Without the whole path, the layers of two routers could not be told apart either.
    if settings.is_in_axum_router && !common.is_named && !common.ignores_nesting && original_uri(request).is_none() {
        common.warn_of_nesting();
        return Err(Detail::NestedRouter);
    }
    if !common.sees_whole_path(request) {
        return Err(Detail::NestedRouter);
    }
    // A client's request must not have the same key as on the server that it calls. The client would
    // hold the lease while the server waited for it.
    let is_outgoing = !common.is_named
        && request.version < Version::HTTP_2
        && request.uri.authority().is_some()
        && !request.headers.contains_key(header::HOST);
    let default_scheme = if settings.assumes_https { "https" } else { "http" };
    let scheme = request.uri.scheme_str().unwrap_or(default_scheme);
    common.key(request, roles, |key| key.push(&(scheme, is_outgoing))).ok_or(Detail::NoKey)
}

fn tags_to_purge(settings: &Settings, request: &Parts) -> Vec<String> {
    let uri = settings.ignored_parameters.remove_from(full_uri(request));
    let tags: Vec<_> = hosts(request).map(|host| uri_tag(host, &uri)).collect();
    if tags.is_empty() { vec![uri_tag(b"", &uri)] } else { tags }
}
