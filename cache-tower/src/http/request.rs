//! What the cache may do with a request.

use cache_core::raw::{Key, Millis};
use http::request::Parts;
use http::uri::Uri;
use http::{Method, Version, header};
use percent_encoding::percent_decode_str;

use super::layer::Settings;
use super::reply::Why;
use crate::shared::audience::Credentials;
use crate::shared::control::Control;
use crate::shared::target::{full_uri, hosts, original_uri, uri_tag};

pub(super) enum Plan {
    Read(Ask),
    /// If it succeeds, it purges these tags.
    Write(Vec<String>),
    Pass(Why),
}

pub(super) struct Ask {
    pub key: Key,
    pub is_head: bool,
    pub is_authorized: bool,
    pub is_conditional: bool,
    /// Whether a response to it may be stored.
    pub may_fill: bool,
    pub only_if_cached: bool,
    /// The client wants a response that is younger than this.
    pub younger_than: Option<Millis>,
}

impl Settings {
    /// Removes what the key ignores, if the request is to use the cache.
    pub fn plan(&self, request: &mut Parts, has_body: bool) -> Plan {
        let is_head = request.method == Method::HEAD;
        if !is_head && request.method != Method::GET {
            return if request.method.is_safe() { Plan::Pass(Why::Method) } else { self.plan_write(request) };
        }
        let (mut is_special, mut is_conditional, mut has_directives) = (has_body, false, false);
        for name in request.headers.keys() {
            match name.as_str() {
                "range" | "upgrade" | "if-match" | "if-unmodified-since" | "if-range" => is_special = true,
                "x-http-method-override" | "x-http-method" | "x-method-override" => is_special = true,
                "if-none-match" | "if-modified-since" => is_conditional = true,
                "cache-control" | "pragma" => has_directives = true,
                _ => {}
            }
        }
        let credentials = self.common.audience.credentials(&request.headers);
        if is_special || credentials == Credentials::Other || !self.common.is_on_for(request) {
            return Plan::Pass(Why::Bypass);
        }

        let original = (!self.ignored_parameters.is_empty()).then(|| (request.uri.clone(), full_uri(request).clone()));
        if let Some((own, full)) = &original {
            set_uris(request, self.without_ignored(own), self.without_ignored(full));
        }
        let Some(key) = self.key(request) else {
            original.into_iter().for_each(|(own, full)| set_uris(request, own, full));
            return Plan::Pass(Why::Bypass);
        };
        self.common.audience.remove_ignored(&mut request.headers);

        let control = if has_directives { Control::of(&request.headers) } else { Control::default() };
        Plan::Read(Ask {
            key,
            is_head,
            is_authorized: credentials == Credentials::OnlyAuthorization,
            is_conditional,
            may_fill: !is_head && !control.no_store && !control.only_if_cached,
            only_if_cached: control.only_if_cached,
            younger_than: control.no_cache.then_some(0).or(control.max_age).filter(|_| self.honors_client_no_cache),
        })
    }

    fn key(&self, request: &Parts) -> Option<Key> {
        if self.is_routed && !self.common.is_named && original_uri(request).is_none() {
            self.common.unnamed_warning.call_once(|| {
                tracing::warn!(
                    "a CacheLayer cannot see where its axum router is nested, so it passes every request through: \
                     use axum 0.8 with the `axum` feature of cache-tower, or give each layer its own `.name(…)`"
                );
            });
            return None;
        }
        // A client that shared its server's key would hold the lease that the server waits for.
        let is_outgoing = !self.common.is_named
            && request.version < Version::HTTP_2
            && request.uri.authority().is_some()
            && !request.headers.contains_key(header::HOST);
        let scheme = request.uri.scheme_str().unwrap_or(if self.is_behind_tls { "https" } else { "http" });
        self.common.key(request, |key| key.push(&(scheme, is_outgoing)))
    }

    fn plan_write(&self, request: &Parts) -> Plan {
        let uri = self.without_ignored(full_uri(request));
        let tags = Vec::from_iter(hosts(request).map(|host| uri_tag(host, &uri)));
        Plan::Write(if tags.is_empty() { vec![uri_tag(b"", &uri)] } else { tags })
    }

    pub fn without_ignored(&self, uri: &Uri) -> Uri {
        let is_kept = |pair: &&str| {
            let name = percent_decode_str(pair.split('=').next().unwrap_or_default()).decode_utf8_lossy();
            !self.ignored_parameters.iter().any(|ignored| match ignored.strip_suffix('*') {
                Some(prefix) => name.starts_with(prefix),
                None => *ignored == name,
            })
        };
        let pairs = uri.query().into_iter().flat_map(|query| query.split('&'));
        if pairs.clone().all(|pair| is_kept(&pair)) {
            return uri.clone();
        }
        let (query, mut parts) = (Vec::from_iter(pairs.filter(is_kept)).join("&"), uri.clone().into_parts());
        parts.path_and_query = [uri.path(), if query.is_empty() { "" } else { "?" }, &query].concat().parse().ok();
        Uri::from_parts(parts).unwrap_or_else(|_| uri.clone())
    }
}

#[cfg_attr(not(feature = "axum"), allow(unused_variables))]
fn set_uris(request: &mut Parts, own: Uri, full: Uri) {
    request.uri = own;
    #[cfg(feature = "axum")]
    if let Some(axum::extract::OriginalUri(original)) = request.extensions.get_mut() {
        *original = full;
    }
}
