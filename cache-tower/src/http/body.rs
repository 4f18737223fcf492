use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::{Bytes, BytesMut};
use http_body::{Body, Frame, SizeHint};
use http_body_util::BodyExt;

use super::response::MAX_BODY_BYTES;

/// The body of a [`CacheService`](super::CacheService)'s response: stored bytes, or the inner
/// service's body.
pub struct ResponseBody<B: Body> {
    buffered: Bytes,
    /// What ended the buffering early: trailers, an error, or data past the cap.
    interruption: Option<Box<Result<Frame<Bytes>, B::Error>>>,
    rest: Option<Pin<Box<B>>>,
}

impl<B: Body> ResponseBody<B> {
    pub(super) fn whole(bytes: Bytes) -> Self {
        Self { buffered: bytes, interruption: None, rest: None }
    }

    pub(super) fn streaming(body: B) -> Self {
        Self { buffered: Bytes::new(), interruption: None, rest: Some(Box::pin(body)) }
    }
}

impl<B: Body<Data = Bytes>> ResponseBody<B> {
    /// Reads a body whole, or else returns one that gives its caller exactly what it would have.
    pub(super) async fn buffer(body: B) -> Result<Bytes, Self> {
        let (mut rest, mut buffered) = (Box::pin(body), BytesMut::new());
        while let Some(frame) = rest.frame().await {
            match frame
                .as_ref()
                .ok()
                .and_then(Frame::data_ref)
                .filter(|data| buffered.len() + data.len() <= MAX_BODY_BYTES)
            {
                Some(data) => buffered.extend_from_slice(data),
                None => {
                    return Err(Self {
                        buffered: buffered.freeze(),
                        interruption: Some(Box::new(frame)),
                        rest: Some(rest),
                    });
                }
            }
        }
        // Spare capacity would stay allocated for the entry's life, and not count against the budget.
        Ok(Vec::from(buffered).into_boxed_slice().into())
    }
}

impl<B: Body<Data = Bytes>> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        if !self.buffered.is_empty() {
            Poll::Ready(Some(Ok(Frame::data(std::mem::take(&mut self.buffered)))))
        } else if let Some(frame) = self.interruption.take() {
            Poll::Ready(Some(*frame))
        } else {
            self.rest.as_mut().map_or(Poll::Ready(None), |rest| rest.as_mut().poll_frame(context))
        }
    }

    fn is_end_stream(&self) -> bool {
        self.buffered.is_empty()
            && self.interruption.is_none()
            && self.rest.as_ref().is_none_or(|rest| rest.is_end_stream())
    }

    fn size_hint(&self) -> SizeHint {
        match &self.rest {
            None => SizeHint::with_exact(self.buffered.len() as u64),
            Some(rest) if self.interruption.is_none() => rest.size_hint(),
            Some(_) => SizeHint::default(),
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
