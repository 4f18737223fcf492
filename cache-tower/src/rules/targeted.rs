//! `CDN-Cache-Control`, by RFC 9213.

use http::HeaderMap;
use sfv::{BareItem, Dictionary, ListEntry, Parser};

use super::cache_control::CacheControl;
use super::fields::lines;

/// `None` if the field is missing, empty or not a dictionary. `Cache-Control` and `Expires` then count instead.
pub(crate) fn cdn_cache_control(headers: &HeaderMap) -> Option<CacheControl> {
    let text = Vec::from_iter(lines(headers, "cdn-cache-control")).join(&b", "[..]);
    let directives: Dictionary = Parser::new(&text).parse().ok()?;
    let mut control = CacheControl { is_targeted: true, ..CacheControl::default() };
    for (name, entry) in &directives {
        let name = name.as_str();
        let takes_number = matches!(name, "max-age" | "s-maxage" | "stale-while-revalidate" | "stale-if-error");
        let value = if let ListEntry::Item(item) = entry { Some(&item.bare_item) } else { None };
        // A value of the wrong type is ignored, unless that would lift a restriction.
        let argument = match value {
            Some(BareItem::Boolean(false)) => continue,
            Some(BareItem::Integer(seconds)) if takes_number => seconds.to_string(),
            _ if takes_number => continue,
            Some(BareItem::String(fields)) => fields.as_str().to_owned(),
            _ => String::new(),
        };
        control.read_directive(name.as_bytes(), argument.as_bytes());
    }
    (!directives.is_empty()).then_some(control)
}
