//! Which cache the annotated functions that name none use.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use futures_util::future::BoxFuture;

use crate::{Cache, Error};

static GLOBAL: OnceLock<Cache> = OnceLock::new();

/// Spares a program that makes no scope the task-local. A scope's own future comes after the write.
static HAS_SCOPES: AtomicBool = AtomicBool::new(false);

tokio::task_local! {
    static SCOPE: Cache;
}

impl Cache {
    /// The cache of `#[cached]` functions that name none: that of the enclosing
    /// [`scope`](Self::scope), else the installed one, else a default one.
    pub fn global() -> Self {
        Self::borrow_global(&mut None).clone()
    }

    /// Outside a scope it touches no reference count.
    #[inline]
    pub(crate) fn borrow_global(scoped: &mut Option<Self>) -> &Self {
        *scoped = current();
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
        HAS_SCOPES.store(true, Relaxed);
        SCOPE.scope(self.clone(), future.into_future())
    }

    #[doc(hidden)]
    pub fn __in_scope<R>(&self, run: impl FnOnce() -> R) -> R {
        HAS_SCOPES.store(true, Relaxed);
        SCOPE.sync_scope(self.clone(), run)
    }
}

#[inline]
pub(crate) fn current() -> Option<Cache> {
    if HAS_SCOPES.load(Relaxed) { SCOPE.try_with(Cache::clone).ok() } else { None }
}

/// Carries the scope, if there is one, to wherever `future` runs.
pub(crate) fn carry<'a, T>(future: impl Future<Output = T> + Send + 'a) -> BoxFuture<'a, T> {
    match current() {
        Some(cache) => Box::pin(SCOPE.scope(cache, future)),
        None => Box::pin(future),
    }
}
