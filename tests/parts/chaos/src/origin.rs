//! What is behind the cache: a version for each key.

use std::sync::Arc;

use parking_lot::Mutex;
use redis::AsyncCommands;
use redis::aio::MultiplexedConnection;
use tokio_postgres::types::Type;
use tokio_postgres::{Client, NoTls};

#[derive(Clone)]
pub enum Origin {
    /// A Redis of its own, which no fault touches.
    Counters(MultiplexedConnection),
    /// The table that the [`writer`](crate::writer) changes.
    Table(Database),
}

/// A connection that is opened again after a restart.
#[derive(Clone)]
pub struct Database {
    url: Arc<str>,
    client: Arc<Mutex<Option<Arc<Client>>>>,
}

impl Origin {
    pub async fn version(&self, key: u8) -> anyhow::Result<u64> {
        match self {
            Self::Counters(counters) => Ok(counters.clone().get::<_, Option<u64>>(key).await?.unwrap_or(0)),
            Self::Table(database) => {
                let client = database.client().await?;
                let key = i32::from(key);
                let row =
                    client.query_typed_one("SELECT version FROM rows WHERE key = $1", &[(&key, Type::INT4)]).await?;
                Ok(row.get::<_, i64>(0).try_into()?)
            }
        }
    }
}

impl Database {
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), client: Arc::default() }
    }

    pub async fn client(&self) -> Result<Arc<Client>, tokio_postgres::Error> {
        if let Some(client) = self.client.lock().clone().filter(|client| !client.is_closed()) {
            return Ok(client);
        }
        let (client, socket) = tokio_postgres::connect(&self.url, NoTls).await?;
        tokio::spawn(socket);
        Ok(Arc::clone(self.client.lock().insert(Arc::new(client))))
    }
}
