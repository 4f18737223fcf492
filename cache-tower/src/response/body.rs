use std::collections::VecDeque;
use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};

use super::relay::{Piece, Relay};

/// The body of a [`CacheService`](crate::CacheService)'s response: stored bytes, or the inner
/// service's body.
pub struct ResponseBody<B: Body>(Kind<B>);

enum Kind<B: Body> {
    Whole(Bytes, Option<Box<HeaderMap>>),
    Inner(Pin<Box<B>>),
    /// A recorder reads the inner body, and passes on what it has read.
    Relayed {
        relay: Relay<B>,
        /// How many bytes are still to come, if the length is known.
        remaining: Option<u64>,
    },
    Chunks(VecDeque<Bytes>),
    /// The bytes of another body that are in this range. It counts from the next one to come.
    Part(Box<ResponseBody<B>>, Range<u64>),
}

impl<B: Body> ResponseBody<B> {
    pub(crate) fn whole(data: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self(Kind::Whole(data, trailers))
    }

    pub(crate) fn streaming(body: B) -> Self {
        Self(Kind::Inner(Box::pin(body)))
    }

    pub(super) fn relayed(relay: Relay<B>, length: Option<u64>) -> Self {
        Self(Kind::Relayed { relay, remaining: length })
    }

    pub(crate) fn chunks(chunks: VecDeque<Bytes>) -> Self {
        Self(Kind::Chunks(chunks))
    }

    /// It copies nothing.
    pub(crate) fn part(self, range: Range<u64>) -> Self {
        Self(Kind::Part(Box::new(self), range))
    }

    /// `None` if the body streams.
    pub(crate) fn data(&self) -> Option<&Bytes> {
        if let Kind::Whole(data, _) = &self.0 { Some(data) } else { None }
    }
}

fn poll_part<B: Body>(
    body: &mut ResponseBody<B>,
    range: &mut Range<u64>,
    context: &mut Context<'_>,
) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
    while !range.is_empty() {
        let Some(frame) = ready!(Pin::new(&mut *body).poll_frame(context)?) else { break };
        let Ok(data) = frame.into_data() else { continue };
        let length = data.len() as u64;
        let wanted = data.slice(range.start.min(length) as usize..range.end.min(length) as usize);
        *range = range.start.saturating_sub(length)..range.end.saturating_sub(length);
        if !wanted.is_empty() {
            return Poll::Ready(Some(Ok(Frame::data(wanted))));
        }
    }
    Poll::Ready(None)
}

/// An empty body.
impl<B: Body> Default for ResponseBody<B> {
    fn default() -> Self {
        Self::whole(Bytes::new(), None)
    }
}

impl<B: Body> Body for ResponseBody<B> {
    type Data = Bytes;
    type Error = B::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Result<Frame<Bytes>, B::Error>>> {
        match &mut self.0 {
            Kind::Whole(data, _) if !data.is_empty() => Poll::Ready(Some(Ok(Frame::data(std::mem::take(data))))),
            Kind::Whole(_, trailers) => Poll::Ready(trailers.take().map(|trailers| Ok(Frame::trailers(*trailers)))),
            Kind::Inner(body) => body
                .as_mut()
                .poll_frame(context)
                .map_ok(|frame| frame.map_data(|mut data| data.copy_to_bytes(data.remaining()))),
            Kind::Chunks(chunks) => Poll::Ready(chunks.pop_front().map(|chunk| Ok(Frame::data(chunk)))),
            Kind::Part(body, range) => poll_part(body, range, context),
            Kind::Relayed { relay, remaining } => match ready!(relay.poll_next(context)) {
                Piece::Frame(frame) => {
                    let length = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
                    if let Some(remaining) = remaining {
                        *remaining = remaining.saturating_sub(length as u64);
                    }
                    Poll::Ready(Some(frame))
                }
                Piece::Rest(rest) => {
                    *self = rest;
                    self.poll_frame(context)
                }
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(data, trailers) => data.is_empty() && trailers.is_none(),
            Kind::Inner(body) => body.is_end_stream(),
            Kind::Relayed { .. } => false,
            Kind::Chunks(chunks) => chunks.is_empty(),
            Kind::Part(_, range) => range.is_empty(),
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(data, None) => SizeHint::with_exact(data.len() as u64),
            // The length is not given, because HTTP/1.1 cannot send trailers after a body of known length.
            Kind::Whole(_, Some(_)) => SizeHint::default(),
            Kind::Inner(body) => body.size_hint(),
            Kind::Relayed { remaining, .. } => remaining.map(SizeHint::with_exact).unwrap_or_default(),
            Kind::Chunks(chunks) => SizeHint::with_exact(chunks.iter().map(|chunk| chunk.len() as u64).sum()),
            Kind::Part(_, range) => SizeHint::with_exact(range.end - range.start),
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
