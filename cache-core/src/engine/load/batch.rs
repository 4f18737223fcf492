//! What the calls of one batch share.
//!
//! Each key of a batch takes the read path by itself. Their loads wait for each other, and then
//! run as one. They never wait for a key that waits for someone else's load, so overlapping
//! batches cannot deadlock.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use tokio::sync::{Mutex, MutexGuard, Notify, OwnedSemaphorePermit};
use tokio::time::timeout;

use crate::engine::limits::permits::{BatchClaim, OnePerBatch};
use crate::engine::pod::state::Engine;
use crate::engine::tags::context::{self, Context};
use crate::engine::tags::cycles;
use crate::engine::tags::scope::LoadScope;
use crate::time::{Policy, duration};

pub(crate) struct Batch {
    /// How many keys may be about to load.
    expected: AtomicUsize,
    none_expected: Notify,
    /// How long a load waits while no further key arrives. The others' caller may no longer be polled.
    patience: Duration,
    /// A batch has one permit, so under a cap it runs one load at a time.
    one_at_a_time: Option<Mutex<()>>,
    pub(crate) scope: Arc<LoadScope>,
    pub(crate) claim: Arc<BatchClaim>,
    pub(crate) background_slot: OnePerBatch<OwnedSemaphorePermit>,
}

impl Batch {
    pub fn new(engine: &Engine, policy: &Policy) -> Arc<Self> {
        Arc::new(Self {
            expected: AtomicUsize::new(0),
            none_expected: Notify::new(),
            patience: duration(policy.lease / 2),
            one_at_a_time: engine.permits.is_capped().then(Mutex::default),
            scope: LoadScope::new(engine.id, context::load()),
            claim: Arc::default(),
            background_slot: OnePerBatch::default(),
        })
    }

    pub fn add_member(self: &Arc<Self>) -> Arc<Member> {
        let member = Member { batch: Arc::clone(self), is_expected: false.into() };
        member.set_expected(true);
        Arc::new(member)
    }

    /// Waits until every key is at its load, answered, or waiting for someone else. Keep the result
    /// until the loader has ended.
    pub async fn assembled(&self) -> Option<MutexGuard<'_, ()>> {
        let turn = match &self.one_at_a_time {
            // If the load that runs now waits for a key of the next one, they must run side by side.
            Some(one_at_a_time) => tokio::select! {
                biased;
                turn = one_at_a_time.lock() => Some(turn),
                () = cycles::until_waiting_for_itself(&self.scope) => None,
            },
            None => None,
        };
        // Keys that were woken along with this one get to say that they are expected.
        tokio::task::yield_now().await;
        loop {
            let none_expected = self.none_expected.notified();
            let expected = self.expected.load(SeqCst);
            if expected == 0 {
                return turn;
            }
            let is_overdue = timeout(self.patience, none_expected).await.is_err();
            if is_overdue && self.expected.load(SeqCst) == expected {
                return turn;
            }
        }
    }

    /// Runs the loader as the batch's load, even when the key that polls it is uncached.
    pub async fn run<F: Future>(&self, loader: F) -> F::Output {
        let mut loader = pin!(loader);
        let context = Context::of_scope(Arc::clone(&self.scope));
        let poll = |task: &mut std::task::Context<'_>| {
            let _polled = self.scope.count_poll();
            context.enter(|| loader.as_mut().poll(task))
        };
        poll_fn(poll).await
    }
}

/// One key of a batch.
pub(crate) struct Member {
    pub(crate) batch: Arc<Batch>,
    is_expected: parking_lot::Mutex<bool>,
}

impl Member {
    /// Says whether the batch's next load is to wait for this key.
    pub fn set_expected(&self, is_expected: bool) {
        // Locked, so that the count changes in the same order as the flag.
        let mut was_expected = self.is_expected.lock();
        match (std::mem::replace(&mut *was_expected, is_expected), is_expected) {
            (false, true) => _ = self.batch.expected.fetch_add(1, SeqCst),
            (true, false) if self.batch.expected.fetch_sub(1, SeqCst) == 1 => self.batch.none_expected.notify_waiters(),
            _ => {}
        }
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.set_expected(false);
    }
}
