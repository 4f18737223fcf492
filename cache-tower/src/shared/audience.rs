//! Whose answers a layer shares.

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

/// Writes the request's key, and says whether it has one.
type WriteKey = Arc<dyn Fn(&Parts, &mut KeyWriter) -> bool + Send + Sync>;

#[derive(Clone, Default)]
pub(crate) struct Audience {
    /// `None` is the public.
    key: Option<WriteKey>,
    pub is_one_user: bool,
    pub more_credentials: Vec<HeaderName>,
    pub ignores_cookies: bool,
}

/// The credentials that keep a request out of the public's flights.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Credentials {
    None,
    OnlyAuthorization,
    Other,
}

impl Audience {
    pub fn keyed<K: CacheKey>(key_of: impl Fn(&Parts) -> Option<K> + Send + Sync + 'static) -> Self {
        // With the type's name, so that two layers' keys differ even where they encode alike.
        let write = move |request: &Parts, key: &mut KeyWriter| {
            key_of(request).map(|found| key.push(&(std::any::type_name::<K>(), found))).is_some()
        };
        Self { key: Some(Arc::new(write)), ..Self::default() }
    }

    pub fn credentials(&self, headers: &HeaderMap) -> Credentials {
        let kind = |name: &HeaderName| match name.as_str() {
            _ if self.more_credentials.contains(name) => Credentials::Other,
            "authorization" => Credentials::OnlyAuthorization,
            "proxy-authorization" | "x-api-key" | "x-auth-token" => Credentials::Other,
            "cookie" if !self.ignores_cookies => Credentials::Other,
            _ => Credentials::None,
        };
        headers.keys().filter(|_| self.key.is_none()).map(kind).max().unwrap_or(Credentials::None)
    }

    /// False if the request has no key.
    pub fn write_key(&self, request: &Parts, key: &mut KeyWriter) -> bool {
        let mut has_key = true;
        key.push(&self.is_one_user);
        key.group(|key| has_key = self.key.as_ref().is_none_or(|write| write(request, key)));
        has_key
    }

    /// What is not in the key must not shape the answer.
    pub fn remove_ignored(&self, headers: &mut HeaderMap) {
        if self.ignores_cookies {
            headers.remove(header::COOKIE);
        }
    }
}
