//! `Cache-Control`, by RFC 9111 section 5.2 and RFC 5861.

use cache_core::raw::Millis;
use http::header::{self, HeaderMap, HeaderName};

use super::fields::{lines, members, split};

/// A larger number of seconds counts as this one, by RFC 9111 section 1.2.2.
const MAX_SECONDS: Millis = 1 << 31;

/// The directives of a request or a response.
///
/// If a directive with a number is repeated, the first one counts. An invalid number counts as zero.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct CacheControl {
    pub no_store: bool,
    pub no_cache: bool,
    pub private: bool,
    pub public: bool,
    pub must_revalidate: bool,
    pub must_understand: bool,
    pub only_if_cached: bool,
    pub max_age: Option<Millis>,
    pub s_maxage: Option<Millis>,
    pub stale_while_revalidate: Option<Millis>,
    pub stale_if_error: Option<Millis>,
    /// The fields that `private="…"` and `no-cache="…"` name. They are left out of a stored response.
    pub withheld: Vec<HeaderName>,
    /// They are from a field that is meant for this cache, so `Expires` does not count.
    pub is_targeted: bool,
}

impl CacheControl {
    pub fn parse(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        if !headers.contains_key(header::CACHE_CONTROL) {
            control.no_cache = members(headers, header::PRAGMA).any(|word| word.eq_ignore_ascii_case(b"no-cache"));
        }
        for line in lines(headers, header::CACHE_CONTROL) {
            control.read_line(line);
        }
        control
    }

    /// Whether the response may be served stale when the origin cannot be reached, by RFC 9111 section 4.2.4.
    pub fn allows_stale(&self) -> bool {
        !self.no_cache && !self.must_revalidate && self.s_maxage.is_none()
    }

    /// Only commas should separate directives. Semicolons and spaces are accepted too, so that a
    /// sender's mistake cannot hide a `private`.
    fn read_line(&mut self, line: &[u8]) {
        for piece in split(line, b",;") {
            let words: Vec<_> = split(piece, b" \t").collect();
            // The words on both sides of an equals sign are one directive, as in `max-age = 5`.
            for group in words.chunk_by(|left, right| left.ends_with(b"=") || right.starts_with(b"=")) {
                let directive = group.concat();
                let mut halves = directive.splitn(2, |byte| *byte == b'=');
                let name = unquoted(halves.next().unwrap_or_default());
                let argument = unquoted(halves.next().unwrap_or_default());
                self.read_directive(&name.to_ascii_lowercase(), argument);
            }
        }
    }

    pub(super) fn read_directive(&mut self, name: &[u8], argument: &[u8]) {
        let set_once = |number: &mut Option<Millis>| {
            if number.is_none() {
                *number = Some(delta_seconds(argument).unwrap_or(0));
            }
        };
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache |= !self.withhold(argument),
            b"private" => self.private |= !self.withhold(argument),
            b"public" => self.public = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => set_once(&mut self.max_age),
            b"s-maxage" => set_once(&mut self.s_maxage),
            b"stale-while-revalidate" => set_once(&mut self.stale_while_revalidate),
            b"stale-if-error" => set_once(&mut self.stale_if_error),
            _ => {}
        }
    }

    /// Notes the fields that a `private` or `no-cache` names. Returns false if the directive must
    /// apply to the whole response instead.
    fn withhold(&mut self, list: &[u8]) -> bool {
        let mut names = Vec::new();
        for name in split(list, b",") {
            let Ok(name) = HeaderName::from_bytes(name) else { return false };
            // Later decisions about the stored response read these fields, so they cannot be left out.
            if [header::CACHE_CONTROL, header::CDN_CACHE_CONTROL, header::VARY, header::EXPIRES].contains(&name) {
                return false;
            }
            names.push(name);
        }
        if names.is_empty() {
            return false;
        }
        self.withheld.extend(names);
        true
    }
}

fn unquoted(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")).unwrap_or(text)
}

/// Parses a `delta-seconds`, which is a whole number of seconds, into milliseconds.
pub(crate) fn delta_seconds(digits: &[u8]) -> Option<Millis> {
    if digits.is_empty() {
        return None;
    }
    let mut seconds: Millis = 0;
    for digit in digits {
        if !digit.is_ascii_digit() {
            return None;
        }
        seconds = MAX_SECONDS.min(seconds * 10 + Millis::from(digit - b'0'));
    }
    Some(seconds * 1000)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::test_support::seeded;

    fn parse(lines: &[&str]) -> CacheControl {
        let line = |line: &&str| (header::CACHE_CONTROL, http::HeaderValue::from_bytes(line.as_bytes()).unwrap());
        CacheControl::parse(&lines.iter().map(line).collect())
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn case_spacing_quotes_and_unknown_directives_change_nothing(
            name in "[mM][aA][xX]-[aA][gG][eE]",
            equals in " ?= ?",
            (quote, zeros, number) in ("\"?", "0{0,3}", any::<u64>().prop_map(|number| number >> (number % 64))),
            gap in " ?[,; ][ ,]{0,2}",
            unknown in r#"x-[a-z]{1,3}(=([a-z]{1,3}|"(no-store|max-age=1|, |\\"){0,4}"))?"#,
        ) {
            let line = format!("{unknown}{gap}{name}{equals}{quote}{zeros}{number}{quote}{gap}PUBLIC{gap}{unknown}");
            let max_age = Some(number.min(1 << 31).cast_signed() * 1000);
            prop_assert_eq!(parse(&[&line, "max-age=7"]), CacheControl { max_age, public: true, ..CacheControl::default() });
        }

        #[test]
        fn no_junk_hides_a_restriction(junk in r#"[a-z=,;"\\ é0-9-]{0,30}"#) {
            let after = format!("{junk}, no-store");
            let before = format!("private, {junk}");
            prop_assert!(parse(&[&after]).no_store && parse(&[&before]).private);
        }

        #[test]
        fn a_number_that_is_not_digits_is_zero(argument in r"(-[0-9]{1,3}|[0-9]\.[0-9]|[0-9]{1,2}[a-z]|'9'|)") {
            prop_assert_eq!(parse(&[&format!("max-age={argument}")]).max_age, Some(0));
        }
    }
}
