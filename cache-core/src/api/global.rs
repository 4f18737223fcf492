//! Which cache the annotated functions that name none use.

use std::sync::OnceLock;

use super::cache::Cache;
use crate::engine::{in_cache_scope, scoped_cache};
use crate::error::Error;

static GLOBAL: OnceLock<Cache> = OnceLock::new();

impl Cache {
    /// The cache of `#[cached]` functions that name none: that of the enclosing
    /// [`scope`](Self::scope), else the installed one, else a default one.
    pub fn global() -> Self {
        Self::borrow_global(&mut None).clone()
    }

    /// Outside a scope it touches no reference count.
    #[inline]
    pub(crate) fn borrow_global(scoped: &mut Option<Self>) -> &Self {
        *scoped = scoped_cache().map(|engine| Self { engine });
        scoped.as_ref().unwrap_or_else(|| GLOBAL.get_or_init(Self::default))
    }

    /// Makes this [`Cache::global`].
    ///
    /// # Errors
    ///
    /// [`Error::AlreadyInstalled`] once a global cache has been installed or used.
    pub fn install(&self) -> Result<(), Error> {
        GLOBAL.set(self.clone()).map_err(|_| Error::AlreadyInstalled)
    }

    /// Makes this [`Cache::global`] inside `future`, so that parallel tests share no entries.
    ///
    /// The scope follows the loads and refreshes that start inside it. A task that you spawn needs
    /// a scope of its own.
    ///
    /// ```
    /// use cache_core::{Cache, cached};
    ///
    /// #[cached(ttl = "5m")]
    /// async fn title(id: u64) -> String {
    ///     format!("product {id}")
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// let cache = Cache::default();
    /// cache.scope(title(42)).await;
    /// assert_eq!((cache.stats().entries(), Cache::global().stats().entries()), (1, 0));
    /// # }
    /// ```
    pub fn scope<F: IntoFuture>(&self, future: F) -> impl Future<Output = F::Output> + use<F> {
        in_cache_scope(self.engine.clone(), future.into_future())
    }
}
