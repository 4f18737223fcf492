//! What a reqwest client adds to its requests behind the layer.
//!
//! reqwest shows a client's default headers and timeouts only in its `Debug` text, so they are read from there. A
//! client whose text cannot be read, or hides a value, is taken to differ from every other client.

use std::time::Duration;

use http::HeaderName;

pub(super) struct Profile {
    /// The settings that can change an answer, such as proxies and the policy for redirects.
    settings: String,
    /// Each default header's name, and its value as it is printed.
    headers: Vec<(String, String)>,
    is_understood: bool,
    pub timeout: Option<Duration>,
}

impl Profile {
    /// The text is like `Client { referer: true, default_headers: {"accept": "*/*"}, read_timeout: 1s }`.
    pub fn parse(text: &str) -> Self {
        let unknown = || Self { settings: text.to_owned(), headers: Vec::new(), is_understood: false, timeout: None };
        Self::try_parse(text).unwrap_or_else(unknown)
    }

    fn try_parse(text: &str) -> Option<Self> {
        let (before, rest) = text.strip_suffix(" }")?.split_once("default_headers: {\"")?;
        let (headers, after) = rest.rsplit_once('}')?;
        // A quote inside a value is printed with a backslash, so this splits only between headers and at a value's end.
        let header = |text: &str| {
            let (name, value) = text.split_once("\": ").unwrap_or((text, ""));
            (name.to_owned(), value.to_owned())
        };
        let mut headers = Vec::from_iter(headers.split(", \"").map(header));
        headers.sort();

        let (mut settings, mut timeout) = (before.to_owned(), None);
        for field in after.split(", ") {
            match field.split_once("TotalTimeout: ") {
                Some((_, length)) => timeout = Some(duration(length)?),
                // That includes `read_timeout`, which a waiting caller has no way to apply. With it in the key, the
                // request that it waits for has the same one.
                None => settings += field,
            }
        }
        Some(Self { settings, headers, is_understood: true, timeout })
    }

    pub fn has_cookie_store(&self) -> bool {
        self.settings.contains("cookie_store: true")
    }

    /// A text that two clients have in common only if they send the same requests. The error says why there is none.
    pub fn description(&self, is_ignored: impl Fn(&HeaderName) -> bool) -> Result<String, String> {
        if !self.is_understood {
            return Err("this release of reqwest does not show its default headers".to_owned());
        }
        if self.has_cookie_store() {
            return Err("it has a cookie store".to_owned());
        }
        let counts = |(name, _): &&(String, String)| !name.parse().is_ok_and(|name| is_ignored(&name));
        let headers = Vec::from_iter(self.headers.iter().filter(counts));
        match headers.iter().find(|(_, value)| value == "Sensitive") {
            Some((name, _)) => Err(format!("its default header `{name}` is marked as sensitive, and cannot be read")),
            None => Ok(format!("{}{headers:?}", self.settings)),
        }
    }
}

/// Reads a `Duration` as `Debug` prints it, such as `1.5s`.
fn duration(text: &str) -> Option<Duration> {
    let units = [("ns", 1e-9), ("µs", 1e-6), ("ms", 1e-3), ("s", 1.0)];
    let (number, unit) = units.into_iter().find_map(|(suffix, unit)| Some((text.strip_suffix(suffix)?, unit)))?;
    Some(Duration::try_from_secs_f64(number.parse::<f64>().ok()? * unit).unwrap_or(Duration::MAX))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_every_unit_and_is_no_part_of_the_description() {
        let of = |builder: reqwest::ClientBuilder| Profile::parse(&format!("{:?}", builder.build().unwrap()));
        let plain = of(reqwest::Client::builder());
        assert_eq!(plain.timeout, None);
        for timeout in
            [7, 1_500, 20_000_000, 1_500_000_000].map(Duration::from_nanos).into_iter().chain([Duration::MAX])
        {
            let profile = of(reqwest::Client::builder().timeout(timeout));
            assert_eq!(profile.timeout, Some(timeout));
            assert_eq!(profile.description(|_| false).unwrap(), plain.description(|_| false).unwrap());
        }
    }

    #[test]
    fn a_cookie_store_or_an_unknown_text_has_no_description() {
        let with_store = r#"Client { cookie_store: true, accepts: Accepts, default_headers: {"accept": "*/*"} }"#;
        assert!(Profile::parse(with_store).has_cookie_store());
        for text in [with_store, "Client { .. }", r#"Client { headers: {"accept": "*/*"} }"#] {
            assert!(Profile::parse(text).description(|_| false).is_err(), "{text}");
        }
    }
}
