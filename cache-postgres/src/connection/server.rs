//! The settings of a server, and a connection to it.

use std::error::Error as _;
use std::future::poll_fn;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use cache_core::Credentials;
use cache_core::store::CredentialSource;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::Notify;
use tokio::time::{Instant, timeout};
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::error::SqlState;
use tokio_postgres::{AsyncMessage, Client, Config, Socket};
use tokio_util::task::AbortOnDropHandle;

use super::files::{find_password, in_home};
use super::keywords::Keywords;
use crate::error::{Error, describe};

/// The driver's `connect_timeout` covers only the socket, and a server may accept that and then say nothing.
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(30);

/// When a host has said nothing for this long, the next one is tried beside it.
const HEAD_START: Duration = Duration::from_millis(500);

const DEFAULT_PORT: &str = "5432";

/// Where `psql` and sqlx look for a socket if no host is given.
const SOCKET_DIRECTORIES: [&str; 2] = ["/var/run/postgresql", "/tmp"];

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
    /// Each of these is a path, or the PEM text itself. No root certificates stands for the system's.
    pub root_certificates: Option<String>,
    pub certificate: Option<String>,
    pub key: Option<String>,
    pub needs_latest_version: bool,
}

pub(crate) struct Server {
    hosts: Vec<Host>,
    /// `None` for `sslmode=disable`.
    tls: Option<Tls>,
    password_file: Option<PathBuf>,
    /// These take the place of the URL's.
    pub credentials: Option<CredentialSource>,
    pub notifications: Arc<Notifications>,
}

/// What any of the connections hears after a `LISTEN`.
#[derive(Default)]
pub(crate) struct Notifications {
    /// Those with another payload are ignored.
    pub payload: OnceLock<String>,
    pub arrived: Notify,
}

struct Host {
    name: String,
    port: String,
    config: Config,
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
        let password_file = keywords.take("passfile").map(PathBuf::from).or_else(|| in_home(".pgpass"));
        keywords.set_default("application_name", "cache-postgres");
        keywords.set_default("connect_timeout", "2");
        let hosts = Host::all_of(keywords, tls.mode)?;
        let tls = (tls.mode != Mode::Disable).then(|| connector(&tls)).transpose()?;
        Ok(Self { hosts, tls, password_file, credentials: None, notifications: Arc::default() })
    }

    /// The connection's socket is served by the runtime that calls this.
    pub async fn connect(&self) -> Result<Connection, Error> {
        let credentials = match &self.credentials {
            Some(source) => {
                Some(source.latest().await.ok_or_else(|| Error::database("the provider gave no credentials"))?)
            }
            None => None,
        };
        let mut untried = self.hosts.iter();
        let mut attempts = FuturesUnordered::new();
        let mut errors = Vec::new();
        loop {
            attempts.extend(untried.next().map(|host| self.connect_to(host, credentials.as_ref())));
            match timeout(HEAD_START, attempts.next()).await {
                Ok(Some(Ok(connection))) => return Ok(connection),
                Ok(Some(Err(error))) => errors.push(error),
                Ok(None) => break,
                Err(_) => {}
            }
        }
        // A server's refusal says more than another host's silence.
        let Some(refusal) = errors.iter().find(|error| error.code().is_some()) else {
            return Err(Error::database(Vec::from_iter(errors.iter().map(Error::reason)).join("; ")));
        };
        let denials = [SqlState::INVALID_PASSWORD, SqlState::INVALID_AUTHORIZATION_SPECIFICATION];
        if let Some(source) = &self.credentials
            && denials.iter().any(|denial| refusal.code() == Some(denial.code()))
        {
            source.note_denial();
        }
        Err(refusal.clone())
    }

    async fn connect_to(&self, host: &Host, credentials: Option<&Credentials>) -> Result<Connection, Error> {
        let mut config = host.config.clone();
        if let Some(credentials) = credentials {
            config.user(credentials.user()).password(credentials.password());
        } else if let Some(password) = config.get_password().is_none().then(|| self.password_from_file(host)).flatten()
        {
            config.password(password);
        }
        let open = async {
            Ok::<_, tokio_postgres::Error>(match self.tls.as_ref().filter(|_| !host.is_socket()) {
                Some(tls) => self.serve(config.connect(Tls::clone(tls)).await?),
                None => self.serve(config.connect(tokio_postgres::NoTls).await?),
            })
        };
        // The driver's errors do not say where it tried to connect.
        let at_host = |cause: &str| Error::database(format!("{}:{}: {cause}", host.name, host.port));
        match timeout(HANDSHAKE_TIMEOUT, open).await {
            Ok(Ok(connection)) => Ok(connection),
            Ok(Err(refusal)) if refusal.code().is_some() => Err(Error::from_driver(refusal)),
            Ok(Err(error)) => Err(at_host(&describe(&error))),
            Err(_) => Err(at_host("the server does not answer")),
        }
    }

    fn serve<T>(&self, (client, mut socket): (Client, tokio_postgres::Connection<Socket, T>)) -> Connection
    where
        T: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        let notifications = Arc::clone(&self.notifications);
        // When the socket fails, so does the client's next call.
        let task = tokio::spawn(async move {
            while let Some(Ok(message)) = poll_fn(|context| socket.poll_message(context)).await {
                let wanted = notifications.payload.get().map(String::as_str);
                if matches!(message, AsyncMessage::Notification(it) if Some(it.payload()) == wanted) {
                    notifications.arrived.notify_one();
                }
            }
        });
        Connection { client, opened_at: Instant::now(), _socket: AbortOnDropHandle::new(task) }
    }

    fn password_from_file(&self, host: &Host) -> Option<String> {
        let file = std::fs::read_to_string(self.password_file.as_ref()?).ok()?;
        let user = host.config.get_user().map(str::to_owned).or_else(|| std::env::var("USER").ok())?;
        let name = if host.is_socket() { "localhost" } else { &host.name };
        find_password(&file, [name, &host.port, host.config.get_dbname().unwrap_or(&user), &user])
    }
}

impl Host {
    fn all_of(mut keywords: Keywords, mode: Mode) -> Result<Vec<Self>, Error> {
        let [mut names, addresses, ports] = ["host", "hostaddr", "port"].map(|keyword| {
            keywords
                .take(keyword)
                .map_or_else(Vec::new, |list| list.split(',').map(|item| item.trim().to_owned()).collect())
        });
        let port_of = |index: usize| {
            // One port stands for all hosts.
            let port = ports.get(if ports.len() == 1 { 0 } else { index });
            port.map(String::as_str).filter(|port| !port.is_empty()).unwrap_or(DEFAULT_PORT)
        };
        if names.is_empty() {
            names.clone_from(&addresses);
        }
        if names.is_empty() {
            let has_socket = |directory: &&str| Path::new(directory).join(format!(".s.PGSQL.{}", port_of(0))).exists();
            names.extend(SOCKET_DIRECTORIES.into_iter().filter(has_socket).chain(["localhost"]).map(str::to_owned));
        }
        let host_at = |(index, name): (usize, String)| {
            let name = if name.is_empty() { "localhost".to_owned() } else { name };
            let mut keywords = keywords.clone();
            keywords.set_default("host", &name);
            keywords.set_default("port", port_of(index));
            if let Some(address) = addresses.get(index) {
                keywords.set_default("hostaddr", address);
            }
            let config = keywords.to_pairs().parse::<Config>();
            let config = config.map_err(|error| Error::url(error.source().unwrap_or(&error).to_string()))?;
            let mut host = Self { name, port: port_of(index).to_owned(), config };
            let needs_tls = mode >= Mode::Require && !host.is_socket();
            host.config.ssl_mode(if needs_tls { SslMode::Require } else { SslMode::Prefer });
            // Of several hosts this picks the primary. A standby has neither the log nor the store.
            host.config.target_session_attrs(TargetSessionAttrs::ReadWrite);
            Ok(host)
        };
        names.into_iter().enumerate().map(host_at).collect()
    }

    fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl TlsSettings {
    fn take_from(keywords: &mut Keywords) -> Result<Self, Error> {
        let mut take = |keyword, default: &str| {
            let default = || in_home(default).filter(|path| path.exists()).map(|path| path.display().to_string());
            keywords.take(keyword).or_else(default)
        };
        let roots = take("sslrootcert", ".postgresql/root.crt");
        let certificate = take("sslcert", ".postgresql/postgresql.crt");
        let key = take("sslkey", ".postgresql/postgresql.key");
        let uses_system = roots.as_deref() == Some("system");
        let written = keywords.take("sslmode").map(|mode| mode.to_ascii_lowercase().replace('_', "-"));
        let mode = match written.as_deref() {
            Some("disable") => Mode::Disable,
            // As in libpq: anyone can get a certificate from the system's authorities, so the name must be checked.
            None | Some("allow" | "prefer" | "require" | "verify-ca") if uses_system => Mode::VerifyFull,
            None | Some("allow" | "prefer") => Mode::Prefer,
            Some("require") if roots.is_none() => Mode::Require,
            Some("verify-ca") if roots.is_none() => {
                return Err(Error::url(
                    "sslmode=verify-ca needs sslrootcert, or it would take anyone's certificate from a public authority. \
                     Give that file, or use verify-full",
                ));
            }
            Some("require" | "verify-ca") => Mode::VerifyCa,
            Some("verify-full") => Mode::VerifyFull,
            Some(_) => {
                return Err(Error::url("sslmode must be disable, allow, prefer, require, verify-ca or verify-full"));
            }
        };
        Ok(Self {
            mode,
            root_certificates: roots.filter(|_| !uses_system),
            certificate,
            key,
            needs_latest_version: keywords
                .take("ssl_min_protocol_version")
                .is_some_and(|version| version.ends_with("1.3")),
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
