//! What following asks of a driver. `cache-sqlx` brings its own, so that it connects as its pool does.

use tokio_postgres::{Client, SimpleQueryMessage};

use crate::connection::{Connection, Pool};
use crate::error::Error;

/// The text of each column. That of a NULL is empty.
pub type Row = Vec<String>;

/// Connections to the primary.
pub trait Driver: Send + Sync + 'static {
    /// Sends statements in one round trip, and returns the rows of them all.
    fn run(&self, sql: &str) -> impl Future<Output = Result<Vec<Row>, Error>> + Send;

    /// As [`Feed::address`](cache_core::feed::Feed::address).
    fn address(&self) -> Option<&str> {
        None
    }
}

impl Driver for Connection {
    async fn run(&self, sql: &str) -> Result<Vec<Row>, Error> {
        rows_of(&self.client, sql).await.map_err(Error::from_driver)
    }
}

impl Driver for Pool {
    async fn run(&self, sql: &str) -> Result<Vec<Row>, Error> {
        let connection = self.borrow().await?;
        let rows = rows_of(connection.client(), sql).await;
        connection.finish(rows)
    }
}

async fn rows_of(client: &Client, sql: &str) -> Result<Vec<Row>, tokio_postgres::Error> {
    let as_row = |message| match message {
        SimpleQueryMessage::Row(row) => {
            Some((0..row.len()).map(|index| row.get(index).unwrap_or_default().to_owned()).collect())
        }
        _ => None,
    };
    Ok(client.simple_query(sql).await?.into_iter().filter_map(as_row).collect())
}

/// For a statement that gives one row.
pub(super) async fn one_row<const N: usize>(driver: &impl Driver, sql: &str) -> Result<[String; N], Error> {
    let row = driver.run(sql).await?.pop().and_then(|row| row.try_into().ok());
    row.ok_or_else(|| Error::database("a query gave no row"))
}
