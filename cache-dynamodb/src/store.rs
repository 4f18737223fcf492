use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use aws_sdk_dynamodb::Client;
use cache_core::store::{PodClock, Snapshot, StoreError, Swap};
use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::OnceCell;

use crate::client;
use crate::items::Items;
use crate::table::Table;
use crate::url::{Error, Url};

/// An item may have 400 KB, with its key and the other attributes.
const MOST_BYTES: usize = 400_000;

const KEYS_IN_READ: usize = 100;
const REQUESTS_AT_ONCE: usize = 16;

/// An item takes 3,000 reads a second. At this pace, 100 pods make 2,000.
const POLL_INTERVAL: Duration = Duration::from_millis(50);

/// Lets a fleet share its cache through a DynamoDB table.
///
/// A table that is missing is made, with billing on demand and a TTL. One of your own needs a partition key that is a string, and no
/// sort key.
pub struct Store {
    url: Url,
    table: Table,
    client: OnceCell<Client>,
    items: OnceCell<Items>,
    clock: Arc<PodClock>,
}

impl Store {
    /// Takes the table's name, or `dynamodb://NAME?region=…&endpoint=…`. The rest comes from the SDK's usual sources, such as
    /// `AWS_REGION` and the pod's role. It connects only once a cache uses it.
    ///
    /// # Errors
    ///
    /// If that is neither a name nor such a URL.
    pub fn new(table: impl AsRef<str>) -> Result<Self, Error> {
        let url = Url::parse(table.as_ref())?;
        let table = Table { name: url.table.clone(), may_create: true, has_created: false.into() };
        Ok(Self { url, table, client: OnceCell::new(), items: OnceCell::new(), clock: Arc::default() })
    }

    /// As [`new`](Self::new), but it never makes the table. It is for a tool, whose URL may be mistyped.
    ///
    /// # Errors
    ///
    /// As [`new`](Self::new).
    pub fn existing(table: impl AsRef<str>) -> Result<Self, Error> {
        let mut store = Self::new(table)?;
        store.table.may_create = false;
        Ok(store)
    }

    /// Takes the credentials, the region and the endpoint from this client. The store does its own retrying.
    #[must_use]
    pub fn client(self, client: Client) -> Self {
        Self { client: client.into(), ..self }
    }

    async fn items(&self) -> Result<&Items, StoreError> {
        let open = || async {
            let client = self.client.get_or_try_init(|| client::from_environment(&self.url)).await?;
            self.table.open(client::adapted(client, Arc::clone(&self.clock)), Arc::clone(&self.clock)).await
        };
        self.items.get_or_try_init(|| Box::pin(open())).await
    }
}

impl cache_core::store::Store for Store {
    async fn read(&self, keys: &[String]) -> Result<Snapshot, StoreError> {
        let items = self.items().await?;
        let reads = Vec::from_iter(keys.chunks(KEYS_IN_READ).map(|keys| Box::pin(items.read(keys))));
        Ok(self.clock.snapshot(stream::iter(reads).buffered(REQUESTS_AT_ONCE).try_concat().await?))
    }

    async fn swap(&self, swaps: &[Swap]) -> Result<Vec<bool>, StoreError> {
        for swap in swaps {
            if let Swap::Insert { bytes, .. } | Swap::Replace { bytes, .. } = swap
                && bytes.len() > MOST_BYTES
            {
                return Err(StoreError::refused(format_args!("{} bytes are more than DynamoDB's 400 KB", bytes.len())));
            }
        }
        let items = self.items().await?;
        // The SDK's futures are large, so each is made only when its turn comes.
        let writes = stream::iter(0..swaps.len()).map(|index| Box::pin(items.swap(&swaps[index])));
        Ok(writes.buffered(REQUESTS_AT_ONCE).try_collect().await?)
    }

    fn poll_interval(&self) -> Duration {
        POLL_INTERVAL
    }
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("table", &self.table.name).finish_non_exhaustive()
    }
}
