use std::fmt;
use std::future::{Ready, ready};
use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Either};

/// The future of this crate's caching services.
#[must_use = "futures do nothing unless they are awaited"]
pub struct ResponseFuture<T>(Either<Ready<T>, BoxFuture<'static, T>>);

impl<T> ResponseFuture<T> {
    pub(crate) fn ready(output: T) -> Self {
        Self(Either::Left(ready(output)))
    }

    pub(crate) fn boxed(future: impl Future<Output = T> + Send + 'static) -> Self {
        Self(Either::Right(Box::pin(future)))
    }
}

impl<T> Future for ResponseFuture<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<T> {
        self.0.poll_unpin(context)
    }
}

impl<T> fmt::Debug for ResponseFuture<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseFuture").finish_non_exhaustive()
    }
}
