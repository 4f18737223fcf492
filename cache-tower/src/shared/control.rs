//! `Cache-Control`, by RFC 9111 section 5.2 and RFC 5861.

use cache_core::raw::Millis;
use http::header::{self, HeaderMap, HeaderName};

use super::fields::{lines, members, split};

/// What RFC 9111 section 1.2.2 has a larger number of seconds count as.
const MOST_SECONDS: Millis = 1 << 31;

/// The directives of a request or a response. Of two numbers the first counts, and an invalid one is zero.
#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Control {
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
    /// The fields that `private="…"` and `no-cache="…"` name.
    pub withheld: Vec<HeaderName>,
}

impl Control {
    pub fn of(headers: &HeaderMap) -> Self {
        let mut control = Self::default();
        if !headers.contains_key(header::CACHE_CONTROL) {
            control.no_cache = members(headers, header::PRAGMA).any(|word| word.eq_ignore_ascii_case(b"no-cache"));
        }
        lines(headers, header::CACHE_CONTROL).for_each(|line| control.read_line(line));
        control
    }

    /// Semicolons and spaces separate too, so that no slip of the sender hides a `private`.
    fn read_line(&mut self, line: &[u8]) {
        for directive in split(line, b",;") {
            let is_spaced_equals = |pair: &[&[u8]]| pair[0].ends_with(b"=") || pair[1].starts_with(b"=");
            let words = Vec::from_iter(split(directive, b" \t"));
            for directive in words.chunk_by(|a, b| is_spaced_equals(&[a, b])).map(<[_]>::concat) {
                let mut halves = directive.splitn(2, |byte| *byte == b'=');
                let name = unquoted(halves.next().unwrap_or_default()).to_ascii_lowercase();
                self.read_directive(&name, unquoted(halves.next().unwrap_or_default()));
            }
        }
    }

    fn read_directive(&mut self, name: &[u8], argument: &[u8]) {
        let first = |number: &mut Option<Millis>| _ = number.get_or_insert(seconds(argument).unwrap_or(0));
        match name {
            b"no-store" => self.no_store = true,
            b"no-cache" => self.no_cache |= !self.withhold(argument),
            b"private" => self.private |= !self.withhold(argument),
            b"public" => self.public = true,
            b"must-revalidate" | b"proxy-revalidate" => self.must_revalidate = true,
            b"must-understand" => self.must_understand = true,
            b"only-if-cached" => self.only_if_cached = true,
            b"max-age" => first(&mut self.max_age),
            b"s-maxage" => first(&mut self.s_maxage),
            b"stale-while-revalidate" => first(&mut self.stale_while_revalidate),
            b"stale-if-error" => first(&mut self.stale_if_error),
            _ => {}
        }
    }

    /// False if the directive must apply to the whole response instead.
    fn withhold(&mut self, list: &[u8]) -> bool {
        // Later decisions about the stored response read these.
        let is_optional = |name: &HeaderName| ![header::CACHE_CONTROL, header::VARY, header::EXPIRES].contains(name);
        let names: Option<Vec<_>> =
            split(list, b",").map(|name| HeaderName::from_bytes(name).ok().filter(is_optional)).collect();
        names.filter(|names| !names.is_empty()).map(|names| self.withheld.extend(names)).is_some()
    }
}

fn unquoted(text: &[u8]) -> &[u8] {
    text.strip_prefix(b"\"").and_then(|text| text.strip_suffix(b"\"")).unwrap_or(text)
}

/// A `delta-seconds`.
pub(crate) fn seconds(digits: &[u8]) -> Option<Millis> {
    let add = |number: Millis, digit: &u8| {
        digit.is_ascii_digit().then(|| MOST_SECONDS.min(number * 10 + Millis::from(digit - b'0')))
    };
    digits.iter().try_fold(0, add).filter(|_| !digits.is_empty()).map(|seconds| seconds * 1000)
}

#[cfg(test)]
pub(crate) mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    pub fn seeded() -> ProptestConfig {
        ProptestConfig { cases: 512, rng_seed: RngSeed::Fixed(9111), failure_persistence: None, ..Default::default() }
    }

    fn parse(lines: &[&str]) -> Control {
        let line = |line: &&str| (header::CACHE_CONTROL, http::HeaderValue::from_bytes(line.as_bytes()).unwrap());
        Control::of(&lines.iter().map(line).collect())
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
            prop_assert_eq!(parse(&[&line, "max-age=7"]), Control { max_age, public: true, ..Control::default() });
        }

        #[test]
        fn no_junk_hides_a_restriction(junk in r#"[a-z=,;"\\ é0-9-]{0,30}"#) {
            let (after, before) = (format!("{junk}, no-store"), format!("private, {junk}"));
            prop_assert!(parse(&[&after]).no_store && parse(&[&before]).private);
        }

        #[test]
        fn a_number_that_is_not_digits_is_zero(argument in r"(-[0-9]{1,3}|[0-9]\.[0-9]|[0-9]{1,2}[a-z]|'9'|)") {
            prop_assert_eq!(parse(&[&format!("max-age={argument}")]).max_age, Some(0));
        }
    }
}
