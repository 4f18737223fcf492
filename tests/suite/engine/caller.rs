//! A call that is polled only when the test says so.

use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use futures_util::future::LocalBoxFuture;
use tokio::sync::Notify;
use tokio::time::timeout;

use crate::support::{ms, soon};

/// Between the calls of its methods it is parked: alive, and not polled however often it is woken.
pub struct Caller<'a, T> {
    call: LocalBoxFuture<'a, T>,
    output: Option<T>,
    woken: Arc<Woken>,
}

struct Woken(Notify);

impl Wake for Woken {
    fn wake(self: Arc<Self>) {
        self.0.notify_one();
    }
}

impl<'a, T> Caller<'a, T> {
    pub fn new(call: impl Future<Output = T> + 'a) -> Self {
        let woken = Arc::new(Woken(Notify::new()));
        woken.0.notify_one();
        // Otherwise tokio could make the call yield because of what the rest of the test has done.
        let call = Box::pin(tokio::task::unconstrained(call));
        Self { call, output: None, woken }
    }

    pub fn has_ended(&self) -> bool {
        self.output.is_some()
    }

    /// Waits until the call is woken, and polls it once.
    async fn step(&mut self) {
        self.woken.0.notified().await;
        let waker = Waker::from(Arc::clone(&self.woken));
        if let Poll::Ready(output) = self.call.as_mut().poll(&mut Context::from_waker(&waker)) {
            self.output = Some(output);
        }
    }

    /// Polls it this many times, or to its end. Counting up from 1 parks a call at each of its
    /// waits in turn, whatever those are.
    pub async fn poll_times(&mut self, polls: usize) {
        for _ in 0..polls {
            if !self.has_ended() {
                soon(self.step()).await;
            }
        }
    }

    /// Polls it until the condition holds, which must be before it ends.
    pub async fn poll_until(&mut self, mut holds: impl FnMut() -> bool) {
        soon(async {
            while !holds() {
                assert!(!self.has_ended(), "the call ended before it could be parked");
                // Another task or thread may bring the condition about without waking the call.
                _ = timeout(ms(1), self.step()).await;
            }
        })
        .await;
    }

    pub async fn resume(mut self) -> T {
        soon(async {
            while !self.has_ended() {
                self.step().await;
            }
        })
        .await;
        self.output.unwrap()
    }
}
