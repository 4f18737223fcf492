//! Credentials that come from the user's provider, and are renewed before they expire.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::sync::{Notify, watch};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use crate::observe::Throttle;
use crate::runtime::{Driver, Tasks};
use crate::time::{duration, millis};

const DEFAULT_VALIDITY: Duration = Duration::from_secs(600);
const PROVIDER_TIMEOUT: Duration = Duration::from_secs(10);

/// The shortest time between two calls of the provider, however many connections are denied.
const SHORTEST_PAUSE: Duration = Duration::from_millis(500);

/// A user and a password or token, from a provider such as the builder's `redis_credentials` takes.
#[derive(Clone, PartialEq, Eq)]
#[must_use]
pub struct Credentials {
    pub(super) user: String,
    pub(super) password: String,
    validity: Duration,
}

impl Credentials {
    /// A Redis with only a password calls its user `default`.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into(), validity: DEFAULT_VALIDITY }
    }

    /// The user or the role.
    pub fn user(&self) -> &str {
        &self.user
    }

    /// The password or the token.
    pub fn password(&self) -> &str {
        &self.password
    }

    /// How much longer they are good for: 10 minutes by default. The provider is asked again after half of that.
    pub fn valid_for(self, validity: Duration) -> Self {
        Self { validity: duration(millis(validity)), ..self }
    }
}

/// Shows no password.
impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Gives credentials, or the text of its error.
pub(crate) type Provider = Arc<dyn Fn() -> BoxFuture<'static, Result<Credentials, String>> + Send + Sync>;

pub(crate) fn erase<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Provider
where
    F: Future<Output = Result<Credentials, E>> + Send + 'static,
    E: fmt::Display,
{
    Arc::new(move || {
        let credentials = provider();
        Box::pin(async { credentials.await.map_err(|error| format!("{error:#}")) })
    })
}

/// Keeps a provider's credentials fresh, for a store or a feed, until it is dropped.
///
/// The provider runs on a thread and runtime of its own. It is called when credentials are first asked for, then halfway
/// through each result's validity, and after each denial. Its error is logged, and it is called again.
pub struct CredentialSource {
    provider: Provider,
    feed: Arc<CredentialFeed>,
    tasks: OnceLock<Option<Tasks>>,
}

impl CredentialSource {
    /// It does not call the provider yet.
    pub fn new<F, E>(provider: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Credentials, E>> + Send + 'static,
        E: fmt::Display,
    {
        Self { provider: erase(provider), feed: Arc::default(), tasks: OnceLock::new() }
    }

    /// Waits until the provider has answered or failed once. `None` if it has never given any.
    pub async fn latest(&self) -> Option<Credentials> {
        let start = || {
            let tasks = Tasks::new(Driver::thread().ok()?);
            tasks.spawn_until_stopped(Arc::clone(&self.feed).keep_fresh(Arc::clone(&self.provider)));
            Some(tasks)
        };
        self.tasks.get_or_init(start).as_ref()?;
        self.feed.has_any().await.then(|| self.feed.latest())?
    }

    /// Call it when the server has refused them. The provider is then asked at once.
    pub fn note_denial(&self) {
        self.feed.note_denial();
    }
}

impl Drop for CredentialSource {
    fn drop(&mut self) {
        if let Some(Some(tasks)) = self.tasks.get() {
            tasks.stop.cancel();
        }
    }
}

impl fmt::Debug for CredentialSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CredentialSource").finish_non_exhaustive()
    }
}

/// The provider's latest credentials.
#[derive(Default)]
pub(crate) struct CredentialFeed {
    latest: watch::Sender<Option<Credentials>>,
    were_denied: Notify,
    first_answer: CancellationToken,
}

impl CredentialFeed {
    pub fn latest(&self) -> Option<Credentials> {
        self.latest.borrow().clone()
    }

    /// Waits until the provider has answered or failed once.
    pub async fn has_any(&self) -> bool {
        self.first_answer.cancelled().await;
        self.latest.borrow().is_some()
    }

    #[cfg(feature = "redis")]
    pub fn subscribe(&self) -> watch::Receiver<Option<Credentials>> {
        self.latest.subscribe()
    }

    /// The password may have been rotated, so the provider is asked at once.
    pub fn note_denial(&self) {
        self.were_denied.notify_one();
    }

    /// The provider is the user's code, so this must not run on the driver.
    pub async fn keep_fresh(self: Arc<Self>, provider: Provider) {
        let warnings = Throttle::default();
        loop {
            let pause = match ask(&provider).await {
                Ok(credentials) => self.replace(credentials),
                Err(reason) => {
                    if warnings.is_due() {
                        let reason = self.latest().map_or(reason.clone(), |latest| redact(&reason, &latest.password));
                        tracing::warn!(reason, "the provider gave no credentials, and is asked again");
                    }
                    2 * SHORTEST_PAUSE
                }
            };
            self.first_answer.cancel();
            sleep(SHORTEST_PAUSE).await;
            _ = timeout(pause.saturating_sub(SHORTEST_PAUSE), self.were_denied.notified()).await;
        }
    }

    /// Returns the time until the next renewal.
    fn replace(&self, new: Credentials) -> Duration {
        let pause = new.validity / 2;
        self.latest.send_if_modified(|latest| {
            let is_same = latest.as_ref().is_some_and(|old| old.user == new.user && old.password == new.password);
            *latest = Some(new);
            !is_same
        });
        pause
    }
}

async fn ask(provider: &Provider) -> Result<Credentials, String> {
    let call = AssertUnwindSafe(async { provider().await }).catch_unwind();
    match timeout(PROVIDER_TIMEOUT, call).await {
        Ok(Ok(result)) => result,
        Ok(Err(_panic)) => Err("it panicked".to_owned()),
        Err(_) => Err("it gave no answer in 10 s".to_owned()),
    }
}

/// A server that does not know a command quotes its arguments, cut short if they are long.
pub(super) fn redact(text: &str, password: &str) -> String {
    let text = text.split("with args beginning with").next().unwrap_or_default();
    if password.is_empty() { text.to_owned() } else { text.replace(password, "***") }
}
