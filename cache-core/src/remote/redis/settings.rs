//! Where Redis is, checked when the cache is built.

use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use super::credentials::{CredentialFeed, Provider};
use super::endpoint::Endpoint;
use crate::error::Error;

/// The URLs as the user gave them. They may hold passwords, so they must not be logged.
#[derive(Clone)]
pub(crate) enum Urls {
    Single(String),
    Proxy(String),
    Cluster(Vec<String>),
    Sentinel { sentinels: Vec<String>, primary: String },
}

#[derive(Clone)]
pub(crate) struct Options {
    pub tls: Tls,
    pub credentials: Option<Provider>,
    pub address_check: Duration,
}

impl Default for Options {
    fn default() -> Self {
        // Under the 3 s within which pods follow an invalidation.
        let address_check = Duration::from_secs(2);
        Self { tls: Tls::default(), credentials: None, address_check }
    }
}

#[derive(Clone, Default, PartialEq)]
pub(crate) struct Tls {
    pub root_certificates: Option<Vec<u8>>,
    /// A certificate chain and its private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
    pub server_name: Option<String>,
    pub skips_verification: bool,
}

pub(super) enum Deployment {
    Single(Endpoint),
    Proxy(Endpoint),
    Cluster { seeds: Vec<Endpoint> },
    Sentinel { sentinels: Vec<Endpoint>, primary: Endpoint },
}

impl Deployment {
    /// `credentials` are for the servers that hold data, and not for sentinels.
    pub fn new(urls: &Urls, tls: &Tls, credentials: Option<&Arc<CredentialFeed>>) -> Result<Self, Error> {
        let all = |setting, urls: &[String], credentials| match urls {
            [] => Err(Error::config(setting, "give at least one URL")),
            urls => urls.iter().map(|url| endpoint(setting, url, tls, credentials)).collect::<Result<Vec<_>, _>>(),
        };
        match urls {
            Urls::Single(url) => endpoint("redis", url, tls, credentials).map(Self::Single),
            Urls::Proxy(url) => endpoint("redis_proxy", url, tls, credentials).map(Self::Proxy),
            Urls::Cluster(urls) => {
                let seeds = all("redis_cluster", urls, credentials)?;
                if seeds.iter().any(|seed| seed.settings.db() != 0) {
                    return Err(Error::config("redis_cluster", "a Cluster has only database 0"));
                }
                Ok(Self::Cluster { seeds })
            }
            Urls::Sentinel { sentinels, primary } => {
                const SETTING: &str = "redis_sentinel";
                let primary = endpoint(SETTING, primary, tls, credentials)?;
                Ok(Self::Sentinel { sentinels: all(SETTING, sentinels, None)?, primary })
            }
        }
    }

    pub fn database(&self) -> i64 {
        match self {
            Self::Single(endpoint) | Self::Proxy(endpoint) | Self::Sentinel { primary: endpoint, .. } => {
                endpoint.settings.db()
            }
            Self::Cluster { .. } => 0,
        }
    }
}

fn endpoint(
    setting: &'static str,
    url: &str,
    tls: &Tls,
    credentials: Option<&Arc<CredentialFeed>>,
) -> Result<Endpoint, Error> {
    let url = url.trim();
    let url = if url.contains("://") || url.starts_with("unix:") { url.to_owned() } else { format!("redis://{url}") };
    let is_secure =
        url.split_once("://").is_some_and(|(scheme, _)| ["rediss", "valkeys"].contains(&&*scheme.to_lowercase()));
    if is_secure && !cfg!(feature = "tls-no-provider") {
        return Err(Error::config(setting, "a rediss:// URL needs the `tls` feature of cache-core"));
    }
    if !is_secure && *tls != Tls::default() {
        return Err(Error::config(
            setting,
            "certificates or other TLS options are set, so the URL must start with rediss://",
        ));
    }
    // The parser's own message may quote the URL, and with it the password.
    // So may a connection string such as `host,password=secret`, which would pass for a host.
    let is_host = |info: &ConnectionInfo| {
        matches!(info.addr(), ConnectionAddr::Unix(_)) || !info.addr().to_string().contains('=')
    };
    let info = url.as_str().into_connection_info().ok().filter(is_host).ok_or_else(|| {
        let form = "redis[s]://[[user]:password@]host[:port][/database], with `#`, `/`, `?` and `@` in a password percent-encoded";
        Error::config(setting, format!("the URL is not of the form {form}"))
    })?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        let fix = "trust the server with `redis_root_certificates`, or call `redis_dangerously_skip_verification`";
        return Err(Error::config(setting, format!("`#insecure` is not supported; {fix}")));
    }
    if !matches!(info.addr(), ConnectionAddr::Unix(_)) {
        warn_of_ignored_parameters(setting, &url);
    }
    // Heartbeats and subscriptions are written for RESP2, which every server speaks. Some proxies close
    // the connection on `CLIENT SETINFO`.
    let settings = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2).set_skip_set_lib_name();
    Ok(Endpoint {
        address: info.addr().clone(),
        settings,
        credentials: credentials.cloned(),
        #[cfg(feature = "tls-no-provider")]
        tls: {
            let connector = is_secure.then(|| super::tls::Connector::new(tls)).transpose();
            connector.map_err(|cause| Error::config(setting, cause))?.map(Arc::new)
        },
    })
}

/// Release 0.1.0 ignores them too. Following `?db=2` now would split a fleet during a rolling deploy.
fn warn_of_ignored_parameters(setting: &str, url: &str) {
    let Some(url) = redis::parse_redis_url(url) else { return };
    for (parameter, value) in url.query_pairs() {
        // This is the rest of a password with a `?` in it.
        let parameter = if url.query().is_some_and(|query| query.contains('@')) { "…".into() } else { parameter };
        let is_database = ["db", "database"].contains(&&*parameter.to_lowercase());
        // No other value is logged, since it may be a password.
        match value.parse::<u32>() {
            Ok(number) if is_database => {
                tracing::warn!(
                    setting,
                    "the URL's parameter `{parameter}` is ignored; to use that database, end the URL in `/{number}`"
                );
            }
            _ => tracing::warn!(setting, "the URL's parameter `{parameter}` is ignored"),
        }
    }
}
