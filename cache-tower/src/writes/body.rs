//! A gRPC call has its outcome in its trailers, which may come long after its head.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use cache_core::Cache;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

/// The response body of a [`ReadYourWritesService`](super::ReadYourWritesService).
pub struct ReadYourWritesBody<B> {
    inner: Pin<Box<B>>,
    /// It is waited for before the trailers are passed on.
    cache: Option<Cache>,
    trailers: Option<BoxFuture<'static, HeaderMap>>,
}

impl<B> ReadYourWritesBody<B> {
    pub(super) fn new(inner: B, cache: Option<Cache>) -> Self {
        Self { inner: Box::pin(inner), cache, trailers: None }
    }
}

impl<B: Body> Body for ReadYourWritesBody<B> {
    type Data = B::Data;
    type Error = B::Error;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<B::Data>, B::Error>>> {
        loop {
            if let Some(waiting) = &mut self.trailers {
                let trailers = ready!(waiting.poll_unpin(context));
                self.trailers = None;
                return Poll::Ready(Some(Ok(Frame::trailers(trailers))));
            }
            let trailers = match ready!(self.inner.as_mut().poll_frame(context)).map(|it| it.map(Frame::into_trailers))
            {
                Some(Ok(Ok(trailers))) => trailers,
                Some(Ok(Err(data))) => return Poll::Ready(Some(Ok(data))),
                Some(Err(error)) => return Poll::Ready(Some(Err(error))),
                None => return Poll::Ready(None),
            };
            let Some(cache) = self.cache.take() else { return Poll::Ready(Some(Ok(Frame::trailers(trailers)))) };
            self.trailers = Some(Box::pin(async move {
                cache.catch_up_after_write().await;
                trailers
            }));
        }
    }

    fn is_end_stream(&self) -> bool {
        self.trailers.is_none() && self.inner.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        self.inner.size_hint()
    }
}

/// Middleware that makes responses of its own asks for this.
impl<B: Default> Default for ReadYourWritesBody<B> {
    fn default() -> Self {
        Self::new(B::default(), None)
    }
}

impl<B> fmt::Debug for ReadYourWritesBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ReadYourWritesBody").finish_non_exhaustive()
    }
}
