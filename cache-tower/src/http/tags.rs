//! Tags from a route's path parameters, and from a response's fields.

use std::sync::{Arc, Once};

use cache_core::depends_on;
use cache_core::raw::Tags;
use http::request::Parts;
use http::{HeaderMap, HeaderName};

use crate::router::path_parameters;
use crate::rules::fields::lines;

pub(super) const TAG_FIELDS: [HeaderName; 2] =
    [HeaderName::from_static("surrogate-key"), HeaderName::from_static("cache-tag")];

/// Call it inside the load. `Surrogate-Key` has spaces between its tags and `Cache-Tag` commas, and either is taken for both.
pub(super) fn depend_on_response_tags(response: &HeaderMap) {
    for line in TAG_FIELDS.iter().flat_map(|name| lines(response, name)) {
        let line = String::from_utf8_lossy(line);
        line.split([' ', '\t', ',']).filter(|tag| !tag.is_empty()).for_each(depends_on);
    }
}

#[derive(Clone)]
pub(super) struct RouteTags {
    templates: Vec<String>,
    warning: Arc<Once>,
}

impl RouteTags {
    pub fn new() -> Self {
        Self { templates: Vec::new(), warning: Arc::new(Once::new()) }
    }

    pub fn add(&mut self, template: String) {
        self.templates.push(template);
    }

    /// `None` if a template cannot be filled in. The response must then not be stored, since it would lack that tag.
    pub fn add_to(&self, tags: Tags, request: &mut Parts) -> Option<Tags> {
        let report = |(template, fault): &(&str, String)| self.report(template, fault);
        self.try_add_to(tags, request).inspect_err(report).ok()
    }

    /// For a request that may not have come through the router.
    pub fn add_known_to(&self, tags: Tags, request: &mut Parts) -> Tags {
        self.try_add_to(tags.clone(), request).unwrap_or(tags)
    }

    /// Fails with a template and what is wrong with it.
    fn try_add_to(&self, mut tags: Tags, request: &mut Parts) -> Result<Tags, (&str, String)> {
        if self.templates.is_empty() {
            return Ok(tags);
        }
        let as_sent = path_parameters(request);
        let as_parsed = Vec::from_iter(as_sent.iter().map(|(name, value)| (name.clone(), as_rust_writes_it(value))));
        for template in &self.templates {
            for parameters in [&as_sent, &as_parsed] {
                tags = tags.with(&fill(template, parameters).map_err(|fault| (template.as_str(), fault))?);
            }
        }
        Ok(tags)
    }

    fn report(&self, template: &str, fault: &str) {
        self.warning.call_once(|| tracing::warn!(template, "a CacheLayer passes requests through, since {fault}"));
    }
}

/// A handler reads `/articles/007` as article 7, and a write invalidates that as `article:7`. The same goes for a UUID.
fn as_rust_writes_it(value: &str) -> String {
    if let Ok(number) = value.parse::<i128>() {
        return number.to_string();
    }
    let digits = value.trim_start_matches("urn:uuid:").trim_matches(['{', '}']).replace('-', "").to_ascii_lowercase();
    if digits.len() == 32 && digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return [0..8, 8..12, 12..16, 16..20, 20..32].map(|group| &digits[group]).join("-");
    }
    value.to_owned()
}

fn fill(template: &str, parameters: &[(String, String)]) -> Result<String, String> {
    let mut tag = String::new();
    let mut rest = template;
    while let Some(at) = rest.find(['{', '}']) {
        tag += &rest[..at];
        rest = &rest[at..];
        if rest.starts_with("{{") || rest.starts_with("}}") {
            tag += &rest[..1];
            rest = &rest[2..];
            continue;
        }
        let placeholder = rest.strip_prefix('{').and_then(|inside| inside.split_once('}'));
        let (name, after) = placeholder.ok_or("a template of `route_tags` has an unmatched brace")?;
        let name = name.trim().trim_start_matches('*');
        // Of two with one name, the inner route's is the last.
        let Some((_, value)) = parameters.iter().rfind(|(parameter, _)| parameter == name) else {
            return Err(format!(
                "the route has no parameter `{name}`. The layer must be inside an axum router to see any"
            ));
        };
        tag += value;
        rest = after;
    }
    Ok(tag + rest)
}
