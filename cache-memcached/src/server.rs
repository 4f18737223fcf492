//! One server, and a few connections to it.

use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant, SystemTime};

use cache_core::store::{PodClock, StoreError};
use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use crate::connection::{Commands, Connection, Reply, Stream};
use crate::url::{Error, Url};

const CONNECTIONS: usize = 8;

/// The host's name may lead to another server by now, while the old one still answers.
const MAX_AGE: Duration = Duration::from_secs(60);

/// What Memcached allows by default.
const DEFAULT_ITEM_BYTES: u64 = 1 << 20;

/// Room in an item for its header and its key.
const ITEM_OVERHEAD: u64 = 400;

/// No namespace is empty, so none has this key.
const IDENTITY_KEY: &str = "#1:server";
const KEPT_IDENTITIES: usize = 64;

struct Pooled {
    connection: Connection,
    opened_at: Instant,
    /// That of the server, when this connection last asked.
    identity: Option<u32>,
}

pub(crate) struct Server {
    pub host: String,
    pub port: u16,
    login: Option<String>,
    #[cfg(feature = "tls-no-provider")]
    tls: Option<tokio_rustls::TlsConnector>,
    /// Only the first server sets the pod's clock.
    clock: Option<Arc<PodClock>>,
    idle: Mutex<Vec<Pooled>>,
    permits: Semaphore,
    item_bytes: AtomicU64,
    /// Whether its last call has not succeeded, or there has been none.
    is_in_doubt: AtomicBool,
    /// Those that its connections have found, the latest last.
    identities: Mutex<Vec<u32>>,
    is_several: AtomicBool,
}

impl Server {
    pub fn new(url: &Url, (host, port): (String, u16), clock: Option<Arc<PodClock>>) -> Result<Self, Error> {
        if url.has_tls && !cfg!(feature = "tls-no-provider") {
            return Err(Error("TLS needs the feature `tls` of cache-memcached".into()));
        }
        Ok(Self {
            host,
            port,
            login: url.login.clone(),
            #[cfg(feature = "tls-no-provider")]
            tls: url.has_tls.then(|| crate::tls::connector(url.root_certificates.as_deref())).transpose()?,
            clock,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
            item_bytes: AtomicU64::new(DEFAULT_ITEM_BYTES),
            is_in_doubt: AtomicBool::new(true),
            identities: Mutex::default(),
            is_several: AtomicBool::new(false),
        })
    }

    /// A longer one would not only fail, but delete the item that is there.
    pub fn most_value_bytes(&self) -> u64 {
        self.item_bytes.load(Relaxed).saturating_sub(ITEM_OVERHEAD)
    }

    /// Fails if the server is still down. It sends nothing to one that is well.
    pub async fn check(&self) -> Result<(), StoreError> {
        if self.is_in_doubt.load(Relaxed) { self.run(&nothing()).await.map(drop) } else { Ok(()) }
    }

    pub async fn run(&self, commands: &Commands) -> Result<Vec<Reply>, StoreError> {
        self.with(async |connection| connection.run(commands).await).await
    }

    pub async fn set_clock(&self) -> Result<(), StoreError> {
        self.with(async |connection| self.read_time(connection).await).await
    }

    async fn with<T>(&self, call: impl AsyncFnOnce(&mut Connection) -> io::Result<T>) -> Result<T, StoreError> {
        let _permit = self.permits.acquire().await.expect("the semaphore is never closed");
        // A call is dropped when the server is silent for too long.
        let doubt = scopeguard::guard((), |()| self.is_in_doubt.store(true, Relaxed));
        let idle = self.idle.lock().pop().filter(|idle| idle.opened_at.elapsed() < MAX_AGE);
        let attempt = async {
            self.check_is_one()?;
            let mut pooled = match idle {
                Some(idle) => idle,
                None => self.connect().await?,
            };
            // Another connection has found a new identity since. If this one still finds the old, they lead to two servers.
            if pooled.identity != self.identities.lock().last().copied() {
                pooled.identity = self.identify(&mut pooled.connection).await?;
            }
            let answer = call(&mut pooled.connection).await?;
            self.idle.lock().push(pooled);
            Ok(answer)
        };
        let answer = attempt.await.map_err(|error: io::Error| {
            // After a restart the others are dead too.
            self.idle.lock().clear();
            let reason = format!("Memcached at {}:{}: {error}", self.host, self.port);
            if error.kind() == ErrorKind::InvalidData { StoreError::denied(reason) } else { StoreError::outage(reason) }
        })?;
        scopeguard::ScopeGuard::into_inner(doubt);
        self.is_in_doubt.store(false, Relaxed);
        Ok(answer)
    }

    async fn connect(&self) -> io::Result<Pooled> {
        let socket = TcpStream::connect((self.host.as_str(), self.port)).await?;
        socket.set_nodelay(true)?;
        let mut connection = Connection::new(self.secure(socket).await?);
        if let Some(login) = &self.login {
            let mut commands = Commands::default();
            commands.add(&format!("set login 0 -1 {}", login.len()), Some(login.as_bytes()));
            connection.run(&commands).await?;
        }
        connection.run(&nothing()).await?;
        let identity = self.identify(&mut connection).await?;
        let settings = connection.stats("stats settings").await?;
        self.item_bytes.store(settings.get("item_size_max").copied().unwrap_or(DEFAULT_ITEM_BYTES), Relaxed);
        self.read_time(&mut connection).await?;
        Ok(Pooled { connection, opened_at: Instant::now(), identity })
    }

    /// A server keeps a random number. A restart or an eviction gives it a new one, so only another server brings back an old one.
    async fn identify(&self, connection: &mut Connection) -> io::Result<Option<u32>> {
        let mut commands = Commands::default();
        commands.add(&format!("ms {IDENTITY_KEY} 0 T0 F{} ME", fastrand::u32(..)), Some(b""));
        commands.add(&format!("mg {IDENTITY_KEY} f"), None);
        let identity = connection.run(&commands).await?.pop().filter(|reply| reply.is_success).map(|reply| reply.flags);
        if let Some(flags) = identity {
            let mut identities = self.identities.lock();
            if identities.last() != Some(&flags) {
                self.is_several.fetch_or(identities.contains(&flags), Relaxed);
                identities.push(flags);
            }
            if identities.len() > KEPT_IDENTITIES {
                identities.remove(0);
            }
        }
        self.check_is_one().map(|()| identity)
    }

    fn check_is_one(&self) -> io::Result<()> {
        let reason =
            "this address leads to several servers, which would miss each other's invalidations. List each in the URL";
        if self.is_several.load(Relaxed) { Err(io::Error::new(ErrorKind::InvalidData, reason)) } else { Ok(()) }
    }

    async fn secure(&self, socket: TcpStream) -> io::Result<Box<dyn Stream>> {
        #[cfg(feature = "tls-no-provider")]
        if let Some(tls) = &self.tls {
            let name = self.host.clone().try_into().map_err(|error| io::Error::new(ErrorKind::InvalidData, error))?;
            return Ok(Box::new(tls.connect(name, socket).await?));
        }
        Ok(Box::new(socket))
    }

    async fn read_time(&self, connection: &mut Connection) -> io::Result<()> {
        if let Some(clock) = &self.clock
            && let Some(seconds) = connection.stats("stats").await?.get("time")
            && let Some(time) = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(*seconds))
        {
            clock.correct(time);
        }
        Ok(())
    }
}

fn nothing() -> Commands {
    let mut commands = Commands::default();
    // One would be shorter than the header that a server with TLS waits for, before it hangs up.
    for _ in 0..2 {
        commands.add("mn", None);
    }
    commands
}
