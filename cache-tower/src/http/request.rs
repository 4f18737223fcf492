//! Decides what the cache may do with a request.

use std::sync::Arc;

use cache_core::raw::{Key, Millis, Served};
use http::request::Parts;
use http::uri::Uri;
use http::{Method, Version, header};

use super::cache_status::ForwardReason;
use super::settings::Settings;
use crate::response::stored::Stored;
use crate::rules::cache_control::CacheControl;
use crate::rules::sharing::Credentials;
use crate::target::{full_uri, hosts, original_uri, uri_tag};

pub(super) enum Plan {
    /// The request may be answered from the cache.
    Read(CacheRead),
    /// The request goes to the inner service. If it succeeds, these tags are purged.
    Write(Vec<String>),
    /// The request goes to the inner service, and the cache takes no part.
    PassThrough(ForwardReason),
}

/// What a `GET` or `HEAD` asks of the cache.
pub(super) struct CacheRead {
    pub key: Key,
    pub is_head: bool,
    /// Whether the layer is public and the request has `Authorization`.
    pub has_authorization: bool,
    pub is_conditional: bool,
    /// Whether a response to this request may be stored.
    pub may_store: bool,
    pub only_if_cached: bool,
    /// The client wants a response that is younger than this.
    pub younger_than: Option<Millis>,
}

impl CacheRead {
    /// A request with `Authorization` may only get a response that was stored for such a request.
    pub fn may_receive(&self, stored: &Stored) -> bool {
        !self.has_authorization || stored.reuse.answers_authorization
    }

    /// Whether a response, which must be the right variant, can be served without the inner service.
    pub fn accepts(&self, served: &Served<Arc<Stored>>) -> bool {
        !served.value.needs_validation() && self.younger_than.is_none_or(|limit| served.age < limit)
    }
}

/// If the request is to use the cache, this also removes the cookies and query parameters that the
/// key ignores.
pub(super) fn plan(settings: &Settings, request: &mut Parts, has_body: bool) -> Plan {
    let is_head = request.method == Method::HEAD;
    if !is_head && request.method != Method::GET {
        if request.method.is_safe() {
            return Plan::PassThrough(ForwardReason::Method);
        }
        return Plan::Write(tags_to_purge(settings, request));
    }

    let mut is_uncacheable = has_body;
    let mut is_conditional = false;
    let mut has_directives = false;
    for name in request.headers.keys() {
        match name.as_str() {
            "range" | "upgrade" | "if-match" | "if-unmodified-since" | "if-range" => is_uncacheable = true,
            "x-http-method-override" | "x-http-method" | "x-method-override" => is_uncacheable = true,
            "if-none-match" | "if-modified-since" => is_conditional = true,
            "cache-control" | "pragma" => has_directives = true,
            _ => {}
        }
    }
    let credentials = settings.common.sharing.credentials(&request.headers);
    if is_uncacheable || credentials == Credentials::Other || !settings.common.is_enabled_for(request) {
        return Plan::PassThrough(ForwardReason::Bypass);
    }

    let Some(key) = key_without_ignored_parameters(settings, request) else {
        return Plan::PassThrough(ForwardReason::Bypass);
    };
    settings.common.sharing.remove_ignored_cookies(&mut request.headers);

    let control = if has_directives { CacheControl::parse(&request.headers) } else { CacheControl::default() };
    let younger_than = if !settings.honors_client_no_cache {
        None
    } else if control.no_cache {
        Some(0)
    } else {
        control.max_age
    };
    Plan::Read(CacheRead {
        key,
        is_head,
        has_authorization: credentials == Credentials::OnlyAuthorization,
        is_conditional,
        may_store: !is_head && !control.no_store && !control.only_if_cached,
        only_if_cached: control.only_if_cached,
        younger_than,
    })
}

/// Removes the ignored parameters from the request, and builds its key. A request that has no key
/// passes through, so it gets its parameters back.
fn key_without_ignored_parameters(settings: &Settings, request: &mut Parts) -> Option<Key> {
    let ignored = &settings.ignored_parameters;
    if ignored.is_empty() {
        return key(settings, request);
    }
    let own = request.uri.clone();
    let full = full_uri(request).clone();
    set_uris(request, ignored.remove_from(&own), ignored.remove_from(&full));
    let key = key(settings, request);
    if key.is_none() {
        set_uris(request, own, full);
    }
    key
}

fn key(settings: &Settings, request: &Parts) -> Option<Key> {
    let common = &settings.common;
    if settings.is_in_axum_router && !common.is_named && original_uri(request).is_none() {
        common.unnamed_warning.call_once(|| {
            tracing::warn!(
                "a CacheLayer cannot see where its axum router is nested, so it passes every request through: \
                 use axum 0.8 with the `axum` feature of cache-tower, or give each layer its own `.name(…)`"
            );
        });
        return None;
    }
    // A client's request must not have the same key as on the server that it calls. The client would
    // hold the lease while the server waited for it.
    let is_outgoing = !common.is_named
        && request.version < Version::HTTP_2
        && request.uri.authority().is_some()
        && !request.headers.contains_key(header::HOST);
    let default_scheme = if settings.assumes_https { "https" } else { "http" };
    let scheme = request.uri.scheme_str().unwrap_or(default_scheme);
    common.key(request, |key| key.push(&(scheme, is_outgoing)))
}

fn tags_to_purge(settings: &Settings, request: &Parts) -> Vec<String> {
    let uri = settings.ignored_parameters.remove_from(full_uri(request));
    let tags: Vec<_> = hosts(request).map(|host| uri_tag(host, &uri)).collect();
    if tags.is_empty() { vec![uri_tag(b"", &uri)] } else { tags }
}

#[cfg_attr(not(feature = "axum"), allow(unused_variables))]
fn set_uris(request: &mut Parts, own: Uri, full: Uri) {
    request.uri = own;
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(original)) = request.extensions.get_mut() {
        *original = full;
    }
}
