//! What the expansion of `#[invalidates]` calls.

use super::tags::WriteTags;
use crate::api::Cache;

/// `None` is [`Cache::global`]. It is cloned, since the write may take the argument that it came from.
pub fn cache_of_write(cache: Option<&Cache>) -> Cache {
    cache.cloned().unwrap_or_else(Cache::global)
}

pub fn run_write<T: Send + 'static>(
    cache: Cache,
    tags: WriteTags,
    write: impl Future<Output = (T, WriteTags)> + Send + 'static,
) -> impl Future<Output = T> + Send {
    cache.run_write(tags.0, async {
        let (output, tags) = write.await;
        (output, tags.0)
    })
}

/// `(&&Output(&output)).__value()` gives the `Ok` value of a `Result`, and any other output as it is.
pub struct Output<'a, R>(pub &'a R);

pub trait IsResultOutput<'a, V> {
    fn __value(&self) -> Option<&'a V>;
}

impl<'a, V, E> IsResultOutput<'a, V> for &Output<'a, Result<V, E>> {
    fn __value(&self) -> Option<&'a V> {
        self.0.as_ref().ok()
    }
}

pub trait IsPlainOutput<'a, V> {
    fn __value(&self) -> Option<&'a V>;
}

impl<'a, R> IsPlainOutput<'a, R> for Output<'a, R> {
    fn __value(&self) -> Option<&'a R> {
        Some(self.0)
    }
}

pub mod outputs {
    pub use super::{IsPlainOutput as _, IsResultOutput as _};
}
