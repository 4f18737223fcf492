//! Reads a body to its end, while the body's own reader still gets every frame.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::body::{Piece, ResponseBody};
use super::limits::{Limits, Reservation};

/// A body of unknown length that takes longer than this is treated as a stream, and is not stored.
pub(crate) const UNKNOWN_LENGTH_TIMEOUT: Duration = Duration::from_secs(2);

/// A body that takes longer than this goes to its own caller while it is still being recorded.
pub(crate) const STREAMING_DELAY: Duration = Duration::from_millis(20);

/// What holding a frame costs in memory, beyond its data.
const FRAME_OVERHEAD: usize = 128;

/// A complete body.
pub(crate) struct Recording {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
}

impl Recording {
    pub fn body<B: Body>(&self) -> ResponseBody<B> {
        ResponseBody::whole(self.data.clone(), self.trailers.clone())
    }
}

/// Reads a body and relays each frame to the body's reader. It can be dropped at any point, and the
/// reader then reads the rest itself.
pub(crate) struct Recorder<B: Body> {
    source: ResponseBody<B>,
    relay: UnboundedSender<Piece<B>>,
    reservation: Arc<Reservation>,
    max_bytes: usize,
}

impl<B: Body> Recorder<B> {
    /// Takes the body, and leaves in its place one that yields the relayed frames.
    pub fn attach(body: &mut ResponseBody<B>, limits: &Limits) -> Self {
        let (relay, pieces) = unbounded_channel();
        let reservation = Arc::new(Reservation::new(limits));
        let relayed = ResponseBody::relayed(pieces, body.size_hint().exact(), Arc::clone(&reservation));
        let source = std::mem::replace(body, relayed);
        Self { source, relay, reservation, max_bytes: limits.max_body_bytes }
    }

    /// Returns `None` if the body fails, exceeds a limit, or takes longer than `timeout`.
    pub async fn run(self, timeout: Duration) -> Option<Recording> {
        tokio::time::timeout(timeout, self.read_to_end()).await.ok()?
    }

    async fn read_to_end(mut self) -> Option<Recording> {
        if self.source.size_hint().lower() > self.max_bytes as u64 {
            return None;
        }
        let mut allowed_bytes = self.max_bytes;
        let mut chunks = Vec::new();
        let mut trailers = None;
        while let Some(result) = self.source.frame().await {
            let Ok(frame) = &result else {
                _ = self.relay.send(Piece::Frame(result));
                return None;
            };
            let length = frame.data_ref().map_or(0, Bytes::len);
            if let Some(data) = frame.data_ref() {
                chunks.push(data.clone());
            }
            if let Some(fields) = frame.trailers_ref() {
                trailers = Some(Box::new(fields.clone()));
            }
            // The frame is relayed before the limits are checked, so that the reader never loses it.
            _ = self.relay.send(Piece::Frame(result));
            allowed_bytes = allowed_bytes.checked_sub(length)?;
            if !self.reservation.try_grow(length + FRAME_OVERHEAD) {
                return None;
            }
        }
        self.source = ResponseBody::default();
        // The data is copied, because a chunk can keep alive a larger buffer than the budget counts.
        Some(Recording { data: chunks.concat().into(), trailers })
    }
}

impl<B: Body> Drop for Recorder<B> {
    fn drop(&mut self) {
        let rest = std::mem::take(&mut self.source);
        _ = self.relay.send(Piece::Rest(rest));
    }
}
