//! What `purge` and `stale` are for.

use std::fmt;

use cache_core::fleet::Target;
use clap::builder::NonEmptyStringValueParser;
use http::Uri;
use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};

/// What a browser's address bar shows as it is, and a request has encoded.
const NOT_IN_URLS: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'<').add(b'>').add(b'`');

#[derive(clap::Subcommand)]
pub enum TargetArguments {
    /// Every entry that carries one of the tags
    Tag {
        #[arg(required = true, value_parser = NonEmptyStringValueParser::new())]
        tags: Vec<String>,
    },
    /// Every entry of a function, a layer or a `Named`
    Name { name: String },
    /// Every response to one of the URLs. A path alone stands for every host
    ///
    /// Leave out the query parameters that the layer ignores.
    Url {
        #[arg(required = true, value_parser = parse_url)]
        urls: Vec<Uri>,
    },
    /// Every entry in the namespace
    All {
        /// Does not ask first
        #[arg(long, short)]
        yes: bool,
    },
}

impl TargetArguments {
    pub fn to_target(&self) -> Target {
        match self {
            Self::Tag { tags } => Target::tags(tags),
            Self::Name { name } => Target::name(name),
            Self::Url { urls } => Target::tags(urls.iter().map(cache_tower::url_tag)),
            Self::All { .. } => Target::all(),
        }
    }
}

impl fmt::Display for TargetArguments {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tag { tags } if tags.len() == 1 => write!(f, "the tag {}", tags[0]),
            Self::Tag { tags } => write!(f, "{} tags", tags.len()),
            Self::Name { name } => f.write_str(name),
            Self::Url { urls } if urls.len() == 1 => urls[0].fmt(f),
            Self::Url { urls } => write!(f, "{} URLs", urls.len()),
            Self::All { .. } => f.write_str("everything"),
        }
    }
}

fn parse_url(text: &str) -> Result<Uri, String> {
    let text = utf8_percent_encode(text.trim(), NOT_IN_URLS).to_string();
    let before_query = text.split('?').next().unwrap_or_default();
    if before_query.ends_with('*') {
        return Err("a URL cannot be a pattern. Purge a tag, or the layer's name".to_owned());
    }
    let lacks_scheme = !text.starts_with('/') && !before_query.contains("://");
    let url: Uri =
        if lacks_scheme { format!("http://{text}") } else { text }.parse().map_err(|error| format!("{error}"))?;
    // `products/42` would be the path `/42` on the host `products`, and the purge would reach nothing.
    let is_host = |host: &http::uri::Authority| host.as_str().contains(['.', ':']) || host == "localhost";
    if lacks_scheme && !url.authority().is_some_and(is_host) {
        return Err("begin with / for a path on every host, or with http://".to_owned());
    }
    Ok(url)
}
