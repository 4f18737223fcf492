//! The query parameters that are left out of the key.

use http::Uri;
use percent_encoding::percent_decode_str;

/// Each is a parameter's name, or a prefix followed by `*`.
#[derive(Clone, Default)]
pub(super) struct IgnoredParameters(Vec<String>);

impl IgnoredParameters {
    pub fn add(&mut self, pattern: String) {
        self.0.push(pattern);
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn remove_from(&self, uri: &Uri) -> Uri {
        let Some(query) = uri.query() else { return uri.clone() };
        if !query.split('&').any(|pair| self.ignores(pair)) {
            return uri.clone();
        }
        let kept: Vec<_> = query.split('&').filter(|pair| !self.ignores(pair)).collect();
        let query = kept.join("&");
        let separator = if query.is_empty() { "" } else { "?" };
        let mut parts = uri.clone().into_parts();
        parts.path_and_query = format!("{}{separator}{query}", uri.path()).parse().ok();
        Uri::from_parts(parts).unwrap_or_else(|_| uri.clone())
    }

    fn ignores(&self, pair: &str) -> bool {
        let encoded_name = pair.split('=').next().unwrap_or_default();
        let name = percent_decode_str(encoded_name).decode_utf8_lossy();
        self.0.iter().any(|pattern| match pattern.strip_suffix('*') {
            Some(prefix) => name.starts_with(prefix),
            None => *pattern == name,
        })
    }
}
