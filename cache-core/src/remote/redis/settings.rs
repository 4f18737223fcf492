//! Where Redis is, checked when the cache is built.

use std::sync::Arc;
use std::time::Duration;

use redis::{ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion, RedisConnectionInfo};

use super::endpoint::Endpoint;
use super::parameters::Parameters;
use crate::error::Error;
use crate::remote::credentials::{CredentialFeed, Provider};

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
                let sentinels = all(SETTING, sentinels, None)?;
                if sentinels.iter().any(|sentinel| sentinel.settings.db() != 0) {
                    let fix = "give the number with the primary's name, as in `redis://mymaster/2`";
                    return Err(Error::config(SETTING, format!("a sentinel has no databases; {fix}")));
                }
                Ok(Self::Sentinel { sentinels, primary })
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
    let info = parse_url(setting, url).map_err(|cause| Error::config(setting, cause))?;
    let is_secure = matches!(info.addr(), ConnectionAddr::TcpTls { .. });
    if !is_secure && *tls != Tls::default() {
        return Err(Error::config(
            setting,
            "certificates or other TLS options are set, so the URL must start with rediss://",
        ));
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

/// The error never quotes the URL, which may hold a password.
fn parse_url(setting: &str, url: &str) -> Result<ConnectionInfo, String> {
    const MALFORMED: &str = "the URL is not of the form redis[s]://[[user]:password@]host[:port][/database], \
        with `#`, `/`, `?` and `@` in a password percent-encoded";
    let url = url.trim();
    let url = if url.contains("://") || url.starts_with("unix:") { url.to_owned() } else { format!("redis://{url}") };
    let mut url = redis::parse_redis_url(&url).ok_or(MALFORMED)?;
    // If an `@` follows, what looks like the query is probably the rest of a password with a `?` in it.
    let may_be_password = url.query().is_some_and(|query| query.contains('@'));
    let parameters = Parameters::parse(url.query_pairs())
        .map_err(|cause| if may_be_password { MALFORMED.to_owned() } else { cause })?;
    url.set_query(None);

    let is_socket = url.scheme().ends_with("unix");
    let has_secure_scheme = ["rediss", "valkeys"].contains(&url.scheme());
    let is_secure = parameters.uses_tls.unwrap_or(has_secure_scheme);
    if is_secure != has_secure_scheme && (has_secure_scheme || is_socket || url.set_scheme("rediss").is_err()) {
        return Err("the URL's parameter `ssl` or `tls` contradicts its scheme".to_owned());
    }
    if let Some(name) = parameters.about_tls.as_ref().filter(|_| !is_secure) {
        return Err(format!("the URL's parameter `{name}` is about TLS, so the URL must start with rediss://"));
    }
    if is_secure && !cfg!(feature = "tls-no-provider") {
        return Err("a rediss:// URL needs the `tls` feature of cache-core".to_owned());
    }

    let has_database = !is_socket && !url.path().trim_matches('/').is_empty();
    // A connection string such as `host,password=secret` would pass for a host.
    let is_host = |info: &ConnectionInfo| is_socket || !info.addr().to_string().contains('=');
    let info = url.into_connection_info().ok().filter(is_host).ok_or(MALFORMED)?;
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        let fix = "trust the server with `redis_root_certificates`, or call `redis_dangerously_skip_verification`";
        return Err(format!("`#insecure` is not supported; {fix}"));
    }
    let settings = with_parameters(info.redis_settings().clone(), has_database, &parameters)?;
    for name in &parameters.ignored {
        tracing::warn!(setting, "the URL's parameter `{name}` is ignored");
    }
    Ok(info.set_redis_settings(settings))
}

fn with_parameters(
    mut settings: RedisConnectionInfo,
    has_database: bool,
    parameters: &Parameters,
) -> Result<RedisConnectionInfo, String> {
    let twice = |what| format!("the URL gives one {what} in a parameter, and another before the `?`");
    if let Some(database) = parameters.database.map(i64::from) {
        if has_database && settings.db() != database {
            return Err(twice("database"));
        }
        settings = settings.set_db(database);
    }
    if let Some(user) = parameters.user.as_ref().filter(|user| !user.is_empty()) {
        if settings.username().is_some_and(|other| other != user) {
            return Err(twice("user"));
        }
        settings = settings.set_username(user);
    }
    if let Some(password) = parameters.password.as_ref().filter(|password| !password.is_empty()) {
        if settings.password().is_some_and(|other| other != password) {
            return Err(twice("password"));
        }
        settings = settings.set_password(password);
    }
    Ok(settings)
}
