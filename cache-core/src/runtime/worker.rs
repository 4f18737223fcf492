//! Work that the cache can check on and take back, wherever it runs.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU32};
use std::task::{Poll, Waker};

use futures_util::future::BoxFuture;
use futures_util::task::AtomicWaker;
use parking_lot::Mutex;

use super::driver::Driver;

/// Tells whether a future is still being polled, by waking it and seeing if it answers.
#[derive(Default)]
pub(crate) struct Liveness {
    waker: AtomicWaker,
    is_being_polled: AtomicBool,
    unanswered: AtomicU32,
}

impl Liveness {
    /// Wraps each poll of the future. Time inside a poll counts as an answer, however long that takes.
    #[inline]
    pub fn answering<T>(&self, waker: &Waker, poll: impl FnOnce() -> Poll<T>) -> Poll<T> {
        self.is_being_polled.store(true, Relaxed);
        let polled = poll();
        if polled.is_pending() {
            self.waker.register(waker);
            self.unanswered.store(0, Relaxed);
            self.is_being_polled.store(false, Release);
        }
        polled
    }

    /// Wakes the future, and returns how many earlier probes in a row it has not answered.
    pub fn probe(&self) -> u32 {
        if self.is_being_polled.load(Acquire) {
            return 0;
        }
        let unanswered = self.unanswered.fetch_add(1, Relaxed);
        self.waker.wake();
        unanswered
    }
}

/// A task on the driver. Dropping this handle drops its future at once.
///
/// tokio's `abort` would wait until the task's runtime next runs. A runtime can stay idle for good,
/// and the future may hold a lease or a place in a queue.
pub(crate) struct Worker(Arc<Shared>);

struct Shared {
    future: Mutex<Option<BoxFuture<'static, ()>>>,
    is_cancelled: AtomicBool,
    liveness: Liveness,
}

impl Worker {
    pub fn new(future: BoxFuture<'static, ()>) -> Self {
        let future = Mutex::new(Some(future));
        Self(Arc::new(Shared { future, is_cancelled: AtomicBool::new(false), liveness: Liveness::default() }))
    }

    /// Gives what spawns the task. It is a step of its own, so that the handle can be put away first.
    pub fn starter(&self) -> impl FnOnce(&Driver) + use<> {
        // If the runtime ends first, it drops the task, and with it the future.
        let task = Self(Arc::clone(&self.0));
        |driver| _ = driver.spawn(poll_fn(move |context| task.poll(context)))
    }

    /// As [`Liveness::probe`].
    pub fn probe(&self) -> u32 {
        self.0.liveness.probe()
    }

    fn poll(&self, context: &mut std::task::Context<'_>) -> Poll<()> {
        let Some(mut future) = self.0.future.lock().take() else { return Poll::Ready(()) };
        let waker = context.waker();
        if self.0.liveness.answering(waker, || future.as_mut().poll(context)).is_ready() {
            return Poll::Ready(());
        }
        let mut slot = self.0.future.lock();
        if self.0.is_cancelled.load(SeqCst) {
            return Poll::Ready(());
        }
        *slot = Some(future);
        Poll::Pending
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // A future that is being polled is not in its slot, and is dropped when that poll ends.
        self.0.is_cancelled.store(true, SeqCst);
        let future = self.0.future.lock().take();
        if future.is_some() {
            self.0.liveness.waker.wake();
        }
    }
}
