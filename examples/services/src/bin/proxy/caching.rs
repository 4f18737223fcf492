//! The layer's options, as flags.

use std::time::Duration;

use cache_core::Cache;
use cache_tower::CacheLayer;
use http::HeaderName;

#[derive(clap::Args)]
#[command(next_help_heading = "Caching")]
pub struct Caching {
    /// The lifetime of a response that gives none, such as 45s
    #[arg(long, value_name = "TIME", value_parser = duration)]
    ttl: Option<Duration>,
    /// As --ttl, and it also replaces the lifetime that a response gives
    #[arg(long, value_name = "TIME", value_parser = duration, conflicts_with = "ttl")]
    override_ttl: Option<Duration>,
    /// The lifetime of a 404 or 410 that gives none
    #[arg(long, value_name = "TIME", value_parser = duration)]
    negative_ttl: Option<Duration>,
    /// Guesses a lifetime of at most this from Last-Modified
    #[arg(long, value_name = "TIME", value_parser = duration)]
    heuristic_ttl: Option<Duration>,
    /// How long an expired response is served while it refreshes
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stale: Option<Duration>,
    /// How long it is served in place of any failure
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stale_if_error: Option<Duration>,
    /// How long it is served while the upstream cannot be reached
    #[arg(long, value_name = "TIME", value_parser = duration)]
    stale_if_unreachable: Option<Duration>,
    /// How long a client waits for a load before it gets a 504
    #[arg(long, value_name = "TIME", value_parser = duration)]
    timeout: Option<Duration>,

    /// Obeys CDN-Cache-Control
    #[arg(long)]
    cdn: bool,
    /// Makes an ETag for a response that has none
    #[arg(long)]
    generate_etags: bool,
    /// Takes tags from Surrogate-Key and Cache-Tag
    #[arg(long)]
    response_tags: bool,
    /// Keeps those two headers from the client
    #[arg(long)]
    hide_response_tags: bool,
    /// Caches despite cookies, and removes them
    #[arg(long)]
    ignore_cookies: bool,
    /// Shares a response among all sites, and removes Origin
    #[arg(long)]
    ignore_origin: bool,
    /// Lets a client's no-cache replace the stored response
    #[arg(long)]
    honor_client_no_cache: bool,

    /// Query parameters that are left out of the key and removed, such as utm_*,ref
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    ignore_query: Vec<String>,
    /// Sends those parameters upstream all the same
    #[arg(long, requires = "ignore_query")]
    pass_ignored_query: bool,

    /// Request headers that are part of the key
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = header)]
    key_header: Vec<HeaderName>,
    /// Further request headers that make no difference to the response
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = header)]
    ignore_header: Vec<HeaderName>,
    /// Further request headers that are credentials
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = header)]
    credential_header: Vec<HeaderName>,
    /// Further response headers that are not replayed
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = header)]
    per_request_header: Vec<HeaderName>,
    /// Response headers that are replayed although they usually describe one request
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = header)]
    replay_header: Vec<HeaderName>,

    /// The largest body that is stored [default: 8 MiB]
    #[arg(long, value_name = "BYTES")]
    max_body_bytes: Option<usize>,
    /// The most that is buffered at once [default: 128 MiB]
    #[arg(long, value_name = "BYTES")]
    max_buffered_bytes: Option<usize>,
}

fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(text.trim())
}

fn header(text: &str) -> anyhow::Result<HeaderName> {
    Ok(text.trim().parse()?)
}

impl Caching {
    pub fn layer(self, cache: Cache) -> CacheLayer {
        let mut layer = CacheLayer::public(cache).ignore_query(self.ignore_query.iter().map(|name| name.trim()));
        // Each flag has the name of its method. One with values calls it once for each.
        macro_rules! apply {
            (values: $($option:ident)*; switches: $($switch:ident)*) => {
                $(layer = self.$option.into_iter().fold(layer, CacheLayer::$option);)*
                $(if self.$switch { layer = layer.$switch(); })*
            };
        }
        apply! {
            values: ttl override_ttl negative_ttl heuristic_ttl stale stale_if_error stale_if_unreachable timeout
                key_header ignore_header credential_header per_request_header replay_header max_body_bytes
                max_buffered_bytes;
            switches: cdn generate_etags response_tags hide_response_tags ignore_cookies ignore_origin
                honor_client_no_cache pass_ignored_query
        }
        layer
    }
}
