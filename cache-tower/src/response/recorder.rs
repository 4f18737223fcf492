//! Reads a body to its end, while the body's own reader still gets every frame.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body::Body;
use http_body_util::BodyExt;

use super::body::ResponseBody;
use super::limits::{Budget, Limits, Reservation, Retention, SMALL_BODY};
use super::relay::{Piece, Relay};
use crate::rules::detail::Detail;
use crate::rules::fields::content_length;

/// A body of unknown length that takes longer than this is treated as a stream, and is not stored.
pub(crate) const UNKNOWN_LENGTH_TIMEOUT: Duration = Duration::from_secs(2);

/// A body that takes longer than this goes to its own caller while it is still being recorded.
pub(crate) const STREAMING_DELAY: Duration = Duration::from_millis(20);

/// What holding a frame costs in memory, beyond its data.
const FRAME_OVERHEAD: usize = 128;

/// This much of a request takes nothing from the budget, so ordinary calls are cached whatever others send.
const SMALL_REQUEST: usize = 16 << 10;

/// A complete body.
pub(crate) struct Recording {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
    /// Only a large body has one.
    retention: Option<Retention>,
}

impl Recording {
    pub fn new(data: Bytes, trailers: Option<Box<HeaderMap>>) -> Self {
        if data.len() <= SMALL_BODY {
            return Self { data, trailers, retention: None };
        }
        let (retention, data) = Retention::of(data);
        Self { data, trailers, retention: Some(retention) }
    }

    /// False for a large body that no client has yet, while slow clients hold too many others.
    #[inline]
    pub fn admit(&self, budget: &Arc<Budget>) -> bool {
        self.retention.as_ref().is_none_or(|retention| retention.admit(budget))
    }

    pub fn body<B: Body>(&self) -> ResponseBody<B> {
        ResponseBody::whole(self.data.clone(), self.trailers.clone())
    }
}

/// Reads a body and relays each frame to the body's reader. It can be dropped at any point, and the
/// reader then reads the rest itself.
pub(crate) struct Recorder<B: Body> {
    /// `None` once all of it has been read.
    source: Option<ResponseBody<B>>,
    relay: Relay<B>,
    reservation: Reservation,
    max_bytes: usize,
    /// The body is known to be at least this long.
    least_bytes: u64,
    is_request: bool,
}

impl<B: Body> Recorder<B> {
    /// Takes the body, and leaves in its place one that yields the relayed frames.
    pub fn attach(response: &mut Response<ResponseBody<B>>, limits: &Limits) -> Self {
        // A streamed body, such as a file's, often has its length only in the header.
        let stated = content_length(response.headers()).unwrap_or(0);
        Self::new(response.body_mut(), stated, limits)
    }

    fn new(body: &mut ResponseBody<B>, stated_bytes: u64, limits: &Limits) -> Self {
        let (relay, reader) = Relay::pair();
        let relayed = ResponseBody::relayed(reader, body.size_hint().exact());
        Self {
            least_bytes: body.size_hint().lower().max(stated_bytes),
            source: Some(std::mem::replace(body, relayed)),
            relay,
            reservation: Reservation::new(&limits.budget),
            max_bytes: limits.max_body_bytes,
            is_request: false,
        }
    }

    /// For a body whose pace a client decides.
    #[cfg(feature = "tonic")]
    pub fn attach_to_request(body: &mut ResponseBody<B>, limits: &Limits) -> Self {
        let mut recorder = Self::new(body, 0, limits);
        recorder.is_request = true;
        recorder
    }

    pub async fn run(self, timeout: Duration) -> Result<Recording, Detail> {
        tokio::time::timeout(timeout, self.read_to_end()).await.unwrap_or(Err(Detail::Stream))
    }

    async fn read_to_end(mut self) -> Result<Recording, Detail> {
        // With a known length, a body that will not fit is refused before any of it is held.
        self.make_room(self.least_bytes.try_into().unwrap_or(usize::MAX), 0)?;
        let mut length = 0;
        let mut chunks = Vec::new();
        let mut trailers = None;
        while let Some(source) = &mut self.source
            && let Some(result) = source.frame().await
        {
            let Ok(frame) = &result else {
                self.relay.push(Piece::Frame(result));
                return Err(Detail::Incomplete);
            };
            let data = frame.data_ref().cloned().unwrap_or_default();
            length += data.len();
            chunks.push(data);
            if let Some(fields) = frame.trailers_ref() {
                trailers = Some(Box::new(fields.clone()));
            }
            // The frame is relayed before the limits are checked, so that the reader never loses it.
            self.relay.push(Piece::Frame(result));
            self.make_room(length, chunks.len())?;
        }
        // The data is copied, because a chunk can keep alive a larger buffer than the budget counts.
        let recording = Recording::new(chunks.concat().into(), trailers);
        if !recording.admit(self.reservation.budget()) {
            return Err(Detail::BuffersFull);
        }
        self.source = None;
        self.relay.finish(|unread, has_trailers| {
            ResponseBody::whole(
                recording.data.slice(length - unread..),
                recording.trailers.clone().filter(|_| has_trailers),
            )
        });
        Ok(recording)
    }

    fn make_room(&mut self, length: usize, frames: usize) -> Result<(), Detail> {
        if length > self.max_bytes {
            return Err(Detail::TooLarge);
        }
        let bytes = length + frames * FRAME_OVERHEAD;
        let is_free = self.is_request && bytes <= SMALL_REQUEST;
        let is_large = self.is_request || bytes > SMALL_BODY;
        if is_free || self.reservation.grow_to(bytes, is_large) { Ok(()) } else { Err(Detail::BuffersFull) }
    }
}

impl<B: Body> Drop for Recorder<B> {
    fn drop(&mut self) {
        if let Some(rest) = self.source.take() {
            self.relay.give_up(rest, self.reservation.budget());
        }
    }
}
