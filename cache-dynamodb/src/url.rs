//! A table's name, or `dynamodb://table?region=…&endpoint=…`.

use percent_encoding::percent_decode_str;

/// What is wrong with a table's name or URL.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("invalid DynamoDB table: {0}")]
pub struct Error(&'static str);

#[derive(Debug, Default, PartialEq, Eq)]
pub(crate) struct Url {
    pub table: String,
    pub region: Option<String>,
    pub endpoint: Option<String>,
}

impl Url {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let rest = match url.trim().split_once("://") {
            Some((scheme, rest)) if scheme.eq_ignore_ascii_case("dynamodb") => rest,
            _ => url.trim(),
        };
        let (table, query) = rest.split_once('?').unwrap_or((rest, ""));
        let table = table.trim_end_matches('/');
        if !(3..=255).contains(&table.len())
            || !table.chars().all(|it| it.is_ascii_alphanumeric() || "-._".contains(it))
        {
            return Err(Error(
                "give a name of 3 to 255 letters, digits, dots, hyphens or underscores, or dynamodb://NAME?region=…&endpoint=…",
            ));
        }
        let mut url = Self { table: table.to_owned(), ..Self::default() };
        for (name, value) in
            query.split('&').filter(|it| !it.is_empty()).map(|it| it.split_once('=').unwrap_or((it, "")))
        {
            let value = percent_decode_str(value).decode_utf8_lossy().trim().to_owned();
            match name.to_ascii_lowercase().as_str() {
                "region" => url.region = Some(value.to_ascii_lowercase()),
                "endpoint" | "endpoint_url" if value.contains("://") => url.endpoint = Some(value),
                "endpoint" | "endpoint_url" => return Err(Error("its endpoint must begin with http:// or https://")),
                _ => return Err(Error("its only parameters are `region` and `endpoint`")),
            }
        }
        Ok(url)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_or_a_url_is_taken_and_a_mistake_is_named() {
        assert_eq!(Url::parse(" DynamoDB://Cache/\n"), Url::parse("Cache"));
        let url = Url::parse("dynamodb://cache?Region=EU-West-1&endpoint=http%3A%2F%2F127.0.0.1:1").unwrap();
        assert_eq!((url.region.unwrap(), url.endpoint.unwrap()), ("eu-west-1".into(), "http://127.0.0.1:1".into()));
        for (url, cause) in [
            ("dynamodb://localhost:8000", "give a name"),
            ("", "give a name"),
            ("cache?endpoint=localhost:8000", "must begin with"),
            ("cache?secret=hunter2", "only parameters"),
        ] {
            assert!(Url::parse(url).unwrap_err().to_string().contains(cause), "{url}");
        }
    }
}
