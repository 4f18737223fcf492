//! Which requests may share a response.

use std::sync::Arc;

use cache_core::{CacheKey, KeyWriter};
use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;

/// Marks a layer that shares its answers with everyone who sends no credentials.
#[derive(Clone, Copy, Debug)]
pub enum Public {}

/// Marks a layer that shares its answers with everyone who has the same key.
#[derive(Clone, Copy, Debug)]
pub enum Keyed {}

/// Writes the request's key, and returns whether it has one.
type WriteKey = Arc<dyn Fn(&Parts, &mut KeyWriter) -> bool + Send + Sync>;

/// Which requests a layer lets share a response. The default is a public layer.
#[derive(Clone, Default)]
pub(crate) struct Sharing {
    /// A public layer has none.
    key: Option<WriteKey>,
    /// Each key names one user, so responses marked `private` may be stored.
    pub is_per_user: bool,
    pub extra_credential_headers: Vec<HeaderName>,
    pub ignores_cookies: bool,
}

/// The credentials in a request. Any of them keeps it out of the flights of anonymous requests.
///
/// The variants are ordered from the least strict to the strictest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Credentials {
    None,
    /// HTTP lets a response to such a request be shared, if the response says so.
    OnlyAuthorization,
    Other,
}

impl Sharing {
    pub fn keyed<K: CacheKey>(key_of: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        let write = move |request: &Parts, key: &mut KeyWriter| {
            let Some(found) = key_of(request) else { return false };
            // The type's name keeps two layers' keys apart even where their values encode alike.
            key.push(&(std::any::type_name::<K>(), found));
            true
        };
        Self { key: Some(Arc::new(write)), ..Self::default() }
    }

    pub fn credentials(&self, headers: &HeaderMap) -> Credentials {
        // In a keyed layer, the key alone decides who shares.
        if self.key.is_some() {
            return Credentials::None;
        }
        headers.keys().map(|name| self.credentials_in(name)).max().unwrap_or(Credentials::None)
    }

    fn credentials_in(&self, name: &HeaderName) -> Credentials {
        if self.extra_credential_headers.contains(name) {
            return Credentials::Other;
        }
        match name.as_str() {
            "authorization" => Credentials::OnlyAuthorization,
            "proxy-authorization" | "x-api-key" | "x-auth-token" => Credentials::Other,
            "cookie" if !self.ignores_cookies => Credentials::Other,
            _ => Credentials::None,
        }
    }

    /// Returns false if the layer is keyed and the request has no key.
    pub fn write_key(&self, request: &Parts, key: &mut KeyWriter) -> bool {
        let mut has_key = true;
        key.push(&self.is_per_user);
        key.group(|key| {
            if let Some(write) = &self.key {
                has_key = write(request, key);
            }
        });
        has_key
    }

    /// Ignored cookies are not in the key, so the inner service must not build its response from them.
    pub fn remove_ignored_cookies(&self, headers: &mut HeaderMap) {
        if self.ignores_cookies {
            headers.remove(header::COOKIE);
        }
    }
}
