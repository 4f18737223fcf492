//! The settings of a server, and a connection to it.

use std::error::Error as _;
use std::time::Duration;

use tokio::time::{Instant, timeout};
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::{Client, Config};
use tokio_util::task::AbortOnDropHandle;

use super::keywords::Keywords;
use crate::error::{Error, describe};

/// The driver's `connect_timeout` covers only the socket, and a server may accept that and then say nothing.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

const DEFAULT_PORT: u16 = 5432;

#[cfg(feature = "tls-no-provider")]
type Tls = tokio_postgres_rustls::MakeRustlsConnect;
#[cfg(not(feature = "tls-no-provider"))]
type Tls = tokio_postgres::NoTls;

/// libpq's `sslmode`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Mode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[cfg_attr(not(feature = "tls-no-provider"), allow(dead_code, reason = "only TLS reads the paths"))]
pub(super) struct TlsSettings {
    pub mode: Mode,
    /// `None` stands for the system's.
    pub root_certificates: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
}

pub(crate) struct Server {
    config: Config,
    /// `None` for `sslmode=disable`.
    tls: Option<Tls>,
}

/// It closes when it is dropped, even in the middle of a statement.
pub(crate) struct Connection {
    pub client: Client,
    pub opened_at: Instant,
    _socket: AbortOnDropHandle<()>,
}

impl Server {
    pub fn parse(url: &str) -> Result<Self, Error> {
        let mut keywords = Keywords::parse(url, |name| std::env::var(name).ok())?;
        let tls = TlsSettings::take_from(&mut keywords)?;
        if !keywords.has("hostaddr") {
            keywords.set_default("host", "localhost");
        }
        keywords.set_default("application_name", "cache-postgres");
        // Of several hosts this picks the primary. A standby has neither the log's position nor the store.
        keywords.set_default("target_session_attrs", "read-write");
        keywords.set_default("connect_timeout", "2");

        let parsed = keywords.to_pairs().parse::<Config>();
        let mut config = parsed.map_err(|error| Error::url(error.source().unwrap_or(&error).to_string()))?;
        config.ssl_mode(if tls.mode >= Mode::Require { SslMode::Require } else { SslMode::Prefer });
        let tls = (tls.mode != Mode::Disable).then(|| connector(&tls)).transpose()?;
        Ok(Self { config, tls })
    }

    /// The connection's socket is served by the runtime that calls this.
    pub async fn connect(&self) -> Result<Connection, Error> {
        match timeout(HANDSHAKE_TIMEOUT, self.open()).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(refusal)) if refusal.code().is_some() => Err(Error::from_driver(refusal)),
            Ok(Err(error)) => Err(Error::database(format!("{}: {}", self.addresses(), describe(&error)))),
            Err(_) => Err(Error::database(format!("{}: the server does not answer", self.addresses()))),
        }
    }

    /// The driver's errors do not say where it tried to connect.
    fn addresses(&self) -> String {
        let ports = self.config.get_ports();
        let address = |(index, host): (usize, &Host)| {
            // One port stands for all hosts.
            let port = ports.get(index).or(ports.first()).unwrap_or(&DEFAULT_PORT);
            match host {
                Host::Tcp(name) => format!("{name}:{port}"),
                #[cfg(unix)]
                Host::Unix(directory) => format!("{}:{port}", directory.display()),
            }
        };
        Vec::from_iter(self.config.get_hosts().iter().enumerate().map(address)).join(", ")
    }

    async fn open(&self) -> Result<Connection, tokio_postgres::Error> {
        Ok(match &self.tls {
            Some(tls) => Connection::new(self.config.connect(Tls::clone(tls)).await?),
            None => Connection::new(self.config.connect(tokio_postgres::NoTls).await?),
        })
    }
}

impl Connection {
    fn new((client, socket): (Client, impl Future + Send + 'static)) -> Self {
        // When the socket fails, so does the client's next call.
        let task = tokio::spawn(async move { _ = socket.await });
        Self { client, opened_at: Instant::now(), _socket: AbortOnDropHandle::new(task) }
    }
}

impl TlsSettings {
    fn take_from(keywords: &mut Keywords) -> Result<Self, Error> {
        let roots = keywords.take("sslrootcert");
        let uses_system = roots.as_deref() == Some("system");
        let written = keywords.take("sslmode").map(|mode| mode.to_ascii_lowercase().replace('_', "-"));
        let mode = match written.as_deref() {
            Some("disable") => Mode::Disable,
            // As in libpq: anyone can get a certificate from the system's authorities, so the name must be checked.
            None | Some("allow" | "prefer" | "require" | "verify-ca") if uses_system => Mode::VerifyFull,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") if roots.is_none() => Mode::Require,
            Some("require" | "verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                return Err(Error::url("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        Ok(Self {
            mode,
            root_certificates: roots.filter(|_| !uses_system),
            certificate: keywords.take("sslcert"),
            key: keywords.take("sslkey"),
        })
    }
}

#[cfg(feature = "tls-no-provider")]
fn connector(settings: &TlsSettings) -> Result<Tls, Error> {
    super::tls::client_config(settings).map(Tls::new)
}

#[cfg(not(feature = "tls-no-provider"))]
fn connector(settings: &TlsSettings) -> Result<Tls, Error> {
    if settings.mode >= Mode::Require {
        return Err(Error::url("its sslmode needs the feature `tls` of cache-postgres"));
    }
    Ok(tokio_postgres::NoTls)
}
