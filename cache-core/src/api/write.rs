//! The plain form of `#[invalidates]`.

use std::sync::Arc;

use super::cache::Cache;
use super::write_task::{Written, run_write};
use crate::invalidation::{Tag, digest_of};
use crate::key::Digest;
use crate::value::wrong_type;

impl Cache {
    /// Runs `write` to its end, and then invalidates the tags. This is the plain form of
    /// [`invalidates`](crate::invalidates), which has the details.
    ///
    /// ```
    /// use cache_core::Cache;
    /// # async fn delete_row(_: &str) -> std::io::Result<()> { Ok(()) }
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// Cache::global().invalidate_after(["article:hello", "articles"], delete_row("hello")).await?;
    /// # Ok(()) }
    /// ```
    ///
    /// # Panics
    ///
    /// If `write` does, or outside a tokio runtime.
    pub fn invalidate_after<I, W>(&self, tags: I, write: W) -> impl Future<Output = W::Output> + Send + use<I, W>
    where
        I: IntoIterator<Item: Tag>,
        W: Future<Output: Send> + Send + 'static,
    {
        self.run_write(digests_of(tags), async { (write.await, Vec::new()) })
    }

    /// As [`invalidate_after`](Self::invalidate_after), with further tags from what `write` returns.
    ///
    /// ```
    /// use cache_core::Cache;
    /// # async fn insert_row() -> std::io::Result<u64> { Ok(7) }
    ///
    /// # #[tokio::main] async fn main() -> std::io::Result<()> {
    /// let tag_of = |inserted: &std::io::Result<u64>| inserted.as_ref().ok().map(|id| format!("article:{id}"));
    /// let id = Cache::global().invalidate_after_with(["articles"], insert_row(), tag_of).await?;
    /// # assert_eq!(id, 7); Ok(()) }
    /// ```
    pub fn invalidate_after_with<I, W, F, J>(
        &self,
        tags: I,
        write: W,
        tags_with: F,
    ) -> impl Future<Output = W::Output> + Send + use<I, W, F, J>
    where
        I: IntoIterator<Item: Tag>,
        W: Future<Output: Send> + Send + 'static,
        F: FnOnce(&W::Output) -> J + Send + 'static,
        J: IntoIterator<Item: Tag>,
    {
        self.run_write(digests_of(tags), async {
            let output = write.await;
            let tags = digests_of(tags_with(&output));
            (output, tags)
        })
    }

    /// `write` gives its output, and the tags that come from that.
    pub(crate) fn run_write<T: Send + 'static, W: Future<Output = (T, Vec<Digest>)> + Send + 'static>(
        &self,
        tags: Vec<Digest>,
        write: W,
    ) -> impl Future<Output = T> + Send + use<T, W> {
        let erased = async {
            let (output, tags) = write.await;
            Written { output: Box::new(output), tags }
        };
        let running = run_write(Arc::clone(&self.engine), tags, Box::pin(erased));
        async { *running.await.downcast().unwrap_or_else(|_| wrong_type()) }
    }
}

pub(crate) fn digests_of(tags: impl IntoIterator<Item: Tag>) -> Vec<Digest> {
    tags.into_iter().map(|tag| digest_of(&tag)).collect()
}
