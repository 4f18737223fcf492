//! Reading a body whole while its own reader misses nothing.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body::Body;
use http_body_util::BodyExt;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use super::body::{Piece, ResponseBody};

/// A body of unknown length that takes longer than this is taken for a stream.
pub(crate) const STREAM_PATIENCE: Duration = Duration::from_secs(2);

/// What holding a frame costs beyond its data.
const FRAME_OVERHEAD: usize = 128;

#[derive(Clone)]
pub(crate) struct Limits {
    pub body: usize,
    /// What is left of the layer's cap on all buffering at once.
    pub free: Arc<AtomicUsize>,
}

/// One body's share of that cap, until recorder and reader have both let go of its frames.
pub(super) struct Room {
    free: Arc<AtomicUsize>,
    taken: AtomicUsize,
}

impl Room {
    fn take(&self, bytes: usize) -> Option<()> {
        self.free.fetch_update(Relaxed, Relaxed, |free| free.checked_sub(bytes)).ok()?;
        self.taken.fetch_add(bytes, Relaxed);
        Some(())
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.free.fetch_add(*self.taken.get_mut(), Relaxed);
    }
}

pub(crate) struct Recording {
    pub data: Bytes,
    pub trailers: Option<Box<HeaderMap>>,
}

impl Recording {
    pub fn body<B: Body>(&self) -> ResponseBody<B> {
        ResponseBody::whole(self.data.clone(), self.trailers.clone())
    }
}

/// Reads a body and relays each frame. Whenever it is dropped, the reader takes over the rest.
pub(crate) struct Recorder<B: Body> {
    source: ResponseBody<B>,
    relay: UnboundedSender<Piece<B>>,
    room: Arc<Room>,
    limit: usize,
}

impl<B: Body> Recorder<B> {
    /// Leaves the relay in the body's place.
    pub fn tap(body: &mut ResponseBody<B>, limits: &Limits) -> Self {
        let (relay, pieces) = unbounded_channel();
        let room = Arc::new(Room { free: Arc::clone(&limits.free), taken: AtomicUsize::new(0) });
        let relayed = ResponseBody::relayed(pieces, body.size_hint().exact(), Arc::clone(&room));
        Self { source: std::mem::replace(body, relayed), relay, room, limit: limits.body }
    }

    /// `None` if the body fails, or passes a limit or `patience`.
    pub async fn run(self, patience: Duration) -> Option<Recording> {
        tokio::time::timeout(patience, self.read_to_end()).await.ok()?
    }

    async fn read_to_end(mut self) -> Option<Recording> {
        let mut left = self.limit;
        (self.source.size_hint().lower() <= left as u64).then_some(())?;
        let (mut chunks, mut trailers) = (Vec::new(), None);
        while let Some(frame) = self.source.frame().await {
            let length = frame.as_ref().ok().map(|frame| {
                chunks.extend(frame.data_ref().cloned());
                trailers = frame.trailers_ref().cloned().map(Box::new).or(trailers.take());
                frame.data_ref().map_or(0, Bytes::len)
            });
            _ = self.relay.send(Piece::Frame(frame));
            left = left.checked_sub(length?)?;
            self.room.take(length? + FRAME_OVERHEAD)?;
        }
        self.source = ResponseBody::default();
        // A copy, since a chunk can keep a larger buffer alive than the budget counts.
        Some(Recording { data: chunks.concat().into(), trailers })
    }
}

impl<B: Body> Drop for Recorder<B> {
    fn drop(&mut self) {
        _ = self.relay.send(Piece::Rest(std::mem::take(&mut self.source)));
    }
}
