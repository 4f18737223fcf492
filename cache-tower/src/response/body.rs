use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use http::HeaderMap;
use http_body::{Body, Frame, SizeHint};
use tokio::sync::mpsc::UnboundedReceiver;

use super::limits::Reservation;

/// The body of a [`CacheService`](crate::CacheService)'s response: stored bytes, or the inner
/// service's body.
pub struct ResponseBody<B: Body>(Kind<B>);

enum Kind<B: Body> {
    Whole(Bytes, Option<Box<HeaderMap>>),
    Inner(Pin<Box<B>>),
    /// A recorder reads the inner body, and passes on what it has read.
    Relayed {
        pieces: UnboundedReceiver<Piece<B>>,
        /// How many bytes are still to come, if the length is known.
        remaining: Option<u64>,
        _reservation: Arc<Reservation>,
    },
}

pub(super) enum Piece<B: Body> {
    Frame(Result<Frame<Bytes>, B::Error>),
    /// The recorder has stopped, and this is what it left unread.
    Rest(ResponseBody<B>),
}

impl<B: Body> ResponseBody<B> {
    pub(crate) fn whole(data: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        Self(Kind::Whole(data, trailers))
    }

    pub(crate) fn streaming(body: B) -> Self {
        Self(Kind::Inner(Box::pin(body)))
    }

    pub(super) fn relayed(
        pieces: UnboundedReceiver<Piece<B>>,
        length: Option<u64>,
        reservation: Arc<Reservation>,
    ) -> Self {
        Self(Kind::Relayed { pieces, remaining: length, _reservation: reservation })
    }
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
            Kind::Relayed { pieces, remaining, .. } => match ready!(pieces.poll_recv(context)) {
                Some(Piece::Frame(frame)) => {
                    let length = frame.as_ref().ok().and_then(Frame::data_ref).map_or(0, Bytes::len);
                    if let Some(remaining) = remaining {
                        *remaining = remaining.saturating_sub(length as u64);
                    }
                    Poll::Ready(Some(frame))
                }
                Some(Piece::Rest(rest)) => {
                    *self = rest;
                    self.poll_frame(context)
                }
                None => Poll::Ready(None),
            },
        }
    }

    fn is_end_stream(&self) -> bool {
        match &self.0 {
            Kind::Whole(data, trailers) => data.is_empty() && trailers.is_none(),
            Kind::Inner(body) => body.is_end_stream(),
            Kind::Relayed { .. } => false,
        }
    }

    fn size_hint(&self) -> SizeHint {
        match &self.0 {
            Kind::Whole(data, None) => SizeHint::with_exact(data.len() as u64),
            // The length is not given, because HTTP/1.1 cannot send trailers after a body of known length.
            Kind::Whole(_, Some(_)) => SizeHint::default(),
            Kind::Inner(body) => body.size_hint(),
            Kind::Relayed { remaining, .. } => remaining.map(SizeHint::with_exact).unwrap_or_default(),
        }
    }
}

impl<B: Body> fmt::Debug for ResponseBody<B> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ResponseBody").finish_non_exhaustive()
    }
}
