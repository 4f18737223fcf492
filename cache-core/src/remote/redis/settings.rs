//! Where Redis is, checked when the cache is built.

use std::time::Duration;

use redis::io::tcp::TcpSettings;
use redis::io::tcp::socket2::TcpKeepalive;
use redis::{Client, ConnectionAddr, ConnectionInfo, IntoConnectionInfo, ProtocolVersion};

use crate::error::Error;

/// The URLs as the user gave them. They may hold passwords, so they must not be logged.
#[derive(Clone)]
pub(crate) enum Urls {
    Single(String),
    Cluster(Vec<String>),
    Sentinel { sentinels: Vec<String>, primary: String },
}

#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub root_certificates: Option<Vec<u8>>,
    /// A certificate chain and its private key.
    pub identity: Option<(Vec<u8>, Vec<u8>)>,
}

pub(super) enum Deployment {
    Single(Client),
    Cluster { seeds: Vec<Client> },
    Sentinel { sentinels: Vec<Client>, service: String, primary: Client },
}

impl Deployment {
    pub fn new(urls: &Urls, tls: &Tls) -> Result<Self, Error> {
        let all = |setting, urls: &[String]| match urls {
            [] => Err(Error::config(setting, "give at least one URL")),
            urls => urls.iter().map(|url| client(setting, url, tls)).collect::<Result<Vec<_>, _>>(),
        };
        match urls {
            Urls::Single(url) => client("redis", url, tls).map(Self::Single),
            Urls::Cluster(urls) => {
                let seeds = all("redis_cluster", urls)?;
                if seeds.iter().any(|seed| seed.get_connection_info().redis_settings().db() != 0) {
                    return Err(Error::config("redis_cluster", "a Cluster has only database 0"));
                }
                Ok(Self::Cluster { seeds })
            }
            Urls::Sentinel { sentinels, primary } => {
                const SETTING: &str = "redis_sentinel";
                let primary = client(SETTING, primary, tls)?;
                let service = host_of(&primary).to_owned();
                Ok(Self::Sentinel { sentinels: all(SETTING, sentinels)?, service, primary })
            }
        }
    }

    /// A client with the credentials and database number for the servers that hold data.
    pub fn template(&self) -> &Client {
        match self {
            Self::Single(client) | Self::Sentinel { primary: client, .. } => client,
            Self::Cluster { seeds } => &seeds[0],
        }
    }
}

fn client(setting: &'static str, url: &str, tls: &Tls) -> Result<Client, Error> {
    let url = url.trim();
    let url = if url.contains("://") || url.starts_with("unix:") { url.to_owned() } else { format!("redis://{url}") };
    let is_secure =
        url.split_once("://").is_some_and(|(scheme, _)| ["rediss", "valkeys"].contains(&&*scheme.to_lowercase()));
    if is_secure && !cfg!(feature = "tls-no-provider") {
        return Err(Error::config(setting, "a rediss:// URL needs the `tls` feature of cache-core"));
    }
    if !is_secure && (tls.root_certificates.is_some() || tls.identity.is_some()) {
        return Err(Error::config(setting, "certificates are set, so the URL must start with rediss://"));
    }
    // The parser's own message may quote the URL, and with it the password.
    let info = url.into_connection_info().map_err(|_| {
        let form = "redis[s]://[[user]:password@]host[:port][/database], with `#`, `/`, `?` and `@` in a password percent-encoded";
        Error::config(setting, format!("the URL is not of the form {form}"))
    })?;
    // Heartbeats and subscriptions are written for RESP2, which every server speaks.
    let resp2 = info.redis_settings().clone().set_protocol(ProtocolVersion::RESP2);
    // Without keepalive, a NAT would drop a quiet pod's connection, and its next call would time out.
    let keepalive = TcpKeepalive::new().with_time(Duration::from_secs(30));
    let tcp = TcpSettings::default().set_nodelay(true).set_keepalive(keepalive);
    let info = info.set_redis_settings(resp2).set_tcp_settings(tcp);
    if matches!(info.addr(), ConnectionAddr::TcpTls { insecure: true, .. }) {
        return Err(Error::config(
            setting,
            "`#insecure` is not supported; trust the server with `redis_root_certificates`",
        ));
    }
    let client = if is_secure { secure(info, tls) } else { Client::open(info) };
    client.map_err(|error| Error::config(setting, error.to_string()))
}

#[cfg(feature = "tls-no-provider")]
fn secure(info: ConnectionInfo, tls: &Tls) -> redis::RedisResult<Client> {
    use rustls::pki_types::{CertificateDer, pem::PemObject};
    if tls.root_certificates.as_ref().is_some_and(|pem| CertificateDer::from_pem_slice(pem).is_err()) {
        return Err((redis::ErrorKind::InvalidClientConfig, "the root certificates are not PEM").into());
    }
    if !cfg!(feature = "tls") && rustls::crypto::CryptoProvider::get_default().is_none() {
        let cause = "install a rustls `CryptoProvider` first, or turn on the `tls` feature of cache-core";
        return Err((redis::ErrorKind::InvalidClientConfig, cause).into());
    }
    let client_tls =
        tls.identity.clone().map(|(client_cert, client_key)| redis::ClientTlsConfig { client_cert, client_key });
    Client::build_with_tls(info, redis::TlsCertificates { client_tls, root_cert: tls.root_certificates.clone() })
}

#[cfg(not(feature = "tls-no-provider"))]
fn secure(info: ConnectionInfo, _: &Tls) -> redis::RedisResult<Client> {
    Client::open(info)
}

/// Installs a crypto provider, without which rustls panics. This is called just before connecting, so
/// that a provider which the program installs at startup takes precedence.
pub(super) fn prepare_tls(client: &Client) {
    if matches!(client.get_connection_info().addr(), ConnectionAddr::TcpTls { .. }) {
        #[cfg(feature = "tls")]
        let _already_installed = rustls::crypto::aws_lc_rs::default_provider().install_default();
    }
}

/// The host and port.
pub(super) fn address_of(client: &Client) -> String {
    client.get_connection_info().addr().to_string()
}

pub(super) fn host_of(client: &Client) -> &str {
    match client.get_connection_info().addr() {
        ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
        _ => "",
    }
}

/// A client like `template` for another server.
pub(super) fn redirected(template: &Client, new_host: &str, new_port: u16) -> redis::RedisResult<Client> {
    let info = template.get_connection_info().clone();
    let mut address = info.addr().clone();
    match &mut address {
        ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => {
            *host = new_host.to_owned();
            *port = new_port;
        }
        _ => address = ConnectionAddr::Tcp(new_host.to_owned(), new_port),
    }
    Client::open(info.set_addr(address))
}
