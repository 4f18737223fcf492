//! How far an invalidation must have got before it returns.

tokio::task_local! {
    static CHOSEN: Option<Confirm>;
}

/// When an invalidation, a mark, a `set` or a `catch_up` returns. Choose it for a cache with
/// [`CacheBuilder::confirm`](crate::CacheBuilder::confirm), or for one call with [`scope`](Self::scope).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Confirm {
    /// Once no pod that can reach the store would serve the older value. A pod that does not answer holds up the writes
    /// of at most 3 s, and is then no longer waited for.
    #[default]
    Fleet,
    /// Once the store has it. Other pods follow a moment later, so a read that comes at once may get the older value.
    /// It is for very large fleets, and for writes that nobody waits to see.
    Store,
}

impl Confirm {
    /// Runs `future` with this choice for every cache, in place of each cache's own.
    ///
    /// ```
    /// use cache_core::{Cache, Confirm};
    ///
    /// # #[tokio::main] async fn main() -> Result<(), cache_core::Error> {
    /// # let cache = Cache::default();
    /// Confirm::Store.scope(cache.invalidate_tag("view-counts")).await?;
    /// # Ok(()) }
    /// ```
    pub fn scope<F: Future>(self, future: F) -> impl Future<Output = F::Output> {
        CHOSEN.scope(Some(self), future)
    }

    /// The choice of the scope that this is called in.
    pub(crate) fn chosen() -> Option<Self> {
        CHOSEN.try_with(|chosen| *chosen).ok().flatten()
    }

    /// Gives that choice to a future that is to run on another task.
    pub(crate) fn carry<F: Future>(future: F) -> impl Future<Output = F::Output> {
        CHOSEN.scope(Self::chosen(), future)
    }
}
