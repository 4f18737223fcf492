//! Response fields that describe one request, and so are not replayed to others.

use http::header::{HeaderMap, HeaderName};

use super::known_headers::role_of;
use super::roles::Role;

/// Beside the request headers that describe one request, which a response may echo.
const USUAL_NAMES: [&str; 7] =
    ["baggage", "server-timing", "traceresponse", "x-amz-id-2", "x-amz-request-id", "x-response-time", "x-runtime"];

const USUAL_PREFIXES: [&str; 6] =
    ["ratelimit", "x-amzn-requestid", "x-amzn-trace-id", "x-b3-", "x-rate-limit-", "x-ratelimit-"];

/// The usual ones, with the user's changes.
#[derive(Clone, Default)]
pub(crate) struct PerRequestFields {
    /// Each name with whether it is per request. The last for a name counts.
    changes: Vec<(HeaderName, bool)>,
}

impl PerRequestFields {
    pub fn set(&mut self, name: HeaderName, is_per_request: bool) {
        self.changes.push((name, is_per_request));
    }

    pub fn contains(&self, name: &HeaderName) -> bool {
        let text = name.as_str();
        let is_usual = || {
            role_of(name) == Role::PerRequest
                || USUAL_NAMES.contains(&text)
                || USUAL_PREFIXES.iter().any(|prefix| text.starts_with(prefix))
        };
        self.changes
            .iter()
            .rfind(|(changed, _)| changed == name)
            .map_or_else(is_usual, |(_, is_per_request)| *is_per_request)
    }

    pub fn remove_from(&self, fields: &mut HeaderMap) {
        for name in Vec::from_iter(fields.keys().filter(|name| self.contains(name)).cloned()) {
            fields.remove(name);
        }
    }
}
