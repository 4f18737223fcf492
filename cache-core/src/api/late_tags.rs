//! Tags that a load finds out for itself.

use std::fmt;
use std::future::poll_fn;
use std::pin::pin;

use tokio::task::JoinHandle;

use crate::engine::{CarriedContext, add_late_tags};
use crate::invalidation::{Tag, Tags};

/// Gives a tag to the entry that is being loaded. Outside a load it does nothing.
///
/// Call it anywhere inside a cached function, a loader or a layer's handler, before or after the read
/// that it describes. If the tag was invalidated at any time since the load began, the value is not
/// stored. In a batch's loader the tag goes to every key. To call it in another task, start that with [`spawn`].
///
/// Values that are already stored lack a tag that you add. If you add it in the cached function's own body, the cache
/// notices the change. If you add it elsewhere, or the function has a `version`, raise the version.
///
/// ```
/// use cache_core::{Cache, cached, depends_on};
/// # async fn query(_: &str) -> (u64, String) { (7, "by Ada".into()) }
///
/// #[cached(ttl = "1h", tags("article:{slug}"))]
/// async fn byline(slug: &str) -> String {
///     let (author_id, byline) = query(slug).await;
///     depends_on(format!("user:{author_id}"));
///     byline
/// }
///
/// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
/// byline("hello").await;
/// // The next call loads again.
/// Cache::global().invalidate_tag("user:7").await?;
/// # Ok(()) }
/// ```
pub fn depends_on(tag: impl Tag) {
    add_late_tags(|| Tags::default().with(tag));
}

/// Makes the entry that is being loaded depend on every write to these tables. Outside a load it does nothing.
///
/// It is coarser than a tag for each row, and cannot be misspelt: if the cache does not follow the database, or a table
/// is not watched, the entry is not cached, and the log says how to mend that. A name may have its schema.
pub fn depends_on_tables(tables: impl IntoIterator<Item: AsRef<str>>) {
    add_late_tags(|| Tags::default().with_tables(tables));
}

/// Like `tokio::spawn`, for a task that is part of the present load. Outside a load it is the same.
///
/// The cache cannot see into a task from `tokio::spawn`, so an entry would not depend on the cached calls and the
/// [`depends_on`] tags in there. The load must wait for the task. An enclosing [`Cache::scope`](crate::Cache::scope)
/// is carried too.
///
/// ```
/// use cache_core::{Cache, cached};
///
/// #[cached(ttl = "1h", tags("orders"))]
/// async fn total() -> u64 {
///     42
/// }
///
/// #[cached(ttl = "1h", name = "report")]
/// async fn report() -> std::io::Result<String> {
///     Ok(format!("{} orders", cache_core::spawn(total()).await?))
/// }
///
/// # #[tokio::main] async fn main() -> anyhow::Result<()> {
/// report().await?;
/// Cache::global().invalidate_tag("orders").await?;
/// report().await?;
/// assert_eq!(Cache::global().stats().of("report").loads_started, 2);
/// # Ok(()) }
/// ```
///
/// # Panics
///
/// Outside a tokio runtime.
#[track_caller]
pub fn spawn<F: Future<Output: Send> + Send + 'static>(future: F) -> JoinHandle<F::Output> {
    tokio::spawn(LoadContext::current().scope(future))
}

/// Carries the present load into another task or thread, where [`spawn`] does not fit.
///
/// Code that runs in its scope is part of the load: [`depends_on`] tags the load's entry, and so do
/// cached calls. The load must wait for that code, since a tag that comes after its end
/// is ignored. An enclosing [`Cache::scope`](crate::Cache::scope) is carried too.
///
/// ```
/// use cache_core::{LoadContext, cached, depends_on};
///
/// #[cached(ttl = "1h")]
/// async fn report(id: u64) -> std::io::Result<String> {
///     let totals = tokio::spawn(LoadContext::current().scope(async {
///         depends_on("orders");
///         42
///     }));
///     let load = LoadContext::current();
///     let chart = tokio::task::spawn_blocking(move || load.sync_scope(|| depends_on("theme")));
///     chart.await?;
///     Ok(format!("report {id}: {}", totals.await?))
/// }
/// # #[tokio::main] async fn main() { report(1).await.unwrap(); }
/// ```
#[derive(Clone)]
#[must_use]
pub struct LoadContext(CarriedContext);

impl LoadContext {
    /// The load that is running here. Outside a load, its scopes add no tag to anything.
    pub fn current() -> Self {
        Self(CarriedContext::current())
    }

    /// Runs a future as part of the load.
    pub fn scope<F: IntoFuture>(self, future: F) -> impl Future<Output = F::Output> {
        let future = future.into_future();
        async move {
            let mut future = pin!(future);
            poll_fn(|context| self.0.enter(|| future.as_mut().poll(context))).await
        }
    }

    /// Runs a closure as part of the load.
    pub fn sync_scope<R>(&self, run: impl FnOnce() -> R) -> R {
        self.0.enter(run)
    }
}

impl fmt::Debug for LoadContext {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LoadContext").finish_non_exhaustive()
    }
}
