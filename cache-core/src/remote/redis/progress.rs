//! Tells a connection that is slow from one that has stopped.
//!
//! A call may wait long behind others, or for a large reply. As long as bytes keep arriving, the server
//! is there, and the call's turn will come.

use std::io;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::task::{Context, Poll};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::Instant;

use super::endpoint::Socket;
use crate::runtime::lenient_timeout;

/// Nothing arrives while a request travels, so each of its bytes is allowed this long: 1 MB a second.
const TIME_PER_REQUEST_BYTE: Duration = Duration::from_micros(1);

pub(super) struct Progress {
    last_arrival: Mutex<Instant>,
    unanswered_bytes: AtomicUsize,
}

impl Progress {
    /// Returns the socket that is to be used in place of this one.
    pub fn of(socket: Box<dyn Socket>) -> (Arc<Self>, impl Socket + 'static) {
        let progress =
            Arc::new(Self { last_arrival: Mutex::new(Instant::now()), unanswered_bytes: AtomicUsize::new(0) });
        (Arc::clone(&progress), Watched { socket, progress })
    }

    pub fn quiet_for(&self) -> Duration {
        self.last_arrival.lock().elapsed()
    }

    /// Runs a call. Gives `None` once nothing has arrived for `deadline`. After each such time,
    /// `is_hopeless` may also end it.
    pub async fn unless_stalled<T>(
        &self,
        deadline: Duration,
        request_bytes: usize,
        is_hopeless: impl Fn() -> bool,
        call: impl Future<Output = T>,
    ) -> Option<T> {
        let began = Instant::now();
        self.unanswered_bytes.fetch_add(request_bytes, Relaxed);
        let _answered = scopeguard::guard((), |()| _ = self.unanswered_bytes.fetch_sub(request_bytes, Relaxed));
        let mut call = pin!(call);
        let mut wait = deadline;
        loop {
            if let Some(output) = lenient_timeout(wait, &mut call).await {
                return Some(output);
            }
            let quiet_since = began.max(*self.last_arrival.lock());
            let unanswered_bytes = u32::try_from(self.unanswered_bytes.load(Relaxed)).unwrap_or(u32::MAX);
            let allowed = deadline + TIME_PER_REQUEST_BYTE * unanswered_bytes;
            wait = allowed.saturating_sub(quiet_since.elapsed()).min(deadline);
            if wait.is_zero() || is_hopeless() {
                return None;
            }
        }
    }
}

struct Watched {
    socket: Box<dyn Socket>,
    progress: Arc<Progress>,
}

impl AsyncRead for Watched {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let read = Pin::new(&mut self.socket).poll_read(context, buffer);
        if read.is_ready() {
            *self.progress.last_arrival.lock() = Instant::now();
        }
        read
    }
}

impl AsyncWrite for Watched {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.socket).poll_write(context, bytes)
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}
