//! Invalidation from the database's own log of writes. `sql/follow.sql` is the other half.

mod driver;
mod log;
mod position;
mod schema;

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use cache_core::feed::{self, Follower};
use cache_core::store::CredentialSource;
use cache_core::{Cache, Credentials};

pub use self::driver::{Driver, Row};
use self::log::Log;
pub use self::schema::{FOLLOW_SQL, install, install_with};
use crate::connection::{Pool, Server};
use crate::error::Error;

/// One to relay, one to check the pod's lag, and one to check the tables. Each opens only while the others are busy.
const CONNECTIONS: usize = 3;

/// Makes every write to a watched table invalidate this cache, until that is shut down or dropped.
///
/// Every pod calls it once, before it serves. The URL must lead to the primary, directly or through PgBouncer.
///
/// # Errors
///
/// When it is awaited: if the database cannot be reached, or lacks the schema or a right. [`Error::sql`] then
/// has the SQL to run. Also if the pod gets no position in the log within 10 s. It is then not ready, and goes on trying.
/// Once it has succeeded, the pod reconnects by itself.
pub fn follow(cache: &Cache, url: impl AsRef<str>) -> Follow {
    Follow { cache: cache.clone(), url: url.as_ref().to_owned(), options: feed::Options::default(), credentials: None }
}

/// The settings of [`follow`]. Await it to begin.
#[must_use = "nothing is followed until this is awaited"]
pub struct Follow {
    cache: Cache,
    url: String,
    options: feed::Options,
    credentials: Option<CredentialSource>,
}

impl Follow {
    /// A pod that is further behind than this stops serving the entries that have tags. It loads them
    /// itself, and keeps each for this long. At least 200 ms.
    ///
    /// Without this it does so after 10 s, but still gives the old value if the load fails or takes over 1 s.
    pub fn max_lag(self, max_lag: Duration) -> Self {
        Self { options: self.options.max_lag(max_lag), ..self }
    }

    /// Takes the role and its password from a provider, in place of the URL's. It is for IAM tokens, and for passwords
    /// that are rotated.
    ///
    /// The provider runs on a thread and runtime of its own. It is called at once, then halfway through each
    /// result's validity, and whenever the server denies access. Its error is logged, and it is called again.
    pub fn credentials<F, E>(self, provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self { credentials: Some(CredentialSource::new(provider)), ..self }
    }

    async fn begin(self) -> Result<Changes, Error> {
        let mut server = Server::parse(&self.url)?;
        server.credentials = self.credentials;
        let first = server.connect().await?;
        follow_with(&self.cache, first, Pool::new(server, CONNECTIONS, Vec::new()), self.options).await.map(Changes)
    }
}

/// As [`follow`]. `first` is used on the caller's runtime, and `later` only on the cache's own.
pub async fn follow_with(
    cache: &Cache,
    first: impl Driver,
    later: impl Driver,
    options: feed::Options,
) -> Result<Follower, Error> {
    let identity = schema::check(&first).await?;
    drop(first);
    let follower = feed::follow(cache, Log::new(later, identity), options)?;
    // A pod that starts has no write for the others to see.
    cache_core::Confirm::Store.scope(follower.catch_up()).await?;
    Ok(follower)
}

impl IntoFuture for Follow {
    type Output = Result<Changes, Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(self.begin())
    }
}

/// Shows no URL, since one may hold a password.
impl fmt::Debug for Follow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Follow").field("options", &self.options).finish_non_exhaustive()
    }
}

/// A followed database, from [`follow`]. The cache goes on following when this is dropped.
#[derive(Clone, Debug)]
pub struct Changes(Follower);

impl Changes {
    /// Returns once every pod that can reach the store has applied all that was committed before the call. Without a
    /// store, while that is down, or with [`Confirm::Store`](cache_core::Confirm::Store), it waits for this pod alone.
    ///
    /// # Errors
    ///
    /// [`cache_core::Error::Behind`] if that takes more than 10 s, or the cache is shut down.
    pub async fn catch_up(&self) -> Result<(), cache_core::Error> {
        self.0.catch_up().await
    }
}
