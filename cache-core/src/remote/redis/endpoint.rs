//! One server's address, with all that it takes to open a connection there.
//!
//! The socket is opened here and not by the `redis` crate, which can neither show a connection's
//! progress nor give TLS another server name.

use std::fmt;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use redis::io::tcp::socket2::{SockRef, TcpKeepalive};
use redis::{ConnectionAddr, RedisConnectionInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::sync::watch;

#[cfg(feature = "tls-no-provider")]
use super::tls::Connector;
use crate::remote::credentials::{CredentialFeed, Credentials};

/// Without keepalive, a NAT would drop a quiet connection, and its next call would time out.
const KEEPALIVE: Duration = Duration::from_secs(30);

/// After a connection has failed to take new credentials, it tries again this much later.
pub(super) const RENEWAL_RETRY: Duration = Duration::from_secs(1);

pub(super) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Socket for S {}

#[derive(Clone)]
pub(super) struct Endpoint {
    pub address: ConnectionAddr,
    /// As the URL has them.
    pub settings: RedisConnectionInfo,
    /// Takes the place of the URL's user and password.
    pub credentials: Option<Arc<CredentialFeed>>,
    #[cfg(feature = "tls-no-provider")]
    pub tls: Option<Arc<Connector>>,
}

impl Endpoint {
    pub fn host(&self) -> &str {
        match &self.address {
            ConnectionAddr::Tcp(host, _) | ConnectionAddr::TcpTls { host, .. } => host,
            _ => "",
        }
    }

    /// The same settings for another server.
    pub fn redirected(&self, host: &str, port: u16) -> Self {
        Self { address: ConnectionAddr::Tcp(host.to_owned(), port), ..self.clone() }
    }

    /// The settings with the credentials that are now in force.
    pub fn current_settings(&self) -> RedisConnectionInfo {
        match self.credentials.as_ref().and_then(|feed| feed.latest()) {
            Some(latest) => self.settings.clone().set_username(latest.user).set_password(latest.password),
            None => self.settings.clone(),
        }
    }

    /// Make it before connecting, so that no renewal is missed.
    pub fn renewals(&self) -> Renewals {
        Renewals(self.credentials.as_ref().map(|feed| feed.subscribe()))
    }

    pub async fn dial(&self) -> io::Result<Box<dyn Socket>> {
        let (host, port) = match &self.address {
            ConnectionAddr::Tcp(host, port) | ConnectionAddr::TcpTls { host, port, .. } => (host.as_str(), *port),
            #[cfg(unix)]
            ConnectionAddr::Unix(path) => return Ok(Box::new(tokio::net::UnixStream::connect(path).await?)),
            _ => return Err(io::ErrorKind::Unsupported.into()),
        };
        let socket = connect_to_any_address(host, port).await?;
        socket.set_nodelay(true)?;
        SockRef::from(&socket).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        #[cfg(feature = "tls-no-provider")]
        if let Some(tls) = &self.tls {
            return Ok(Box::new(tls.connect(host, socket).await?));
        }
        Ok(Box::new(socket))
    }
}

/// Tries them side by side, so that a silent IPv6 address does not hide a working IPv4 one.
async fn connect_to_any_address(host: &str, port: u16) -> io::Result<TcpStream> {
    let addresses = tokio::net::lookup_host((host, port)).await?;
    let attempts = Vec::from_iter(addresses.map(|address| Box::pin(TcpStream::connect(address))));
    if attempts.is_empty() {
        return Err(io::Error::new(io::ErrorKind::NotFound, "the host has no address"));
    }
    Ok(futures_util::future::select_ok(attempts).await?.0)
}

/// The host and port, and no secret.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.address.fmt(f)
    }
}

/// Tells when there are new credentials.
pub(super) struct Renewals(Option<watch::Receiver<Option<Credentials>>>);

impl Renewals {
    /// Without a provider it never completes.
    pub async fn next(&mut self) {
        if let Some(latest) = &mut self.0
            && latest.changed().await.is_ok()
        {
            return;
        }
        std::future::pending().await
    }
}
