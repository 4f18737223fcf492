//! A few connections, which are opened when they are needed, and while the server has room.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::{Instant, timeout};
use tokio_postgres::error::SqlState;
use tokio_postgres::{Client, SimpleQueryMessage};

use super::server::{Connection, Server};
use crate::error::Error;

/// After a failover the host's name may lead to another server, while the old one still answers.
const MAX_AGE: Duration = Duration::from_secs(60);

/// Every connection but one is closed when it has been idle for this long.
const IDLE_TIMEOUT: Duration = Duration::from_secs(2);

/// The last quarter of the server's connections is left to the service.
const HAS_ROOM_SQL: &str =
    "SELECT sum(numbackends) * 4 <= current_setting('max_connections')::integer * 3 FROM pg_catalog.pg_stat_database";

/// After it has found the server crowded, the pool makes do with one connection for this long.
const GIVING_WAY: Duration = Duration::from_secs(5);

/// A call that waits for a connection looks this often whether that has been closed.
const GLANCE: Duration = Duration::from_millis(50);

pub(crate) struct Pool {
    pub server: Server,
    /// These run first on each connection.
    pub setup: Vec<&'static str>,
    /// The one that was used last is at the end.
    idle: Mutex<Vec<(Pooled, Instant)>>,
    returned: Notify,
    size: u32,
    permits: Semaphore,
    /// Each connection has a clone, from the moment that it is asked for.
    census: Arc<()>,
    /// Held while a connection is being opened, so that a burst does not take many at once.
    opening: Semaphore,
    gives_way_until: Mutex<Instant>,
}

struct Pooled {
    connection: Connection,
    _counted: Arc<()>,
}

/// A connection that is closed unless it is given back. So one whose call failed, or was dropped, is never used again.
pub(crate) struct Borrowed<'a> {
    pool: &'a Pool,
    pooled: Pooled,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(server: Server, size: usize, setup: Vec<&'static str>) -> Self {
        let size = size.min(u16::MAX.into());
        Self {
            server,
            setup,
            idle: Mutex::default(),
            returned: Notify::new(),
            size: size as u32,
            permits: Semaphore::new(size),
            census: Arc::default(),
            opening: Semaphore::new(1),
            gives_way_until: Mutex::new(Instant::now()),
        }
    }

    pub fn resized(self, size: usize) -> Self {
        Self::new(self.server, size, self.setup)
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>, Error> {
        // With one connection, the calls take turns in the semaphore's fair order.
        let permits = if self.gives_way() { self.size } else { 1 };
        let permit = self.permits.acquire_many(permits).await.expect("the semaphore is never closed");
        loop {
            let returned = self.returned.notified();
            let pooled = match self.take_idle() {
                None => self.open().await?,
                idle => idle,
            };
            match pooled {
                Some(pooled) => return Ok(Borrowed { pool: self, pooled, _permit: permit }),
                None => _ = timeout(GLANCE, returned).await,
            }
        }
    }

    fn take_idle(&self) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        idle.retain(|(it, _)| !it.connection.client.is_closed() && it.connection.opened_at.elapsed() < MAX_AGE);
        let (last, _) = idle.pop()?;
        idle.retain(|(_, since)| since.elapsed() < IDLE_TIMEOUT);
        Some(last)
    }

    fn connections(&self) -> usize {
        Arc::strong_count(&self.census) - 1
    }

    fn gives_way(&self) -> bool {
        Instant::now() < *self.gives_way_until.lock()
    }

    /// `None` if the call is to wait for a connection that the pool has.
    async fn open(&self) -> Result<Option<Pooled>, Error> {
        let is_extra = self.connections() > 0;
        let Some(_opening) = self.opening.try_acquire().ok().filter(|_| !(is_extra && self.gives_way())) else {
            return Ok(None);
        };
        let counted = Arc::clone(&self.census);
        let connection = match self.server.connect().await {
            Ok(connection) if !is_extra || has_room(&connection.client).await? => connection,
            Err(error) if !is_extra || error.code() != Some(SqlState::TOO_MANY_CONNECTIONS.code()) => {
                return Err(error);
            }
            _ => {
                *self.gives_way_until.lock() = Instant::now() + GIVING_WAY;
                return Ok(None);
            }
        };
        for setup in &self.setup {
            connection.client.batch_execute(setup).await.map_err(Error::from_driver)?;
        }
        Ok(Some(Pooled { connection, _counted: counted }))
    }
}

async fn has_room(client: &Client) -> Result<bool, Error> {
    let messages = client.simple_query(HAS_ROOM_SQL).await.map_err(Error::from_driver)?;
    Ok(messages.iter().any(|message| matches!(message, SimpleQueryMessage::Row(row) if row.get(0) == Some("t"))))
}

impl Borrowed<'_> {
    pub fn client(&self) -> &Client {
        &self.pooled.connection.client
    }

    /// Passes a call's result on, and keeps the connection if that is no error.
    pub fn finish<T>(self, result: Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        let pool = self.pool;
        if result.is_ok() && !(pool.gives_way() && pool.connections() > 1) {
            pool.idle.lock().push((self.pooled, Instant::now()));
            pool.returned.notify_one();
        }
        result.map_err(Error::from_driver)
    }
}
