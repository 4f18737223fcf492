//! Which requests may share a response.

use std::sync::Arc;

use cache_core::{CacheKey, KeyWriter};
use http::header::{self, HeaderMap, HeaderName};
use http::request::Parts;

use super::known_headers::role_of;
use super::roles::{Role, Roles};
use super::splitting::{self, Split};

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
    /// The headers that the user has put in the key.
    pub key_headers: Vec<HeaderName>,
    /// The headers that the user has declared harmless.
    pub ignored_headers: Vec<HeaderName>,
    /// For a client behind the layer: the digest of what it adds to every request.
    pub sender: Option<[u8; 32]>,
    /// The roles of headers that such a client adds, and that no digest can stand for.
    pub unseen_roles: Roles,
    /// The roles of the headers that split a URI's entries.
    splitting: Roles,
}

/// The credentials in a request. Any of them keeps it out of the flights of anonymous requests.
#[derive(Clone, Copy, PartialEq, Eq)]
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

    /// It changes nothing in a keyed layer, where the key alone decides who shares.
    pub fn split_on(&mut self, roles: Roles) {
        if self.key.is_none() {
            self.splitting = roles;
        }
    }

    /// The roles of all of a request's headers. This is the only pass that an ordinary hit makes over them.
    #[inline]
    pub fn roles(&self, headers: &HeaderMap) -> Roles {
        headers.keys().fold(self.unseen_roles, |roles, name| roles.and(self.role_of(name)))
    }

    #[inline]
    fn role_of(&self, name: &HeaderName) -> Role {
        if self.extra_credential_headers.contains(name) {
            return Role::Credential;
        }
        let role = role_of(name);
        let may_be_declared = self.splitting.has(role) || role == Role::Identity;
        let is_declared = || self.key_headers.contains(name) || self.ignored_headers.contains(name);
        if may_be_declared && is_declared() { Role::Harmless } else { role }
    }

    /// Whether `ignore_header` has no say over this header.
    pub fn is_credential(&self, name: &HeaderName) -> bool {
        matches!(self.role_of(name), Role::Authorization | Role::Cookie | Role::Credential)
    }

    #[inline]
    pub fn credentials(&self, roles: Roles) -> Credentials {
        if self.key.is_some() {
            Credentials::None
        } else if roles.has(Role::Credential)
            || (roles.has(Role::Cookie) && !self.ignores_cookies)
            || (roles.has(Role::Identity) && !self.splitting.has(Role::Identity))
        {
            Credentials::Other
        } else if roles.has(Role::Authorization) {
            Credentials::OnlyAuthorization
        } else {
            Credentials::None
        }
    }

    /// If not, a request with these roles has an empty [`split`](Self::split).
    #[inline]
    pub fn may_split(&self, roles: Roles) -> bool {
        self.splitting.has_any(roles)
    }

    /// `target` is the request's path and query.
    pub fn split<'a>(&self, request: &'a Parts, target: &str) -> Split<'a> {
        let mut found = Split::new();
        for line @ (name, _) in &request.headers {
            let role = self.role_of(name);
            if self.splitting.has(role) {
                splitting::add_line(&mut found, line, role, request, target);
            }
        }
        found.sort_by_key(|(name, _)| *name);
        found
    }

    /// Returns false if the layer is keyed and the request has no key.
    pub fn write_key(&self, request: &Parts, key: &mut KeyWriter) -> bool {
        let mut has_key = true;
        key.push(&self.is_per_user);
        key.group(|key| {
            if let Some(write) = &self.key {
                has_key = write(request, key);
            }
            if let Some(sender) = &self.sender {
                key.push(&sender[..]);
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
