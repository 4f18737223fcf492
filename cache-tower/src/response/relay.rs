//! The frames that a recorder has read, and the body's own reader has not.

use std::collections::VecDeque;
use std::panic::{RefUnwindSafe, UnwindSafe};
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bytes::Bytes;
use http_body::{Body, Frame};
use parking_lot::Mutex;

use super::body::ResponseBody;
use super::limits::{Budget, Unread};

pub(super) enum Piece<B: Body> {
    Frame(Result<Frame<Bytes>, B::Error>),
    /// The recorder has stopped, and this is all that follows.
    Rest(ResponseBody<B>),
}

pub(super) struct Relay<B: Body>(Arc<Mutex<Queue<B>>>);

// No code of the user's runs while the queue is half changed.
impl<B: Body> UnwindSafe for Relay<B> {}
impl<B: Body> RefUnwindSafe for Relay<B> {}

struct Queue<B: Body> {
    pieces: VecDeque<Piece<B>>,
    reader: Option<Waker>,
    unread: Option<Unread>,
}

impl<B: Body> Relay<B> {
    pub fn pair() -> (Self, Self) {
        let queue = Arc::new(Mutex::new(Queue { pieces: VecDeque::new(), reader: None, unread: None }));
        (Self(Arc::clone(&queue)), Self(queue))
    }

    pub fn poll_next(&self, context: &Context<'_>) -> Poll<Piece<B>> {
        let mut queue = self.0.lock();
        let piece = queue.pieces.pop_front();
        queue.reader = piece.is_none().then(|| context.waker().clone());
        piece.map_or(Poll::Pending, Poll::Ready)
    }

    pub fn push(&self, piece: Piece<B>) {
        self.change(|queue| queue.pieces.push_back(piece));
    }

    /// Replaces the waiting frames with the same bytes of the finished recording, so that they are not held twice.
    /// `rest` gets their length, and whether the trailers were among them.
    pub fn finish(&self, rest: impl FnOnce(usize, bool) -> ResponseBody<B>) {
        self.change(|queue| {
            let has_trailers =
                queue.pieces.iter().any(|piece| matches!(piece, Piece::Frame(Ok(frame)) if frame.is_trailers()));
            queue.pieces = [Piece::Rest(rest(queue.bytes(), has_trailers))].into();
        });
    }

    /// Leaves the reader what the recorder did not read. The frames that wait count as unread until it gets there.
    pub fn give_up(&self, rest: ResponseBody<B>, budget: &Arc<Budget>) {
        self.change(|queue| {
            queue.unread = Some(Unread::new(budget, queue.bytes()));
            queue.pieces.push_back(Piece::Rest(rest));
        });
    }

    fn change(&self, change: impl FnOnce(&mut Queue<B>)) {
        let mut queue = self.0.lock();
        change(&mut queue);
        let reader = queue.reader.take();
        drop(queue);
        if let Some(reader) = reader {
            reader.wake();
        }
    }
}

impl<B: Body> Queue<B> {
    fn bytes(&self) -> usize {
        let length = |piece: &Piece<B>| match piece {
            Piece::Frame(Ok(frame)) => frame.data_ref().map_or(0, Bytes::len),
            _ => 0,
        };
        self.pieces.iter().map(length).sum()
    }
}
