//! A few connections, which are opened when they are needed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore, SemaphorePermit};
use tokio::time::timeout;
use tokio_postgres::Client;
use tokio_postgres::error::SqlState;

use super::server::{Connection, Server};
use crate::error::Error;

/// After a failover the host's name may lead to another server, while the old one still answers.
const MAX_AGE: Duration = Duration::from_secs(60);

/// How long a call waits for one of the open connections, when the server allows no more.
const LONGEST_WAIT_AT_LIMIT: Duration = Duration::from_secs(1);

pub(crate) struct Pool {
    pub server: Server,
    /// Runs first on each connection.
    setup: Option<&'static str>,
    idle: Mutex<Vec<Connection>>,
    returned: Notify,
    permits: Semaphore,
}

/// A connection that is closed unless it is given back. So one whose call failed, or was dropped, is never used again.
pub(crate) struct Borrowed<'a> {
    pool: &'a Pool,
    connection: Connection,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(server: Server, size: usize, setup: Option<&'static str>) -> Self {
        Self { server, setup, idle: Mutex::default(), returned: Notify::new(), permits: Semaphore::new(size) }
    }

    pub fn resized(self, size: usize) -> Self {
        Self::new(self.server, size, self.setup)
    }

    pub async fn borrow(&self) -> Result<Borrowed<'_>, Error> {
        let permit = self.permits.acquire().await.expect("the semaphore is never closed");
        let connection = match self.take_idle() {
            Some(connection) => connection,
            None => match self.open().await {
                Err(error) if error.code() == Some(SqlState::TOO_MANY_CONNECTIONS.code()) => {
                    timeout(LONGEST_WAIT_AT_LIMIT, self.wait_for_idle()).await.map_err(|_| error)?
                }
                opened => opened?,
            },
        };
        Ok(Borrowed { pool: self, connection, _permit: permit })
    }

    async fn wait_for_idle(&self) -> Connection {
        loop {
            let returned = self.returned.notified();
            match self.take_idle() {
                Some(connection) => return connection,
                None => returned.await,
            }
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|connection| !connection.client.is_closed() && connection.opened_at.elapsed() < MAX_AGE);
        idle.pop()
    }

    async fn open(&self) -> Result<Connection, Error> {
        let connection = self.server.connect().await?;
        if let Some(setup) = self.setup {
            connection.client.batch_execute(setup).await.map_err(Error::from_driver)?;
        }
        Ok(connection)
    }
}

impl Borrowed<'_> {
    pub fn client(&self) -> &Client {
        &self.connection.client
    }

    /// Passes a call's result on, and keeps the connection if that is no error.
    pub fn finish<T>(self, result: Result<T, tokio_postgres::Error>) -> Result<T, Error> {
        if result.is_ok() {
            self.pool.idle.lock().push(self.connection);
            self.pool.returned.notify_one();
        }
        result.map_err(Error::from_driver)
    }
}
